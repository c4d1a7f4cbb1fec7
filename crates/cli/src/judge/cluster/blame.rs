//! Lays each bad route of a rail at one of its ends, or at the route itself.

use super::routes::{Culprit, JudgedRoute, Trouble, health, trouble};
use super::speeds::Standard;
use super::{Cluster, TestedRail};
use crate::judge::finding::about;
use crate::judge::{Finding, Status, Subject, Verdict};
use crate::peers::cluster::{Evidence, RouteResult, TestedRoute};
use itertools::Itertools;

pub const CANNOT_TELL: &str =
    "With no third node that works on this rail, the check cannot tell the ends apart";
const CHECK_THE_END: &str = "Check this NIC's cable, switch port and slot, and compare its address, VLAN and partition with another node's";
const CHECK_THE_ROUTE: &str =
    "Check the switches, the links between them and the routing between these two ports";

pub fn judge(cluster: &mut Cluster, tested: &TestedRail, standard: &Standard) {
    let health = Vec::from_iter(tested.routes.iter().map(|route| health(route, standard)));
    let evidence = Evidence::new(tested.rail.ends.len(), &tested.routes, &health);
    let mut rail =
        Rail { tested, standard, evidence, troubles: vec![None; tested.rail.ends.len()] };
    rail.find_each_ends_trouble();
    rail.judge_ends(cluster);
    tested.routes.iter().for_each(|route| rail.judge_route(cluster, route));
}

struct Rail<'a> {
    tested: &'a TestedRail,
    standard: &'a Standard,
    evidence: Evidence,
    /// The worst trouble of each end that has never worked.
    troubles: Vec<Option<Trouble>>,
}

impl Rail<'_> {
    fn is_at_fault(&self, end: usize) -> bool {
        !self.evidence.is_good(end) && self.evidence.witnesses(end).next().is_some()
    }

    /// An end that is at fault answers for its routes to good ends. Where neither end is, both answer.
    fn find_each_ends_trouble(&mut self) {
        for (route, side) in self.tested.routes.iter().cartesian_product(0..2) {
            let (end, partner) = (route.ends[side], route.ends[1 - side]);
            let is_undecided = !self.is_at_fault(end) && !self.is_at_fault(partner);
            if !self.evidence.is_good(end) && (self.evidence.is_good(partner) || is_undecided) {
                let both = [trouble(route, self.standard, side), self.troubles[end].take()];
                self.troubles[end] = both.into_iter().flatten().max_by_key(|each| each.status);
            }
        }
    }

    fn judge_ends(&self, cluster: &mut Cluster) {
        let ends = &self.tested.rail.ends;
        let in_trouble = Vec::from_iter(self.troubles.iter().flatten());
        let is_whole_rail_bad =
            in_trouble.len() > 2 && !(0..ends.len()).any(|end| self.evidence.is_good(end));
        if let Some(worst) =
            in_trouble.iter().max_by_key(|each| each.status).filter(|_| is_whole_rail_bad)
        {
            let reason = format!(
                "no route on this rail is good, between any of {} nodes: {}",
                in_trouble.len(),
                worst.reason
            );
            let subject = Subject::Nic(self.tested.rail.example.name.clone());
            cluster.findings.push(about("rail").on(subject).is(worst.status, reason, &worst.cure));
        }
        for (index, &end) in ends.iter().enumerate() {
            let subject = about("rail").on(Subject::Nic(cluster.rail_at(end).name.clone()));
            let partners = if self.evidence.is_good(index) {
                self.evidence.partners(index).count()
            } else {
                0
            };
            let (finding, is_verified) = match &self.troubles[index] {
                Some(trouble) if is_whole_rail_bad => (None, trouble.status < Status::Failure),
                Some(trouble) if self.is_at_fault(index) => {
                    let name = |partner: usize| cluster.nodes[ends[partner].rank].name();
                    let reason = format!(
                        "this rail {} with {}, and each of those is good with other nodes: {}",
                        trouble.verb(),
                        self.evidence.witnesses(index).map(name).join(", "),
                        trouble.reason
                    );
                    (Some(subject.is(trouble.status, reason, trouble.cure_or(CHECK_THE_END))), true)
                }
                Some(trouble) => {
                    let reason = format!("this rail {}: {}. {CANNOT_TELL}", trouble.verb(), trouble.reason);
                    (Some(subject.is(trouble.status, reason, &trouble.cure)), true)
                }
                None if end.pairs == 0 || cluster.nodes[end.rank].loss.is_some() || partners >= 2 => (None, true),
                None if partners == 1 => (Some(subject.skipped("tested with only one other node, for lack of more")), true),
                None => (
                    Some(subject.skipped("not tested across the fabric, for lack of another node on which this rail works")),
                    cluster.nodes.len() == 1,
                ),
            };
            let node = &mut cluster.nodes[end.rank];
            node.findings.extend(finding);
            if !is_verified {
                node.verdict = node.verdict.max(Verdict::Unverified);
            }
        }
    }

    fn judge_route(&self, cluster: &mut Cluster, route: &TestedRoute) {
        let ends = route.ends.map(|end| self.tested.rail.ends[end]);
        let trouble = trouble(route, self.standard, 0).map(|trouble| {
            let answers_for_it = |end: usize| {
                self.troubles[end].as_ref().is_some_and(|own| own.status >= trouble.status)
            };
            let at_fault = route.ends.map(|end| answers_for_it(end) && self.is_at_fault(end));
            let culprit = match at_fault.contains(&true) {
                true => Culprit::Ends(at_fault),
                false if route.ends.into_iter().any(answers_for_it) => Culprit::Undecided,
                false => Culprit::Route,
            };
            (trouble, culprit)
        });
        if let Some((trouble, Culprit::Route)) = &trouble {
            let [from, to] =
                ends.map(|end| cluster.rail_at(end).with_address(&cluster.nodes[end.rank].name()));
            let reason = format!(
                "the route between {from} and {to} {}, though each end does better with other nodes: {}",
                trouble.verb(),
                trouble.reason
            );
            cluster.findings.push(about("route").is(
                trouble.status,
                reason,
                trouble.cure_or(CHECK_THE_ROUTE),
            ));
        }
        cluster.routes.push(JudgedRoute {
            ends: ends.map(|end| (end.rank, cluster.rail_at(end).name.clone())),
            is_retry: route.is_retry,
            is_complete: !matches!(route.result, RouteResult::NodeLost),
            speeds: if let RouteResult::Passed(speeds) = &route.result {
                speeds.clone()
            } else {
                Default::default()
            },
            trouble,
        });
    }
}
