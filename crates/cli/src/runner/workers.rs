//! Turns a trial into a job for a worker under the shim, and keeps its deadline.

use super::measured::conclude;
use super::remedy::ALLOW_MIGRATION;
use super::{Placement, Variables};
use crate::child::Child;
use crate::node::Nic;
use crate::plan::{Pair, Trial};
use anyhow::Result;
use diagnosis::Cause;
use jobs::{Case, Job, Link, Measurement, Role};
use std::sync::RwLock;
use std::time::Duration;

const TRANSFER: usize = 64 << 10;
/// The least for which NICs share an export. It also stands well clear of the counters' noise.
const SHARED_BUFFER: usize = 64 << 20;

/// How a worker uses a NIC.
#[derive(Clone, Copy)]
pub struct LinkOptions {
    pub fabric: fabric::Settings,
    /// How long a worker may go without progress.
    pub limit: Duration,
}

impl LinkOptions {
    /// The limit for a job that registers this much at once.
    pub fn limit_for(&self, bytes: usize) -> Duration {
        const PINNED_EACH_SECOND: usize = 256 << 20;
        self.limit + Duration::from_secs((bytes / PINNED_EACH_SECOND) as u64)
    }

    pub fn link(&self, nic: &Nic) -> Link {
        // A transfer times out well inside the limit, so that a lost request is told from a hung process.
        let patience = self.limit / 4;
        Link { nic: nic.name.clone(), settings: self.fabric, patience }
    }
}

/// One trial to run.
pub struct Task<'a> {
    pub trial: Trial,
    pub pair: Pair<'a>,
    /// The pair's NIC, and for `EveryNic` the others too.
    pub nics: Vec<&'a Nic>,
    pub variables: Variables,
}

pub struct Workers {
    pub options: LinkOptions,
    /// The variables that every worker gets, unless its task sets them.
    pub variables: Variables,
    /// This is called whenever a worker of a trial on this node alone makes progress.
    pub on_progress: Box<dyn Fn() + Send + Sync>,
    /// A trial that measures VRAM use takes this lock for writing, so that it runs alone.
    counters: RwLock<()>,
}

impl Workers {
    pub fn new(options: LinkOptions, variables: Variables) -> Self {
        Self { options, variables, on_progress: Box::new(|| ()), counters: RwLock::new(()) }
    }

    pub fn measure(&self, task: &Task) -> Result<(Measurement, Placement)> {
        // Migration is advised only if the buffer was never seen to move, so such a trial has no second try.
        if task.variables.contains_key(ALLOW_MIGRATION) {
            let _alone = self.counters.write();
            let only = self.run(task)?;
            let placement = Placement::of(&[&only]);
            return Ok((only, placement));
        }
        let first = {
            let _with_others = self.counters.read();
            self.run(task)?
        };
        // The shim reads the same counters, which the other workers disturb.
        if first.cause.as_deref() == Some(Cause::BufferMoved.code()) {
            let _alone = self.counters.write();
            let again = self.run(task)?;
            let placement = Placement::of(&[&again]);
            return Ok((again, placement));
        }
        let mut placement = Placement::of(&[&first]);
        // A process that starts on one GPU takes memory on the others too.
        if placement.is_fault() {
            let _alone = self.counters.write();
            placement = Placement::of(&[&first, &self.run(task)?]);
        }
        Ok((first, placement))
    }

    fn run(&self, task: &Task) -> Result<Measurement> {
        let (gpu, link) = (task.pair.gpu.probe.id, self.options.link(task.pair.nic));
        let links = task.nics.iter().map(|nic| self.options.link(nic)).collect();
        let case = |case| (Job::Case { case, gpu, link: link.clone(), size: TRANSFER }, TRANSFER);
        let cache = |size| (Job::Cache { gpu, links, size }, size);
        let (job, size) = match task.trial {
            Trial::Ordinary => case(Case::ShimLinked),
            Trial::Vmm => case(Case::ShimVmm),
            Trial::Atomics => case(Case::ShimAtomics),
            Trial::EveryNic => cache(SHARED_BUFFER),
            Trial::Large(size) => cache(size),
            Trial::Bandwidth => (Job::Bandwidth { gpu, link, role: Role::Alone }, TRANSFER),
            Trial::TwoNodes => unreachable!("an exchange is run in steps, by `Exchange`"),
        };
        let variables = self.variables.clone().into_iter().chain(task.variables.clone());
        let child = Child::for_job(&job)?.under_shim(variables)?;
        (self.on_progress)();
        child.run(self.options.limit_for(size), |_| (self.on_progress)()).map(conclude)
    }
}
