//! Sums the findings up, for each pair and for the node.

use super::bandwidth::Speed;
use super::{Finding, Status};
use crate::peers::Rail;
use crate::plan::Pair;
use crate::runner::{Measured, Variables};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Verdict {
    Pass,
    NeedsSettings,
    Unverified,
    Fail,
}

pub struct JudgedPair<'a> {
    pub pair: Pair<'a>,
    /// The other node's host and NIC.
    pub peer: Option<(String, Rail)>,
    pub verdict: Verdict,
    pub reason: String,
    /// What had to be added to the environment.
    pub settings: Variables,
    pub caveats: Vec<String>,
    pub trials: Vec<Measured<'a>>,
    pub speed: Option<Speed>,
}

impl<'a> JudgedPair<'a> {
    pub fn new(pair: Pair<'a>, verdict: Verdict, reason: impl ToString) -> Self {
        let (reason, settings) = (reason.to_string(), Variables::new());
        Self {
            pair,
            peer: None,
            verdict,
            reason,
            settings,
            caveats: Vec::new(),
            trials: Vec::new(),
            speed: None,
        }
    }

    /// Fails the pair if one of these findings is a failure of it, its GPU or its NIC.
    pub fn fail_if_blamed(&mut self, findings: &[Finding]) {
        let blames_it = |finding: &&Finding| {
            finding.status == Status::Failure && finding.subject.covers(self.pair)
        };
        if let Some(finding) = findings.iter().find(blames_it) {
            (self.verdict, self.reason) = (Verdict::Fail, finding.in_full());
            self.settings.clear();
        }
    }
}

pub struct Judgement<'a> {
    pub verdict: Verdict,
    /// What to add to the environment, unless the node fails anyway.
    pub settings: Variables,
    pub pairs: Vec<JudgedPair<'a>>,
    pub cross_checks: Vec<Measured<'a>>,
    /// The worst come first.
    pub findings: Vec<Finding>,
}

impl<'a> Judgement<'a> {
    pub fn new(
        pairs: Vec<JudgedPair<'a>>,
        cross_checks: Vec<Measured<'a>>,
        found: Vec<Finding>,
    ) -> Self {
        let mut findings = Vec::new();
        for finding in found {
            if !findings.contains(&finding) {
                findings.push(finding);
            }
        }
        findings.sort_by_key(|finding| Reverse(finding.status));
        let has_failure = findings.iter().any(|finding| finding.status == Status::Failure);
        let worst = pairs.iter().map(|pair| pair.verdict).max();
        let verdict = worst.filter(|_| !has_failure).unwrap_or(Verdict::Fail);
        // Only the mode can differ between pairs. `always` sorts before `auto`, and covers it.
        let mut settings = Variables::new();
        for (&name, &value) in
            pairs.iter().flat_map(|pair| &pair.settings).filter(|_| verdict != Verdict::Fail)
        {
            settings.entry(name).and_modify(|other| *other = value.min(other)).or_insert(value);
        }
        Self { verdict, settings, pairs, cross_checks, findings }
    }

    pub fn passes(&self) -> bool {
        self.verdict == Verdict::Pass
    }
}
