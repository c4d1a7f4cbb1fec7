//! Judges the exchanges between two nodes. A failure on either node fails both.

use super::Status::{Failure, Warning};
use super::check::{causes_in_the_setup, explain_fault};
use super::finding::about;
use super::{Finding, JudgedPair, Judgement, Subject, Verdict};
use crate::node::Inventory;
use crate::peers::{Fault, Round, TwoNodeRun};
use crate::plan::Plan;

const SEE_THE_PEER: &str = "See that node's own report";

/// `devices` are the findings about this node's devices.
pub fn judge<'a>(
    inventory: &Inventory,
    plan: &Plan<'a>,
    run: TwoNodeRun<'a>,
    devices: Vec<Finding>,
) -> Judgement<'a> {
    let (peer, mut pairs, mut findings) = (&run.peer.host, Vec::new(), devices.clone());
    if let Some(failure) = &run.peer.failure {
        findings.push(about("peer").is(
            Failure,
            format!("the peer {peer} has a fault: {failure}"),
            SEE_THE_PEER,
        ));
    }
    let ours = run.rounds.iter().filter(|round| matches!(round.fault, Some(Fault::Ours)));
    findings.extend(causes_in_the_setup(
        inventory,
        &Vec::from_iter(ours.flat_map(|round| &round.measured)),
    ));

    for round in run.rounds {
        if !round.is_same_rail {
            let reason = format!(
                "the two nodes' working rails differ, so this one was tested with {} of {peer}",
                round.peers_nic
            );
            let subject = about("rails").on(Subject::of_nic(round.pair.nic));
            findings.push(subject.is(
                Warning,
                reason,
                "Look for a rail that is missing or down on either node",
            ));
        }
        let failure = failure_of(inventory, &round, peer);
        let mut judged = match &failure {
            Some(failure) => JudgedPair::new(round.pair, Verdict::Fail, failure.in_full()),
            None => {
                JudgedPair::new(round.pair, Verdict::Pass, "the bytes are right on both nodes.")
            }
        };
        (judged.peer, judged.trials) =
            (Some((peer.clone(), round.peers_nic)), Vec::from_iter(round.measured));
        findings.extend(failure);
        pairs.push(judged);
    }
    for &pair in &plan.pairs {
        if !pairs
            .iter()
            .any(|judged| judged.pair.has_gpu(pair.gpu) && judged.pair.has_nic(pair.nic))
        {
            let reason = "not tested: no working rail joins this GPU to the peer";
            findings.push(about("trials").on(Subject::of_pair(pair)).skipped(reason));
            pairs.push(JudgedPair::new(pair, Verdict::Fail, format!("{reason}.")));
        }
    }
    pairs.iter_mut().for_each(|judged| judged.fail_if_blamed(&devices));
    Judgement::new(pairs, Vec::new(), findings)
}

fn failure_of(inventory: &Inventory, round: &Round, peer: &str) -> Option<Finding> {
    let far_end = format!("with {} of {peer}", round.peers_nic);
    Some(match round.fault.as_ref()? {
        Fault::Ours => {
            let explanation = explain_fault(&inventory.host, round.measured.as_ref()?);
            let subject = about(far_end).on(Subject::of_pair(round.pair));
            subject.is(Failure, explanation.reason, &explanation.cure).with_topic_in_reason()
        }
        Fault::Peers(reason) => {
            about("peer").is(Failure, format!("{far_end}, the peer failed: {reason}"), SEE_THE_PEER)
        }
        Fault::Connection(error) => about("peer").is(Failure, error, SEE_THE_PEER),
    })
}
