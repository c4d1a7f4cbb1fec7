//! What the judge makes of a record: the findings, summed up for each pair, each node and the whole.

use super::bandwidth::Speed;
use super::cluster::{JudgedRoute, RouteEnd};
use super::{Finding, Status};
use crate::plan::Pair;
use crate::plan::cluster::ClusterRail;
use crate::record::{Host, Inventory, TrialRecord, Variables};
use std::cmp::Reverse;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Pass,
    NeedsSettings,
    Unverified,
    Fail,
}

pub struct Report<'a> {
    pub verdict: Verdict,
    /// In the order of the ranks.
    pub nodes: Vec<NodeReport<'a>>,
    pub rails: Vec<ClusterRail<'a>>,
    /// In the order of the record's.
    pub routes: Vec<JudgedRoute<'a>>,
    /// The findings that belong to no one node, about routes and whole rails.
    pub findings: Vec<Finding>,
}

#[derive(Clone)]
pub struct NodeReport<'a> {
    pub rank: usize,
    pub host: Option<&'a str>,
    pub inventory: Option<&'a Inventory>,
    pub verdict: Verdict,
    /// Whether the findings are the reasons why no trial could start.
    pub is_untestable: bool,
    /// Whether the first node had no connection to it at the end.
    pub is_lost: bool,
    /// What to add to the environment, unless the node fails anyway.
    pub settings: Variables,
    pub pairs: Vec<JudgedPair<'a>>,
    pub cross_checks: &'a [TrialRecord],
    /// The worst come first.
    pub findings: Vec<Finding>,
}

#[derive(Clone)]
pub struct JudgedPair<'a> {
    pub host: &'a Host,
    pub pair: Pair<'a>,
    /// The other end, in a report of two nodes.
    pub peer: Option<RouteEnd<'a>>,
    pub verdict: Verdict,
    pub reason: String,
    /// What had to be added to the environment.
    pub settings: Variables,
    pub caveats: Vec<String>,
    pub trials: Vec<&'a TrialRecord>,
    pub speed: Option<Speed>,
}

impl<'a> Report<'a> {
    pub(super) fn new(nodes: Vec<NodeReport<'a>>, rails: Vec<ClusterRail<'a>>) -> Self {
        Self { verdict: Verdict::Pass, nodes, rails, routes: Vec::new(), findings: Vec::new() }
    }

    pub(super) fn conclude(mut self) -> Self {
        self.nodes.iter_mut().for_each(NodeReport::conclude);
        let verdicts = self.nodes.iter().map(|node| node.verdict);
        self.verdict = verdicts.chain(failure_in(&self.findings)).fold(self.verdict, Verdict::max);
        self
    }

    pub fn passes(&self) -> bool {
        self.verdict == Verdict::Pass
    }
}

impl NodeReport<'_> {
    pub fn name(&self) -> String {
        self.host.map_or_else(|| format!("rank {}", self.rank), Into::into)
    }

    /// Whether a job should keep off this node. One that could not be tested is not known to be bad.
    pub fn is_bad(&self) -> bool {
        matches!(self.verdict, Verdict::Fail | Verdict::NeedsSettings)
    }

    /// Keeps the node from passing, because something was not tested.
    pub(super) fn leave_unverified(&mut self) {
        self.verdict = self.verdict.max(Verdict::Unverified);
    }

    pub(super) fn conclude(&mut self) {
        let name = self.name();
        for mut finding in std::mem::take(&mut self.findings) {
            self.inventory.inspect(|inventory| finding.identify(&name, inventory));
            if !self.findings.contains(&finding) {
                self.findings.push(finding);
            }
        }
        self.findings.sort_by_key(|finding| Reverse(finding.status));
        self.pairs.iter_mut().for_each(|judged| judged.fail_if_blamed(&self.findings));
        let verdicts = self.pairs.iter().map(|judged| judged.verdict);
        self.verdict = verdicts.chain(failure_in(&self.findings)).fold(self.verdict, Verdict::max);

        self.settings.clear();
        for judged in self.pairs.iter().filter(|_| self.verdict != Verdict::Fail) {
            for (name, value) in &judged.settings {
                // Only the mode can differ between pairs. `always` sorts before `auto`, and covers it.
                if self.settings.get(name).is_none_or(|other| value < other) {
                    self.settings.insert(name.clone(), value.clone());
                }
            }
        }
    }
}

impl JudgedPair<'_> {
    pub(super) fn fail_for(&mut self, finding: &Finding) {
        self.verdict = Verdict::Fail;
        self.reason = finding.in_full();
        self.settings.clear();
    }

    pub(super) fn leave_unverified(&mut self, reason: &str) {
        if self.verdict < Verdict::Unverified {
            self.verdict = Verdict::Unverified;
            self.reason = reason.into();
        }
    }

    fn fail_if_blamed(&mut self, findings: &[Finding]) {
        let mut failures = findings.iter().filter(|finding| finding.status == Status::Failure);
        if let Some(finding) = failures.find(|finding| finding.subject.covers(self.pair)) {
            self.fail_for(finding);
        }
    }
}

fn failure_in(findings: &[Finding]) -> Option<Verdict> {
    findings.iter().any(|finding| finding.status == Status::Failure).then_some(Verdict::Fail)
}
