//! Checks that an AMD buffer stays in VRAM when a NIC maps it. No errno shows a move.

use super::Nic;
use crate::gpu::{self, DeviceMemory};
use crate::per_process::PerProcess;
use diagnosis::amdgpu::{self, Amdgpu, Forecast};
use diagnosis::pci::PciPath;
use diagnosis::settings::Settings;
use diagnosis::{Cause, Refusal, Warning, p2pdma};
use once_cell::race::OnceBox;
use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// ROCm's kernel buffers are at least this large, and amdgpu moves a buffer whole.
const SMALLEST_BUFFER: u64 = 2 << 20;

/// Refuses if the buffer is known to move, and warns if that is unknown.
pub fn check(
    memory: &dyn DeviceMemory,
    nic: &dyn Nic,
    settings: &Settings,
) -> Result<Option<Warning>, Refusal> {
    static AMDGPU: OnceBox<Amdgpu> = OnceBox::new();
    if !memory.properties().is_amdgpus || settings.allow_migration {
        return Ok(None);
    }
    let read = || Amdgpu::read().map_err(|_| Cause::NoFileDescriptors.into());
    let amdgpu =
        AMDGPU.get_or_try_init(|| gpu::with_permit(read).map(|read| Box::new(read.value)))?;
    match amdgpu.forecast(|| nic.pins()) {
        Forecast::Stays => Ok(None),
        _ if gpu::with_permit(|| Ok(is_in_system_ram(&possible_gpus(memory))))?.value => Ok(None),
        Forecast::Moves(cause) => Err(cause.into()),
        Forecast::Unknown(warning) => Ok(Some(warning)),
    }
}

fn possible_gpus(memory: &dyn DeviceMemory) -> Vec<PciPath> {
    amdgpu::possible_gpus(memory.pci_address().as_deref())
}

fn is_in_system_ram(gpus: &[PciPath]) -> bool {
    !gpus.is_empty() && gpus.iter().all(amdgpu::keeps_buffers_in_system_ram)
}

/// The names of a GPU and a NIC.
type Pair = (String, String);

static WATCHED_PAIRS: PerProcess<Mutex<BTreeSet<Pair>>> = PerProcess::new();

fn watched_pairs() -> MutexGuard<'static, BTreeSet<Pair>> {
    WATCHED_PAIRS.get().lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn forget_parent() {
    WATCHED_PAIRS.forget();
}

/// A look at sysfs around the first rewrite for each GPU and NIC. Any one NIC can move a buffer.
pub struct FirstRewrite {
    pair: Pair,
    gpus: Vec<PciPath>,
    path_may_be_forbidden: bool,
    system_ram_before: Option<u64>,
}

impl FirstRewrite {
    pub fn begin(memory: &dyn DeviceMemory, nic: &dyn Nic, settings: &Settings) -> Option<Self> {
        let pair = memory.properties().is_amdgpus.then(|| (memory.gpu(), nic.name()))?;
        if watched_pairs().contains(&pair) {
            return None;
        }
        let look = || {
            let (gpus, nic) = (possible_gpus(memory), PciPath::of_nic(&pair.1));
            let path_may_be_forbidden = !settings.allow_migration
                && !is_in_system_ram(&gpus)
                && gpus.iter().any(|gpu| p2pdma::may_be_forbidden(gpu, &nic));
            let system_ram_before = system_ram_in_use(&gpus);
            Ok(Self { pair: pair.clone(), gpus, path_may_be_forbidden, system_ram_before })
        };
        Some(gpu::with_permit(look).ok()?.value)
    }

    /// Gives the warning, if any, for this pair. Other jobs move amdgpu's counters too, so they are
    /// never a reason to refuse.
    pub fn end(self, length: usize) -> Option<Warning> {
        watched_pairs().insert(self.pair);
        let after = gpu::with_permit(|| Ok(system_ram_in_use(&self.gpus))).ok()?.value;
        let growth =
            after.zip(self.system_ram_before).map(|(after, before)| after.saturating_sub(before));
        if growth >= Some(SMALLEST_BUFFER.max(length as u64) / 2) {
            return Some(Warning::SeemsToHaveMoved);
        }
        self.path_may_be_forbidden.then_some(Warning::PathMayBeForbidden)
    }
}

fn system_ram_in_use(gpus: &[PciPath]) -> Option<u64> {
    gpus.iter().map(amdgpu::system_ram_in_use).sum()
}
