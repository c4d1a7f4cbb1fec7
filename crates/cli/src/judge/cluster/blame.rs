//! Lays each bad route of a rail at one of its ends, or at the route itself.

use super::routes::{Culprit, JudgedRoute, Trouble, health, trouble};
use super::speeds::Standard;
use super::{Cluster, TestedRail};
use crate::judge::finding::{About, about};
use crate::judge::{Finding, Subject, Verdict};
use crate::peers::{Evidence, RouteResult, TestedRoute};
use itertools::Itertools;

pub const CANNOT_TELL: &str =
    "With no third node that works on this rail, the check cannot tell the ends apart";
const CHECK_THE_END: &str = "Check this NIC's cable, switch port and slot, and compare its address, VLAN and partition with another node's";
const CHECK_THE_ROUTE: &str =
    "Check the switches, the links between them and the routing between these two ports";

pub fn judge(cluster: &mut Cluster, tested: &TestedRail, standard: &Standard) {
    let health = Vec::from_iter(tested.routes.iter().map(|route| health(route, standard)));
    let evidence = Evidence::new(tested.rail.ends.len(), &tested.routes, &health);
    let mut has_right_bytes = vec![false; tested.rail.ends.len()];
    for route in tested.routes.iter().filter(|route| matches!(route.result, RouteResult::Passed(_)))
    {
        route.ends.into_iter().for_each(|end| has_right_bytes[end] = true);
    }
    let troubles = vec![None; tested.rail.ends.len()];
    let mut rail = Rail { tested, standard, evidence, troubles, has_right_bytes };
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
    /// Whether each end has moved the right bytes with some partner, at whatever speed.
    has_right_bytes: Vec<bool>,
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

    /// The finding for a rail on which no route is good, so that no one node can be blamed.
    fn whole_rail_finding(&self) -> Option<Finding> {
        let troubles = Vec::from_iter(self.troubles.iter().flatten());
        if troubles.len() <= 2 || (0..self.troubles.len()).any(|end| self.evidence.is_good(end)) {
            return None;
        }
        let worst = troubles.iter().max_by_key(|each| each.status)?;
        let (nodes, subject) =
            (troubles.len(), Subject::Nic(self.tested.rail.example.name.clone()));
        let reason =
            format!("this rail {} between all {nodes} nodes: {}", worst.verb(), worst.reason);
        Some(about("rail").on(subject).is(worst.status, reason, &worst.cure))
    }

    fn judge_ends(&self, cluster: &mut Cluster) {
        let of_whole_rail = self.whole_rail_finding();
        for (index, end) in self.tested.rail.ends.iter().enumerate() {
            if end.pairs == 0 {
                continue;
            }
            let finding = match &self.troubles[index] {
                Some(_) if of_whole_rail.is_some() => None,
                Some(trouble) => Some(self.end_finding(cluster, index, trouble)),
                None => self.what_is_untested(cluster, index),
            };
            let is_alone = cluster.nodes.len() == 1;
            let node = &mut cluster.nodes[end.rank];
            node.findings.extend(finding);
            if !self.has_right_bytes[index] && !is_alone {
                node.verdict = node.verdict.max(Verdict::Unverified);
            }
        }
        cluster.findings.extend(of_whole_rail);
    }

    fn about_end(&self, cluster: &Cluster, end: usize) -> About {
        about("rail").on(Subject::Nic(cluster.rail_at(self.tested.rail.ends[end]).name.clone()))
    }

    fn end_finding(&self, cluster: &Cluster, end: usize, trouble: &Trouble) -> Finding {
        let (subject, verb, detail) =
            (self.about_end(cluster, end), trouble.verb(), &trouble.reason);
        if !self.is_at_fault(end) {
            let reason = format!("this rail {verb}: {detail}. {CANNOT_TELL}");
            return subject.is(trouble.status, reason, &trouble.cure);
        }
        let name = |partner: usize| cluster.nodes[self.tested.rail.ends[partner].rank].name();
        let witnesses = self.evidence.witnesses(end).map(name).join(", ");
        let reason = format!(
            "this rail {verb} with {witnesses}, and each of those is good with other nodes: {detail}"
        );
        subject.is(trouble.status, reason, trouble.cure_or(CHECK_THE_END))
    }

    fn what_is_untested(&self, cluster: &Cluster, end: usize) -> Option<Finding> {
        let is_lost = cluster.nodes[self.tested.rail.ends[end].rank].loss.is_some();
        let reason = match self.evidence.is_good(end) {
            _ if is_lost => return None,
            true if self.evidence.partners(end).count() >= 2 => return None,
            true => "tested with only one other node, for lack of more",
            false if self.has_right_bytes[end] => {
                "its bandwidth is unknown, because each of its partners was slow"
            }
            false => {
                "not tested across the fabric, for lack of another node on which this rail works"
            }
        };
        Some(self.about_end(cluster, end).skipped(reason))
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
