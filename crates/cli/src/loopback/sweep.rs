//! `--sweep`: how much will register, and what sets the limit.

use super::Options;
use crate::child::Child;
use anyhow::Result;
use diagnosis::{Cause, Refusal, Size};
use indicatif::{ProgressBar, ProgressStyle};
use jobs::{Goal, GpuId, Job, SweepProgress};
use serde::Serialize;
use std::fmt;

const STEP: u64 = 2 << 20;

#[derive(Serialize)]
pub struct Limit {
    memory: &'static str,
    goal: Goal,
    bytes: u64,
    /// A cause as traces name it, if registration set the limit.
    cause: Option<&'static str>,
    detail: String,
    #[serde(skip)]
    is_cut_short: bool,
}

pub fn run(options: &Options, gpu: GpuId, nic: &str) -> Result<Vec<Limit>> {
    let sweeps =
        [Some(gpu), None].map(|gpu| [Goal::LargestRegion, Goal::Total].map(|goal| (gpu, goal)));
    sweeps.as_flattened().iter().map(|&(gpu, goal)| find(options, gpu, nic, goal)).collect()
}

fn find(options: &Options, gpu: Option<GpuId>, nic: &str, goal: Goal) -> Result<Limit> {
    let (cap, memory) = (options.cap, if gpu.is_some() { "GPU" } else { "host" });
    let bar = ProgressBar::new(cap as u64)
        .with_style(ProgressStyle::with_template("{msg} {wide_bar} {binary_bytes}")?);
    bar.set_message(title(goal, memory));
    let limit = options.selection.limit_for(cap);
    let child = Child::for_job(&Job::Sweep { goal, gpu, nic: nic.into(), cap })?
        .under_permissive_shim("auto")?;
    let ended = child.run(limit, |reach: &SweepProgress| bar.set_position(reach.bytes))?;
    bar.finish_and_clear();

    let (mishap, reach) = (ended.mishap(), ended.answer.unwrap_or_default());
    let is_at_cap = reach.bytes + STEP > cap as u64;
    let cause = ended.last_cause.filter(|_| !is_at_cap && !reach.out_of_memory);
    let detail = match (&mishap, cause) {
        (Some(mishap), _) => mishap.clone(),
        (None, Some(cause)) => Refusal::from(cause).to_string(),
        (None, None) if is_at_cap => "reached the cap".into(),
        (None, None) => "no more memory could be allocated".into(),
    };
    Ok(Limit {
        memory,
        goal,
        bytes: reach.bytes,
        cause: cause.map(Cause::code),
        detail,
        is_cut_short: mishap.is_some(),
    })
}

fn title(goal: Goal, memory: &str) -> String {
    match goal {
        Goal::LargestRegion => format!("largest {memory} region"),
        Goal::Total => format!("total of {memory} regions"),
    }
}

impl Limit {
    pub fn is_no_finding(&self) -> bool {
        self.cause.is_none() && !self.is_cut_short
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "  {}\t{}\t{}", title(self.goal, self.memory), Size(self.bytes), self.detail)
    }
}
