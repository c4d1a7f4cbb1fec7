//! Judges `check`'s trials on one node.

use super::Status::{Failure, Skipped, Warning};
use super::bandwidth::{self, Minimum};
use super::explain::{self, PLACEMENT_IS_UNKNOWN};
use super::finding::about;
use super::{Finding, JudgedPair, Judgement, Subject, Verdict, culprits, efa, setup};
use crate::explanation::Explanation;
use crate::node::{Host, Inventory};
use crate::plan::{Plan, Trial};
use crate::runner::one_node::{NodeRun, PairRun};
use crate::runner::{Measured, Placement};
use fabric::TransportKind;
use jobs::CaseResult;

const UNVERIFIED: &str =
    "GPU memory registers, but this NIC has no RC or SRD queue pairs with RDMA to test bytes with";

/// `findings` are those about the devices.
pub fn judge<'a>(
    inventory: &Inventory,
    plan: &Plan,
    run: NodeRun<'a>,
    mut findings: Vec<Finding>,
    minimum: Option<Minimum>,
) -> Judgement<'a> {
    let host = &inventory.host;
    let measured: Vec<&Measured> =
        run.pairs.iter().flat_map(|run| &run.trials).chain(&run.cross_checks).collect();
    findings.extend(culprits::findings(&measured, Failure, |each| {
        each.is_fault().then(|| explain_fault(host, each))
    }));
    findings.extend(causes_in_the_setup(inventory, &measured));

    // The clients that use atomics also need RC queue pairs, so on other NICs that refusal is no news.
    let has_rc = |each: &Measured| each.pair.nic.transport() == Some(TransportKind::Rc);
    let mut tolerated = measured.clone();
    tolerated.retain(|each| !each.is_fault() && (each.trial != Trial::Atomics || has_rc(each)));
    let refusal = |each: &Measured| {
        (!each.measurement.result.is_success()).then(|| explain_fault(host, each))
    };
    findings.extend(culprits::findings(&tolerated, Warning, refusal));

    findings.extend(run.pairs.iter().flat_map(what_is_unproven));
    for &gpu in plan.gpus.iter().filter(|gpu| !measured.iter().any(|each| each.pair.has_gpu(gpu))) {
        findings
            .push(about("trials").on(Subject::of_gpu(gpu)).skipped("not tested: no rail works"));
    }

    let mut pairs = Vec::from_iter(run.pairs.into_iter().map(|run| judge_pair(run, &findings)));
    findings.extend(bandwidth::judge(host, &mut pairs, minimum));
    Judgement::new(pairs, run.cross_checks, findings)
}

/// What a check of one node leaves out.
pub fn fabric_is_untested() -> Finding {
    let reason = "no traffic left this node: each NIC was tested against itself";
    about("fabric").is(
        Skipped,
        reason,
        "Test the fabric too, with --cluster, or with --listen and --connect",
    )
}

/// The judgement of a node on which no trial could run.
pub fn untestable(error: &anyhow::Error) -> Judgement<'static> {
    let reason = format!("{error:#}").trim_end_matches('.').to_owned();
    let finding = Finding { status: Failure, ..about("node").ok(reason) };
    Judgement::new(Vec::new(), Vec::new(), vec![finding])
}

pub fn explain_fault(host: &Host, measured: &Measured) -> Explanation {
    explain::of_placement(measured.placement)
        .unwrap_or_else(|| explain::of_failure(host, measured.pair, &measured.measurement))
}

/// The findings of `doctor`'s that may explain a fault. They are warnings here, since the fault is
/// the failure.
pub(super) fn causes_in_the_setup(inventory: &Inventory, measured: &[&Measured]) -> Vec<Finding> {
    let faults: Vec<_> = measured.iter().filter(|each| each.is_fault()).collect();
    if faults.is_empty() {
        return Vec::new();
    }
    let explains = |finding: &Finding, fault: &Measured| {
        let symptoms = explain::symptoms(&fault.measurement, fault.placement);
        (finding.subject == Subject::Node || finding.subject.covers(fault.pair))
            && finding.explains.iter().any(|symptom| symptoms.contains(symptom))
    };
    let mut findings =
        setup::findings(inventory, &Vec::from_iter(faults.iter().map(|fault| fault.pair)));
    findings.retain(|finding| {
        finding.status >= Warning && faults.iter().any(|fault| explains(finding, fault))
    });
    findings
        .into_iter()
        .map(|finding| Finding { status: Warning, ..finding.with_topic_in_reason() })
        .collect()
}

fn is_unverified(run: &PairRun) -> bool {
    run.trials.first().is_some_and(|first| first.measurement.result == CaseResult::Registered)
}

fn placement_is_unknown(run: &PairRun) -> bool {
    run.trials
        .first()
        .is_some_and(|first| first.measurement.registered && first.placement == Placement::Unknown)
}

/// What a pair that has not failed still leaves open.
fn what_is_unproven(run: &PairRun) -> Vec<Finding> {
    let mut findings = Vec::new();
    if is_unverified(run) {
        findings.push(about("bytes").on(Subject::of_nic(run.pair.nic)).skipped(UNVERIFIED));
    }
    findings.extend(efa::what_is_unproven(run));
    if placement_is_unknown(run) {
        findings.push(
            about("placement").on(Subject::of_gpu(run.pair.gpu)).skipped(PLACEMENT_IS_UNKNOWN),
        );
    }
    if !run.settings.is_empty() && !run.trials.iter().any(Measured::is_fault) {
        let variables: Vec<_> =
            run.settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let cure = format!("Set {}", variables.join(" "));
        findings.push(about("settings").is(
            Warning,
            "GPU memory works only with other settings",
            &cure,
        ));
    }
    findings
}

fn judge_pair<'a>(run: PairRun<'a>, findings: &[Finding]) -> JudgedPair<'a> {
    let mut judged = if is_unverified(&run) {
        JudgedPair::new(run.pair, Verdict::Unverified, format!("{UNVERIFIED}."))
    } else if !run.settings.is_empty() {
        JudgedPair::new(
            run.pair,
            Verdict::NeedsSettings,
            "the bytes are right only with the settings below.",
        )
    } else {
        JudgedPair::new(run.pair, Verdict::Pass, "the bytes are right.")
    };
    judged.caveats.extend(placement_is_unknown(&run).then(|| format!("{PLACEMENT_IS_UNKNOWN}.")));
    for each in
        run.trials.iter().filter(|each| !each.is_fault() && !each.measurement.result.is_success())
    {
        judged.caveats.push(format!(
            "The test of {} fails: {}.",
            each.trial,
            each.measurement.detail.trim_end_matches('.')
        ));
    }
    (judged.settings, judged.trials) = (run.settings, run.trials);
    judged.fail_if_blamed(findings);
    judged
}
