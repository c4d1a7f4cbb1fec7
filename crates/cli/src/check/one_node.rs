//! Runs the trials for each pair of this node.

use super::Options;
use super::remedy::{self, Variables};
use super::trial::{Bench, Trial};
use super::verdict::{Answer, Finding, Line};
use crate::attempt::{Placement, explain};
use crate::pairs::{Chosen, Pair};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use jobs::CaseResult;
use std::sync::RwLock;
use std::thread;

pub fn check(options: &Options, chosen: &Chosen, mode: Option<&'static str>) -> Result<Vec<Line>> {
    let bench =
        Bench { selection: &options.selection, nics: &chosen.nics, counters: RwLock::new(()) };
    let given = Variables::from_iter(mode.map(|mode| (remedy::MODE, mode)));
    let bar = ProgressBar::new(chosen.pairs.len() as u64).with_style(ProgressStyle::with_template(
        "checking {wide_bar} {pos} of {len} pairs, {elapsed}",
    )?);
    bar.enable_steady_tick(std::time::Duration::from_secs(1));

    let check_in_turn = |pairs: &[Pair]| -> Result<Vec<Line>> {
        let mut lines = Vec::new();
        for (index, pair) in pairs.iter().enumerate() {
            let mut trials = vec![Trial::Vmm, Trial::Atomics];
            let is_gpus_first = index == 0 || pairs[index - 1].gpu.id != pair.gpu.id;
            trials.extend(is_gpus_first.then_some(Trial::EveryNic));
            trials.extend(options.size.map(Trial::Large));
            lines.push(check_pair(&bench, pair, &given, &trials)?);
            bar.inc(1);
            if bar.is_hidden() {
                eprintln!("checked {} with {}", pair.gpu.id, pair.nic);
            }
        }
        Ok(lines)
    };
    // The partitions of one GPU share its counters, so they take turns.
    let device = |pair: &Pair| pair.places().0.chain.pop().unwrap_or(pair.gpu.id.to_string());
    let groups = chosen.pairs.chunk_by(|one, next| device(one) == device(next));
    let lines: Result<Vec<_>> = thread::scope(|scope| {
        let threads: Vec<_> = groups.map(|pairs| scope.spawn(|| check_in_turn(pairs))).collect();
        threads.into_iter().map(|thread| thread.join().expect("it does not panic")).collect()
    });
    bar.finish_and_clear();
    Ok(lines?.into_iter().flatten().collect())
}

fn check_pair(bench: &Bench, pair: &Pair, given: &Variables, trials: &[Trial]) -> Result<Line> {
    let (mut line, mut variables) = (Line::new(pair), given.clone());
    let mut finding = bench.run(Trial::Ordinary, pair, &variables)?;
    while !finding.attempt.result.is_success() && finding.placement.fault().is_none() {
        let Some(remedy) = remedy::next(&finding.attempt, &variables) else { break };
        variables.extend([remedy]);
        line.settings.extend([remedy]);
        finding = bench.run(Trial::Ordinary, pair, &variables)?;
    }
    if finding.attempt.result == CaseResult::Registered {
        line.conclude(
            Answer::Unverified,
            "GPU memory registers, but this NIC has no RC queue pairs to test bytes with.",
        );
    } else if !line.settings.is_empty() {
        line.conclude(Answer::NeedsSettings, "the bytes are right only with the settings below.");
    }
    if finding.attempt.registered && finding.placement == Placement::Unknown {
        line.caveats.push(Placement::UNKNOWN.into());
    }
    judge(&mut line, pair, Trial::Ordinary, finding);
    for &trial in trials {
        if line.answer != Answer::Fail {
            judge(&mut line, pair, trial, bench.run(trial, pair, &variables)?);
        }
    }
    Ok(line)
}

fn judge(line: &mut Line, pair: &Pair, trial: Trial, finding: Finding) {
    let Finding { attempt, placement, .. } = &finding;
    let culprit =
        Pair { nic: attempt.failed_on.clone().unwrap_or(pair.nic.clone()), ..pair.clone() };
    let place =
        if culprit.nic == pair.nic { String::new() } else { format!(", on {}", culprit.nic) };
    let title = format!("{}{place}", trial.names().1);
    // Wrong bytes are never a mere caveat: the clients that get them see no error.
    let is_caveat = trial.is_for_some_clients() && attempt.result != CaseResult::DataMismatch;
    match placement.fault() {
        Some(fault) => line.conclude(Answer::Fail, format!("{title}: {fault}")),
        None if attempt.result.is_success() => {}
        None if is_caveat => {
            line.caveats.push(format!("{title} fails: {}.", attempt.detail.trim_end_matches('.')));
        }
        None => line.conclude(Answer::Fail, format!("{title}: {}", explain(&culprit, attempt))),
    }
    line.trials.push(finding);
}
