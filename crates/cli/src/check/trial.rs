//! One thing that clients do, tried in a process of its own under the shim.

use super::remedy::Variables;
use super::verdict::Finding;
use crate::attempt::{Placement, conclude};
use crate::child::Child;
use crate::commands::options::Selection;
use crate::pairs::Pair;
use anyhow::Result;
use diagnosis::Size;
use jobs::{Case, Job, Measurement};
use std::sync::RwLock;

const TRANSFER: usize = 64 << 10;
/// The least for which NICs share an export. It also stands well clear of the counters' noise.
const SHARED_BUFFER: usize = 64 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trial {
    Ordinary,
    Vmm,
    Atomics,
    EveryNic,
    Large(usize),
}

impl Trial {
    /// Its name in JSON, and in words.
    pub fn names(self) -> (&'static str, String) {
        match self {
            Self::Ordinary => ("ordinary", "ordinary memory".into()),
            Self::Vmm => ("vmm", "VMM memory (expandable segments, sleep mode)".into()),
            Self::Atomics => ("atomics", "the atomic right (MORI, UCX)".into()),
            Self::EveryNic => ("every_nic", "one buffer on every NIC (Mooncake)".into()),
            Self::Large(size) => ("large", format!("a region of {}", Size(size as u64))),
        }
    }

    pub fn is_for_some_clients(self) -> bool {
        matches!(self, Self::Vmm | Self::Atomics)
    }
}

pub struct Bench<'a> {
    pub selection: &'a Selection,
    pub nics: &'a [String],
    /// Trials share it, but for one that needs the memory counters to itself.
    pub counters: RwLock<()>,
}

impl Bench<'_> {
    pub fn run(&self, trial: Trial, pair: &Pair, variables: &Variables) -> Result<Finding> {
        let first = {
            let _shared = self.counters.read();
            self.attempt(trial, pair, variables)?
        };
        let mut placement = Placement::of(&[&first]);
        // A process that starts on one GPU takes memory on the others too.
        if placement.fault().is_some() {
            let _alone = self.counters.write();
            placement = Placement::of(&[&first, &self.attempt(trial, pair, variables)?]);
        }
        Ok(Finding { trial: trial.names().0, attempt: first, placement })
    }

    fn attempt(&self, trial: Trial, pair: &Pair, variables: &Variables) -> Result<Measurement> {
        let (gpu, link) = (pair.gpu.id, self.selection.link(&pair.nic));
        let case = |case| (Job::Case { case, gpu, link: link.clone(), size: TRANSFER }, TRANSFER);
        let (job, size) = match trial {
            Trial::Ordinary => case(Case::ShimLinked),
            Trial::Vmm => case(Case::ShimVmm),
            Trial::Atomics => case(Case::ShimAtomics),
            Trial::EveryNic => {
                let links = self.nics.iter().map(|nic| self.selection.link(nic)).collect();
                (Job::Cache { gpu, links, size: SHARED_BUFFER }, SHARED_BUFFER)
            }
            Trial::Large(size) => (Job::Cache { gpu, links: vec![link.clone()], size }, size),
        };
        let child = Child::for_job(&job)?.under_shim(variables.clone())?;
        child.run(self.selection.limit_for(size), |_| ()).map(conclude)
    }
}
