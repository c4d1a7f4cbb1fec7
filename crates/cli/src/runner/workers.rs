//! Turns a trial into a job for a worker under the shim, and keeps its limits.

use super::measured::conclude;
use super::remedy::ALLOW_MIGRATION;
use crate::child::Child;
use crate::limits::Limits;
use crate::plan::Pair;
use crate::record::{Client, Nic, Trial, TrialRecord, Variables};
use anyhow::Result;
use jobs::{Case, Job, Link, Measurement, Role};
use std::sync::RwLock;

const TRANSFER: usize = 64 << 10;
/// The least for which NICs share an export. It also stands well clear of the counters' noise.
const SHARED_BUFFER: usize = 64 << 20;

/// How a worker uses a NIC.
#[derive(Clone, Copy)]
pub struct LinkOptions {
    pub fabric: fabric::Settings,
    pub limits: Limits,
}

impl LinkOptions {
    pub fn link(&self, nic: &Nic) -> Link {
        let settings = nic.settings(&self.fabric);
        Link { nic: nic.name.clone(), settings, patience: self.limits.patience() }
    }

    pub(super) fn link_for(&self, task: &Task) -> Link {
        let mut link = self.link(task.pair.nic);
        // The usual figure is the best that the pair can do. A client's own ordering has its own trial.
        if task.trial == Trial::Bandwidth {
            link.settings.relaxed_ordering = None;
        }
        link.settings = task.settings.unwrap_or(link.settings);
        // Most experiments fail, and each waits this long.
        if task.trial == Trial::Experiment {
            link.patience /= 4;
        }
        link
    }
}

/// One trial to run.
#[derive(Clone)]
pub struct Task<'a> {
    pub trial: Trial,
    pub pair: Pair<'a>,
    /// The pair's NIC, and for `EveryNic` the others too.
    pub nics: Vec<&'a Nic>,
    pub variables: Variables,
    /// What replaces the NIC's usual settings, and the client that they are of.
    pub settings: Option<fabric::Settings>,
    pub client: Option<Client>,
}

impl<'a> Task<'a> {
    pub fn new(trial: Trial, pair: Pair<'a>, variables: &Variables) -> Self {
        Self {
            trial,
            pair,
            nics: vec![pair.nic],
            variables: variables.clone(),
            settings: None,
            client: None,
        }
    }

    pub fn record(&self, first: Measurement, repeat: Option<Measurement>) -> TrialRecord {
        let mut record = TrialRecord {
            trial: self.trial,
            gpu: self.pair.gpu.probe.id,
            nic: self.pair.nic.name.clone(),
            nics: self.nics.iter().map(|nic| nic.name.clone()).collect(),
            first,
            repeat,
            client: self.client,
            experiments: Vec::new(),
        };
        let at_work =
            record.measurement().failed_on.clone().filter(|nic| record.nics.contains(nic));
        record.nic = at_work.unwrap_or(record.nic);
        record
    }
}

pub struct Workers {
    pub options: LinkOptions,
    /// The variables that every worker gets, unless its task sets them.
    variables: Variables,
    /// This is called whenever a worker of a trial on this node alone makes progress.
    pub on_progress: Box<dyn Fn() + Send + Sync>,
    /// A trial that measures VRAM use takes this lock for writing, so that it runs alone.
    counters: RwLock<()>,
}

impl Workers {
    pub fn new(options: LinkOptions, variables: Variables) -> Self {
        Self { options, variables, on_progress: Box::new(|| ()), counters: RwLock::new(()) }
    }

    pub fn measure(&self, task: &Task) -> Result<TrialRecord> {
        // Migration is advised only if the buffer was never seen to move, so such a trial has no second try.
        if task.variables.contains_key(ALLOW_MIGRATION) {
            let _alone = self.counters.write();
            return Ok(task.record(self.run(task)?, None));
        }
        let record = {
            let _with_others = self.counters.read();
            task.record(self.run(task)?, None)
        };
        if !record.needs_repeating() {
            return Ok(record);
        }
        // A process that starts on one GPU takes memory on the others too.
        let _alone = self.counters.write();
        Ok(task.record(record.first, Some(self.run(task)?)))
    }

    pub(super) fn worker(&self, job: &Job, task: &Task) -> Result<Child> {
        let variables = self.variables.iter().chain(&task.variables);
        Child::for_job(job)?.under_shim(variables.map(|(name, value)| (&**name, &**value)))
    }

    fn run(&self, task: &Task) -> Result<Measurement> {
        let gpu = task.pair.gpu.probe.id;
        let link = self.options.link_for(task);
        let limits = self.options.limits;
        let links = task.nics.iter().map(|nic| self.options.link(nic)).collect();
        let case = |case| (Job::Case { case, gpu, link: link.clone(), size: TRANSFER }, limits);
        let cache = |size| (Job::Cache { gpu, links, size }, limits.for_pinning(size));
        let (job, limits) = match task.trial {
            Trial::Ordinary => case(Case::ShimLinked),
            Trial::Vmm => case(Case::ShimVmm),
            Trial::Atomics => case(Case::ShimAtomics),
            Trial::EveryNic => cache(SHARED_BUFFER),
            Trial::Large(size) => cache(size),
            Trial::Bandwidth => {
                (Job::Bandwidth { gpu, link, role: Role::Alone }, limits.for_long_steps())
            }
            Trial::Experiment => (Job::Experiment { link, role: Role::Alone }, limits),
            Trial::Exchange => unreachable!("an exchange is run in steps, by `Exchange`"),
        };
        (self.on_progress)();
        let ended = self.worker(&job, task)?.run(limits, |_| (self.on_progress)())?;
        Ok(conclude(ended, &task.pair.nic.name))
    }
}
