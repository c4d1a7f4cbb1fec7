//! A cluster of two as one of its nodes reports it: with a pair for each exchange, and with the verdict
//! of both. This only arranges what has been judged.

use super::Status::{Failure, Skipped};
use super::cluster::JudgedRoute;
use super::finding::about;
use super::{Code, Finding, JudgedPair, NodeReport, Report, Subject, Verdict};
use crate::record::{Purpose, RouteOutcome, Trial, TrialRecord};

const SEE_THE_PEER: &str = "See that node's own report";

impl<'a> Report<'a> {
    pub fn seen_from(&self, rank: usize) -> NodeReport<'a> {
        let own = &self.nodes[rank];
        let peer = &self.nodes[1 - rank];
        let mut seen = NodeReport { verdict: self.verdict, pairs: Vec::new(), ..own.clone() };
        seen.findings.extend(self.findings.iter().map(|finding| self.in_own_names(finding, rank)));
        // Where the ends cannot be told apart, both nodes have the same finding.
        let is_news = |theirs: &&Finding| {
            let is_ours_too = |ours: &Finding| (ours.code, ours.status) == (theirs.code, Failure);
            theirs.status == Failure && !own.findings.iter().any(is_ours_too)
        };
        seen.findings
            .extend(peer.findings.iter().filter(is_news).map(|finding| of_peer(peer, finding)));
        if self.verdict != Verdict::Fail && peer.verdict > own.verdict {
            let reason =
                format!("the peer {} does not pass, though it has no failure", peer.name());
            seen.findings.push(about(Code::NotTested, "peer").is(Skipped, reason, SEE_THE_PEER));
        }

        for route in self.routes.iter().filter(|route| route.record.purpose != Purpose::Probe) {
            seen.pairs.extend(exchanges(own, route));
        }
        for judged in &own.pairs {
            if seen.pairs.iter().all(|exchange| exchange.pair != judged.pair) {
                let mut judged = judged.clone();
                judged.leave_unverified(
                    "the bytes are right on this node, but were not tested with the peer.",
                );
                seen.pairs.push(judged);
            }
        }
        seen.conclude();
        NodeReport { verdict: self.verdict, ..seen }
    }

    /// A rail may have another name on each node.
    fn in_own_names(&self, finding: &Finding, rank: usize) -> Finding {
        let rail = self.rails.iter().find(|rail| finding.subject.nic() == Some(rail.name));
        let own_nic = rail.and_then(|rail| rail.end_of(rank)).map(|end| Subject::of_nic(end.nic));
        Finding { subject: own_nic.unwrap_or(Subject::Node), ..finding.clone() }
    }
}

fn of_peer(peer: &NodeReport, finding: &Finding) -> Finding {
    let place = finding.subject.name().map(|name| format!(" on {name}")).unwrap_or_default();
    let reason = format!("the peer {} has a fault{place}: {}", peer.name(), finding.reason);
    let cure = finding.cure.as_deref().unwrap_or(SEE_THE_PEER);
    Finding {
        devices: finding.devices.clone(),
        ..about(Code::PeerFailed, "peer").is(Failure, reason, cure)
    }
}

/// The node's pair in each of a route's exchanges. The trials with the peer come before its own.
fn exchanges<'a>(own: &NodeReport<'a>, route: &JudgedRoute<'a>) -> Vec<JudgedPair<'a>> {
    let side = usize::from(route.ends[1].record.rank == own.rank);
    let mut pairs = Vec::new();
    let is_same_turn =
        |_: &_, next: &TrialRecord| next.trial != Trial::Exchange || next.client.is_some();
    for trials in route.ends[side].record.trials.chunk_by(is_same_turn) {
        let is_it = |judged: &&JudgedPair| {
            judged.pair.gpu.probe.id == trials[0].gpu && judged.pair.has_nic(route.ends[side].nic)
        };
        let Some(mut judged) = own.pairs.iter().find(is_it).cloned() else { continue };
        judged.peer = Some(route.ends[1 - side]);
        judged.trials.splice(..0, trials);
        judged.speed = trials
            .iter()
            .filter_map(|trial| route.speed(side, trial))
            .min_by(|one, other| one.slower().total_cmp(&other.slower()));
        if judged.verdict == Verdict::Pass {
            judged.reason = "the bytes are right on both nodes.".into();
        }
        pairs.push(judged);
    }
    // A route stops at its first exchange that goes wrong.
    if let Some(last) = pairs.last_mut() {
        route.failure(side).inspect(|failure| last.fail_for(failure));
        if route.record.outcome() == RouteOutcome::Untested {
            last.leave_unverified("the exchange with the peer was not finished.");
        }
    }
    pairs
}
