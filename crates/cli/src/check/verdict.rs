//! What `check` found, for people and as JSON.

use super::remedy::Variables;
use crate::attempt::Placement;
use crate::output::metrics::Metrics;
use crate::output::screen::{self, name_of};
use crate::pairs::Pair;
use jobs::Measurement;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::time::UNIX_EPOCH;

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Pass,
    NeedsSettings,
    Unverified,
    Fail,
}

#[derive(Serialize)]
pub struct Finding {
    pub trial: &'static str,
    #[serde(flatten)]
    pub attempt: Measurement,
    pub placement: Placement,
}

/// One GPU with one NIC.
#[derive(Serialize)]
pub struct Line {
    gpu: String,
    nic: String,
    #[serde(rename = "verdict")]
    pub answer: Answer,
    reason: String,
    /// What had to be added to the environment.
    pub settings: Variables,
    pub caveats: Vec<String>,
    pub trials: Vec<Finding>,
}

impl Line {
    pub fn new(pair: &Pair) -> Self {
        Self {
            gpu: pair.gpu.id.to_string(),
            nic: pair.nic.clone(),
            answer: Answer::Pass,
            reason: "the bytes are right.".into(),
            settings: Variables::new(),
            caveats: Vec::new(),
            trials: Vec::new(),
        }
    }

    pub fn conclude(&mut self, answer: Answer, reason: impl ToString) {
        (self.answer, self.reason) = (answer, reason.to_string());
        if answer == Answer::Fail {
            self.settings.clear();
        }
    }
}

#[derive(Serialize)]
pub struct Report {
    verdict: Answer,
    settings: Variables,
    pairs: Vec<Line>,
}

impl Report {
    pub fn of(pairs: Vec<Line>) -> Self {
        let verdict = pairs.iter().map(|line| line.answer).max().unwrap_or(Answer::Fail);
        // Only the mode can differ between pairs. `always` sorts before `auto`, and covers it.
        let mut settings = Variables::new();
        for (&name, &value) in
            pairs.iter().flat_map(|line| &line.settings).filter(|_| verdict != Answer::Fail)
        {
            settings.entry(name).and_modify(|other| *other = value.min(other)).or_insert(value);
        }
        Self { verdict, settings, pairs }
    }

    pub fn passes(&self) -> bool {
        self.verdict == Answer::Pass
    }

    pub fn metrics(&self) -> anyhow::Result<Metrics> {
        let metrics = Metrics::default();
        metrics.value("check_pass", "1 if the node passed.", u8::from(self.passes()).into())?;
        metrics.value(
            "check_timestamp_seconds",
            "When the check ended.",
            UNIX_EPOCH.elapsed()?.as_secs() as f64,
        )?;
        let verdicts = metrics.gauge(
            "check_pair",
            "1 for each pair, with its verdict.",
            &["gpu", "nic", "verdict"],
        )?;
        let caveats =
            metrics.gauge("check_caveats", "How many caveats a pair has.", &["gpu", "nic"])?;
        for Line { gpu, nic, answer, caveats: stated, .. } in &self.pairs {
            verdicts.with_label_values(&[gpu, nic, &name_of(answer)]).set(1.0);
            caveats.with_label_values(&[gpu, nic]).set(stated.len() as f64);
        }
        Ok(metrics)
    }

    pub fn print(&self, mut out: impl Write) -> io::Result<()> {
        let words = |answer| name_of(answer).replace('_', " ");
        let row = |line: &Line| {
            format!("{}\t{}\t{}\t{}", line.gpu, line.nic, words(line.answer), line.reason)
        };
        screen::table_to(&mut out, self.pairs.iter().map(row))?;

        let mut caveats: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for line in &self.pairs {
            for caveat in &line.caveats {
                caveats.entry(caveat).or_default().insert(&line.gpu);
            }
        }
        for (caveat, gpus) in caveats {
            writeln!(out, "Caveat for {}: {caveat}", Vec::from_iter(gpus).join(", "))?;
        }
        let count = self.pairs.iter().filter(|line| line.answer == self.verdict).count();
        write!(out, "Verdict: {}, on {count} of {} pairs.", words(self.verdict), self.pairs.len())?;
        if !self.settings.is_empty() {
            write!(out, " Add:")?;
        }
        self.settings.iter().try_for_each(|(name, value)| write!(out, " {name}={value}"))?;
        writeln!(out)
    }
}
