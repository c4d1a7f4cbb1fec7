//! Runs `loopback`'s cases on one pair, and its sweeps for how much will register.

use super::LinkOptions;
use super::measured::conclude;
use crate::child::Child;
use crate::plan::Pair;
use crate::plan::loopback::{Expected, cases_for, runs_under_the_shim};
use anyhow::Result;
use diagnosis::Cause;
use jobs::{Case, Ending, Goal, Job, Measurement, SweepProgress};

const SWEEP_STEP: u64 = 2 << 20;

pub struct Row {
    pub case: Case,
    pub title: &'static str,
    pub expected: Expected,
    pub measurement: Measurement,
}

pub fn run_cases(pair: Pair, options: &LinkOptions, size: usize) -> Result<Vec<Row>> {
    let gpu = pair.gpu.probe.id;
    let run = |(case, title, expected)| {
        let mut child =
            Child::for_job(&Job::Case { case, gpu, link: options.link(pair.nic), size })?;
        if runs_under_the_shim(case) {
            // In `auto`, a peer-memory driver would hide whether the rewrite works.
            child = child.under_permissive_shim("always")?;
        }
        let ended = child.run(options.limits.for_long_steps(), |_| ())?;
        Ok(Row { case, title, expected, measurement: conclude(ended, &pair.nic.name) })
    };
    cases_for(gpu.vendor).into_iter().map(run).collect()
}

#[derive(Clone, Copy)]
pub struct Sweep {
    pub on_gpu: bool,
    pub goal: Goal,
}

pub enum SweepEnd {
    ReachedTheCap,
    OutOfMemory,
    Refused(Cause),
    CutShort(Ending),
}

pub struct Swept {
    pub sweep: Sweep,
    pub bytes: u64,
    pub end: SweepEnd,
}

impl Sweep {
    pub const ALL: [Self; 4] = [
        Self { on_gpu: true, goal: Goal::LargestRegion },
        Self { on_gpu: true, goal: Goal::Total },
        Self { on_gpu: false, goal: Goal::LargestRegion },
        Self { on_gpu: false, goal: Goal::Total },
    ];

    pub fn run(
        self,
        pair: Pair,
        options: &LinkOptions,
        cap: usize,
        on_progress: impl Fn(u64),
    ) -> Result<Swept> {
        let gpu = self.on_gpu.then_some(pair.gpu.probe.id);
        let job = Job::Sweep { goal: self.goal, gpu, nic: pair.nic.name.clone(), cap };
        let child = Child::for_job(&job)?.under_permissive_shim("auto")?;
        let limits = options.limits.for_long_steps().for_pinning(cap);
        let ended = child.run(limits, |progress: &SweepProgress| on_progress(progress.bytes))?;
        let SweepProgress { bytes, out_of_memory } = ended.answer.unwrap_or_default();
        let end = match (ended.ending.clone(), ended.cause_on(&pair.nic.name)) {
            (Some(ending), _) => SweepEnd::CutShort(ending),
            _ if bytes + SWEEP_STEP > cap as u64 => SweepEnd::ReachedTheCap,
            (None, Some(cause)) if !out_of_memory => SweepEnd::Refused(cause),
            _ => SweepEnd::OutOfMemory,
        };
        Ok(Swept { sweep: self, bytes, end })
    }
}
