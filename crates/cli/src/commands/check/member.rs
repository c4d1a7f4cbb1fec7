//! What every rank of a cluster does: it checks itself, and then runs the trials that it is assigned.

use super::Options;
use crate::judge::{self, Finding, Judgement, Verdict};
use crate::node::{Host, Inventory};
use crate::output::cluster::NodeDetails;
use crate::peers::{Assignment, Member, Membership, Outcome, PairSpeed};
use crate::peers::{Description, Fault, Participant, Turn};
use crate::plan::{Pair, Trial, ceiling};
use crate::runner::{Measured, Variables, Workers};
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

/// A member's check of itself.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    pub details: NodeDetails,
}

/// A member's errors go to standard error alone, since a launcher joins all ranks' standard output.
pub fn serve(options: &Options, variables: Variables, membership: &Membership) -> bool {
    try_to_serve(options, variables, membership).unwrap_or_else(|error| {
        eprintln!("dmabuf-shim: rank {} on {}: {error:#}", membership.rank, membership.node_name);
        false
    })
}

fn try_to_serve(options: &Options, variables: Variables, membership: &Membership) -> Result<bool> {
    let inventory = super::read_inventory(options);
    let mut workers = Workers::new(options.devices.link(), variables);
    let member = Member::join(membership, options.wait(), 2 * workers.options.limit)?;
    workers.on_progress = Box::new(member.progress());

    // A node with no other measures its bandwidth by itself.
    let measures_bandwidth = options.measures_bandwidth() && membership.nodes == 1;
    let (judgement, description) = check_itself(options, &inventory, &workers, measures_bandwidth)
        .unwrap_or_else(|error| (judge::node::untestable(&error), Description::default()));
    let report = Report {
        verdict: judgement.verdict,
        findings: judgement.findings.clone(),
        details: NodeDetails::new(&inventory.host, &judgement)?,
    };
    let pairs = passing_pairs(&judgement);
    member.serve(description.clone(), report, |assignment, swap| {
        let rail = description.rails.get(assignment.rail).map(|rail| &rail.name);
        let pair = pairs.iter().filter(|pair| Some(&pair.nic.name) == rail).nth(assignment.pair);
        let pair = *pair.context("the first node asked for a pair that this node did not offer")?;
        run_trial(&inventory.host, &workers, pair, assignment, swap)
    })
}

fn check_itself<'a>(
    options: &Options,
    inventory: &'a Inventory,
    workers: &Workers,
    measures_bandwidth: bool,
) -> Result<(Judgement<'a>, Description)> {
    let (plan, findings) = super::plan(options, inventory)?;
    let run = super::run_trials(options, &plan, workers, measures_bandwidth, &|_| ())?;
    let judgement = judge::node::judge(inventory, &plan, run, findings, options.min_bandwidth);
    let description = Description::new(&inventory.host, &plan, &passing_pairs(&judgement))?;
    Ok((judgement, description))
}

/// Only these are tested with other nodes, so that a known fault costs no partner a time-out.
fn passing_pairs<'a>(judgement: &Judgement<'a>) -> Vec<Pair<'a>> {
    let passing = judgement.pairs.iter().filter(|judged| judged.verdict == Verdict::Pass);
    passing.map(|judged| judged.pair).collect()
}

fn run_trial(
    host: &Host,
    workers: &Workers,
    pair: Pair,
    assignment: Assignment,
    swap: &mut dyn FnMut(Turn) -> Result<Turn>,
) -> Result<Outcome> {
    let trial = if assignment.measures_bandwidth { Trial::Bandwidth } else { Trial::TwoNodes };
    let explain = |measured: &Measured| judge::node::explain_fault(host, measured);
    let (measured, fault) =
        Participant { workers, explain: &explain }.run(trial, pair, assignment.role, swap)?;
    Ok(match fault {
        None => Outcome::Passed(measured.measurement.bandwidth.map(|measured| PairSpeed {
            gpu: pair.gpu.name(),
            measured,
            ceiling: ceiling::of_pair(host, pair),
        })),
        Some(Fault::Ours(explanation)) => Outcome::Failed(explanation),
        Some(Fault::Peers(_)) => Outcome::Interrupted,
        Some(Fault::Connection(error)) => bail!(error),
    })
}
