//! Judges the exchanges between two nodes. A failure on either node fails both.

use super::Status::{Failure, Warning};
use super::bandwidth::{self, Minimum};
use super::finding::about;
use super::node::causes_in_the_setup;
use super::{Finding, JudgedPair, Judgement, Subject, Verdict, addressing, explain};
use crate::node::{Host, Inventory};
use crate::peers::{Fault, Rail, Round, RouteKind, TwoNodeRun};
use crate::plan::Plan;

const SEE_THE_PEER: &str = "See that node's own report";

/// `devices` are the findings about this node's devices.
pub fn judge<'a>(
    inventory: &Inventory,
    plan: &Plan<'a>,
    run: TwoNodeRun<'a>,
    devices: Vec<Finding>,
    minimum: Option<Minimum>,
) -> Judgement<'a> {
    let (host, peer) = (&inventory.host, &run.peer.host);
    let (mut pairs, mut findings) = (Vec::new(), devices.clone());
    if let Some(failure) = &run.peer.failure {
        let reason = format!("the peer {peer} has a fault: {failure}");
        findings.push(about("peer").is(Failure, reason, SEE_THE_PEER));
    }
    let ours = run.rounds.iter().filter(|round| matches!(round.fault, Some(Fault::Ours(_))));
    let measured = Vec::from_iter(ours.filter_map(|round| round.trials.last()));
    findings.extend(causes_in_the_setup(inventory, &measured));
    let isolated = Vec::from_iter(run.rounds.iter().map(|round| is_isolated(round, &run.rounds)));
    findings.extend(isolation(&run.rounds, &isolated));

    for (round, is_isolated) in run.rounds.into_iter().zip(isolated) {
        findings.extend(difference(host, &round, peer));
        let failure = failure_of(host, &round, peer);
        let mut judged = match &failure {
            Some(failure) => JudgedPair::new(round.pair, Verdict::Fail, failure.in_full()),
            None => {
                JudgedPair::new(round.pair, Verdict::Pass, "the bytes are right on both nodes.")
            }
        };
        judged.peer = Some((peer.clone(), round.peers_rail));
        judged.trials = round.trials;
        findings.extend(failure.filter(|_| !is_isolated));
        pairs.push(judged);
    }
    for &pair in &plan.pairs {
        if !pairs.iter().any(|judged| judged.pair == pair) {
            let reason = "not tested: no working rail joins this GPU to the peer";
            findings.push(about("trials").on(Subject::of_pair(pair)).skipped(reason));
            pairs.push(JudgedPair::new(pair, Verdict::Fail, format!("{reason}.")));
        }
    }
    findings.extend(bandwidth::judge(host, &mut pairs, minimum));
    pairs.iter_mut().for_each(|judged| judged.fail_if_blamed(&devices));
    Judgement::new(pairs, Vec::new(), findings)
}

/// How the two ends of a round differ, where they should be alike.
fn difference(host: &Host, round: &Round, peer: &str) -> Option<Finding> {
    let (ours, theirs) = (Rail::of(host, round.pair.nic), &round.peers_rail);
    let subject = about("rails").on(Subject::of_nic(round.pair.nic));
    match (round.kind, ours.mtu.zip(theirs.mtu)) {
        (RouteKind::StandIn, _) => Some(subject.is(
            Warning,
            format!(
                "the two nodes' working rails differ, so this one was tested with {} of {peer}",
                theirs.name
            ),
            "Look for a rail that is missing or down on either node",
        )),
        (RouteKind::SameRail, Some((our_mtu, their_mtu))) if our_mtu != their_mtu => Some(subject.is(
            Warning,
            format!(
                "the MTU is {our_mtu} here and {their_mtu} on {peer}. `check` uses the smaller, but a client may not"
            ),
            addressing::align_mtu(ours.is_ethernet, host.is_in_pod),
        )),
        _ => None,
    }
}

/// Whether no traffic crosses between two rails, though each reaches its own counterpart.
fn is_isolated(round: &Round, all: &[Round]) -> bool {
    let working = || all.iter().filter(|other| other.fault.is_none());
    round.kind != RouteKind::SameRail
        && matches!(round.fault, Some(Fault::Ours(_) | Fault::Peers(_)))
        && round.trials.iter().any(|measured| measured.measurement.on_host_memory)
        && working().any(|other| other.pair.has_nic(round.pair.nic))
        && working().any(|other| other.peers_rail.name == round.peers_rail.name)
}

fn isolation(rounds: &[Round], isolated: &[bool]) -> Option<Finding> {
    let failed = isolated.iter().filter(|&&is_isolated| is_isolated).count();
    let tried = rounds.iter().filter(|round| round.kind != RouteKind::SameRail).count();
    let reason = format!(
        "the rails are isolated from each other: {failed} of the {tried} routes from one rail to another fail, though each of those rails works"
    );
    let cure = "Add routes between the rails, or have the client keep each transfer on one rail (MORI_IO_RAIL_AFFINITY=1, MC_ENABLE_DEST_DEVICE_AFFINITY=1) and leave out --all-pairs";
    (failed > 0).then(|| about("rails").is(Failure, reason, cure))
}

fn failure_of(host: &Host, round: &Round, peer: &str) -> Option<Finding> {
    let far_end = format!("with {} of {peer}", round.peers_rail.name);
    Some(match round.fault.as_ref()? {
        Fault::Ours(explanation) => {
            let measured = round.trials.last()?;
            let mut explanation = explanation.clone();
            let is_unreachable = explain::is_unreachable(&measured.measurement);
            if is_unreachable {
                explanation.cure +=
                    ". The peer's GPU may be at fault instead, so run `check` on each node alone";
            }
            let near = Rail::of(host, round.pair.nic).with_address(&host.name);
            let both_ends = format!("from {near} to {}", round.peers_rail.with_address(peer));
            let subject = match explanation.is_of_the_fabric {
                true => about(both_ends).on(Subject::of_nic(round.pair.nic)),
                false if is_unreachable => about(both_ends).on(Subject::of_pair(round.pair)),
                false => about(far_end).on(Subject::of_pair(round.pair)),
            };
            subject.is(Failure, explanation.reason, &explanation.cure).with_topic_in_reason()
        }
        Fault::Peers(reason) => {
            about("peer").is(Failure, format!("{far_end}, the peer failed: {reason}"), SEE_THE_PEER)
        }
        Fault::Connection(error) => about("peer").is(Failure, error, SEE_THE_PEER),
    })
}
