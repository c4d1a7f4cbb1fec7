//! Lays each bad route of a rail at one of its ends, or at the route itself.

use super::TestedRail;
use super::across_rails::Swapped;
use super::islands::Islands;
use super::routes::{Culprit, JudgedRoute, verb};
use crate::judge::Status::Warning;
use crate::judge::finding::{About, about};
use crate::judge::{Code, Finding, NodeReport, Report, Subject};
use crate::plan::cluster::End;
use crate::plan::evidence::{Evidence, RailRoute};
use itertools::Itertools;

pub const CANNOT_TELL: &str =
    "With no third node that works on this rail, the check cannot tell the ends apart";
const CHECK_THE_END: &str = "Check this NIC's cable, switch port and slot, and compare its address, VLAN and partition with another node's";
const CHECK_THE_RAIL: &str = "The same settings work on another rail, so check this one's cables, switches, addresses, VLAN and partition";

pub struct Blame<'b, 'a> {
    tested: &'b TestedRail<'b, 'a>,
    evidence: &'b Evidence,
    islands: &'b Islands,
    swapped: &'b Swapped<'a>,
    /// Whether the deadline may have kept away the retries that tell the ends of a route apart.
    is_cut_off: bool,
    /// Whether some other rail works, with the same settings.
    has_working_sibling: bool,
    /// The worst problem of each end that has never been good.
    problems: Vec<Option<Problem>>,
}

#[derive(Clone)]
struct Problem {
    finding: Finding,
    /// The index of the route that showed it, and this end's side of that.
    route: usize,
    side: usize,
}

impl<'b, 'a> Blame<'b, 'a> {
    pub fn new(
        tested: &'b TestedRail<'b, 'a>,
        islands: &'b Islands,
        swapped: &'b Swapped<'a>,
        is_cut_off: bool,
        has_working_sibling: bool,
    ) -> Self {
        let problems = vec![None; tested.rail.ends.len()];
        Self {
            tested,
            evidence: &tested.evidence,
            islands,
            swapped,
            is_cut_off,
            has_working_sibling,
            problems,
        }
    }

    pub fn judge(mut self, report: &mut Report) {
        let TestedRail { rail, routes, norm, .. } = self.tested;
        for route in routes {
            let judged = &mut report.routes[route.index];
            judged.problem = judged.problem.take().or_else(|| norm.slowness(rail, route));
            self.note_problems(route, judged);
        }
        self.judge_ends(report);
        routes.iter().for_each(|route| self.judge_route(report, route));
    }

    fn is_at_fault(&self, end: usize) -> bool {
        !self.evidence.is_good(end) && self.evidence.witnesses(end).next().is_some()
    }

    /// An end that is at fault answers for its routes to good ends. Where neither end is, both answer.
    fn note_problems(&mut self, route: &RailRoute, judged: &JudgedRoute) {
        for side in 0..2 {
            let [end, partner] = [side, 1 - side].map(|side| route.ends[side]);
            let is_undecided = !self.is_at_fault(end) && !self.is_at_fault(partner);
            if !self.evidence.is_good(end) && (self.evidence.is_good(partner) || is_undecided) {
                let finding = judged.failure(side).or_else(|| judged.problem.clone());
                let new = finding.map(|finding| Problem { finding, route: route.index, side });
                let both = [new, self.problems[end].take()].into_iter().flatten();
                self.problems[end] = both.max_by_key(|problem| weight(&problem.finding));
            }
        }
    }

    /// The finding for a rail on which no route is good, so that no one node can be blamed.
    fn whole_rail_finding(&self) -> Option<Finding> {
        let problems = Vec::from_iter(self.problems.iter().flatten().map(|each| &each.finding));
        if problems.len() <= 2 || (0..self.problems.len()).any(|end| self.evidence.is_good(end)) {
            return None;
        }
        let worst = *problems.iter().max_by_key(|each| weight(each))?;
        let reason = format!(
            "this rail {} between all {} nodes: {}",
            verb(worst),
            problems.len(),
            worst.reason
        );
        let finding = worst.retold(Subject::Nic(self.tested.rail.name.into()), "rail", reason);
        Some(self.beside_siblings(finding))
    }

    fn beside_siblings(&self, finding: Finding) -> Finding {
        match self.has_working_sibling && finding.code == Code::NoTraffic {
            true => finding.with_settings_ruled_out(CHECK_THE_RAIL),
            false => finding,
        }
    }

    fn judge_ends(&self, report: &mut Report) {
        let rail = self.tested.rail;
        let of_whole_rail = self.whole_rail_finding();
        for (index, end) in rail.own_ends().iter().enumerate().filter(|(_, end)| end.is_usable()) {
            let has_right_bytes = self.evidence.has_right_bytes(index);
            // Nothing is known to need a rail that most nodes lack, so it may stay untested.
            if !has_right_bytes && !rail.is_extra {
                report.nodes[end.rank].leave_unverified();
            }
            // A stand-in is of another rail, which a healthy fabric need not route to.
            let is_expected =
                |problem: &&Problem| rail.has_stand_in() && problem.finding.code == Code::NoTraffic;
            match self.problems[index].as_ref().filter(|problem| !is_expected(problem)) {
                Some(_) if of_whole_rail.is_some() || self.swapped.contains(end) => {}
                Some(problem) => {
                    let finding = self.end_finding(report, index, problem);
                    match self.is_cut_off && !self.is_at_fault(index) {
                        true => report.findings.push(finding),
                        false => report.nodes[end.rank].findings.push(finding),
                    }
                }
                None => {
                    let finding = self.what_is_untested(&report.nodes, index);
                    report.nodes[end.rank].findings.extend(finding);
                }
            }
        }
        report.findings.extend(of_whole_rail);
    }

    fn end(&self, end: usize) -> &End<'a> {
        &self.tested.rail.ends[end]
    }

    fn about_end(&self, code: Code, end: usize) -> About {
        about(code, "rail").on(Subject::of_nic(self.end(end).nic))
    }

    fn end_finding(&self, report: &Report, end: usize, problem: &Problem) -> Finding {
        let Problem { finding, route, side } = problem;
        let detail = &finding.reason;
        let subject = Subject::of_nic(self.end(end).nic);
        if !self.is_at_fault(end) {
            let [from, to] = report.routes[*route].addresses(&report.nodes, *side);
            let reason =
                format!("this rail {} from {from} to {to}: {detail}. {CANNOT_TELL}", verb(finding));
            return self.beside_siblings(finding.retold(subject, "rail", reason));
        }
        let name = |partner: usize| report.nodes[self.end(partner).rank].name();
        let witnesses = self.evidence.witnesses(end).map(name).join(", ");
        let reason = format!(
            "this rail {} with {witnesses}, and each of those is good with other nodes: {detail}",
            verb(finding)
        );
        finding.retold(subject, "rail", reason).with_settings_ruled_out(CHECK_THE_END)
    }

    fn what_is_untested(&self, nodes: &[NodeReport], end: usize) -> Option<Finding> {
        let skipped = |code, reason| Some(self.about_end(code, end).skipped(reason));
        let has_right_bytes = self.evidence.has_right_bytes(end);
        let stand_in =
            self.tested.rail.ends.last().filter(|last| last.is_stand_in && has_right_bytes);
        if nodes[self.end(end).rank].is_lost || self.is_cut_off {
            None
        } else if let Some(End { nic, rank, .. }) = stand_in {
            let reason = format!(
                "this rail works on no other node, so it was tested with {} of {}",
                nic.name,
                nodes[*rank].name()
            );
            let cure = "Look for a rail that is missing or down on the other nodes";
            Some(self.about_end(Code::StandIn, end).is(Warning, reason, cure))
        } else if !has_right_bytes {
            let reason =
                "not tested across the fabric, for lack of another node on which this rail works";
            skipped(Code::NotTested, reason)
        } else if !self.evidence.is_good(end) {
            skipped(
                Code::NotTested,
                "its bandwidth is unknown, because each of its partners was slow",
            )
        } else if self.evidence.partners(end).count() < 2 {
            skipped(Code::FewPartners, "tested with only one other node, for lack of more")
        } else {
            None
        }
    }

    fn judge_route(&self, report: &mut Report, route: &RailRoute) {
        let judged = &mut report.routes[route.index];
        let Some(status) = judged.problem.as_ref().map(|problem| problem.status) else { return };
        let answers_for_it = |end: usize| {
            self.problems[end].as_ref().is_some_and(|own| own.finding.status >= status)
        };
        let at_fault = route.ends.map(|end| answers_for_it(end) && self.is_at_fault(end));
        if at_fault.contains(&true) {
            judged.culprit = Some(Culprit::Ends(at_fault));
        } else if route.ends.into_iter().any(answers_for_it) {
            judged.culprit = Some(Culprit::Undecided);
        } else if self.islands.part(route.ends) {
            judged.culprit = Some(Culprit::Route);
        } else {
            report.findings.extend(
                judged.take_the_blame(&report.nodes, "each end does better with other nodes"),
            );
        }
    }
}

/// Of equally bad problems, one that experiments have narrowed down says more.
fn weight(finding: &Finding) -> impl Ord + use<> {
    (finding.status, finding.has_evident_cure)
}
