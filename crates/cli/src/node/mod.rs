//! The inventory: what this node has. All reading happens here, so that planning and judging are pure.
//! Drivers are touched only in child processes, which may crash or hang.

mod gpu_probe;
mod gpus;
mod host;
pub mod inspection;
mod nics;

pub use crate::clients::{ClientSetting, Flag};
pub use crate::record::place::{Lanes, PcieLink, Place};
pub use gpus::{BusGpu, Gpu};
pub use host::{Host, MissingNodes, RocmHost};
pub use nics::{Access, Libibverbs, Nic};

use gpu_memory::Vendor;
use std::thread;

pub struct Inventory {
    pub host: Host,
    pub verbs: Result<Libibverbs, String>,
    /// Every NIC that the kernel or libibverbs has, in the order of the PCI bus.
    pub nics: Vec<Nic>,
    /// Why libibverbs could not be asked for its NICs.
    pub nic_listing_error: Option<String>,
    /// The GPUs that a runtime lists.
    pub gpus: Vec<Gpu>,
    /// The GPUs that are on the PCI bus, and that no runtime lists.
    pub unlisted_gpus: Vec<BusGpu>,
    /// The runtimes that are installed, but give no GPU.
    pub runtime_errors: Vec<(Vendor, String)>,
}

impl Inventory {
    pub fn read(fabric: fabric::Settings) -> Self {
        let verbs = nics::libibverbs();
        let ((gpus, runtime_errors), listing) = thread::scope(|scope| {
            let gpus = scope.spawn(gpus::listed);
            let listing = if verbs.is_ok() { nics::all(fabric.port) } else { Ok(Vec::new()) };
            (gpus.join().expect("it does not panic"), listing)
        });
        let nic_listing_error = listing.as_ref().err().map(|error| format!("{error:#}"));
        let nics = listing.unwrap_or_default();
        Self {
            host: Host::read(&gpus, &nics, fabric),
            unlisted_gpus: gpus::unlisted(&gpus),
            verbs,
            nics,
            nic_listing_error,
            gpus,
            runtime_errors,
        }
    }

    pub fn has_gpu_of(&self, vendor: Vendor) -> bool {
        self.gpus.iter().any(|gpu| gpu.probe.id.vendor == vendor)
    }

    /// The place of each physical AMD or NVIDIA GPU, whether or not this process may use it.
    pub fn gpu_places(&self) -> Vec<&Place> {
        let mut listed: Vec<&Gpu> = self.gpus.iter().collect();
        listed.dedup_by_key(|gpu| gpu.device());
        let unlisted = self.unlisted_gpus.iter().filter(|gpu| gpu.vendor.is_some());
        listed.into_iter().map(|gpu| &gpu.place).chain(unlisted.map(|gpu| &gpu.place)).collect()
    }
}
