//! Keeps watch that an AMD buffer stays in VRAM, which no errno shows.

use super::Nic;
use crate::gpu::{self, DeviceMemory};
use diagnosis::amdgpu::{self, Amdgpu, Forecast};
use diagnosis::pci::Place;
use diagnosis::settings::Settings;
use diagnosis::{Cause, Refusal, Warning};
use once_cell::race::OnceBox;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// ROCm's kernel buffers are at least this large, and one moves whole.
const SMALLEST_BUFFER: u64 = 2 << 20;

/// Refuses if the buffer is known to move, and warns if that is unknown.
pub fn check(
    memory: &dyn DeviceMemory,
    nic: &dyn Nic,
    settings: &Settings,
) -> Result<Option<Warning>, Refusal> {
    static AMDGPU: OnceBox<Amdgpu> = OnceBox::new();
    if !memory.traits().is_amdgpus || settings.allow_migration {
        return Ok(None);
    }
    let read = || Amdgpu::read().map_err(|_| Cause::NoFileDescriptors.into());
    let amdgpu = AMDGPU.get_or_try_init(|| gpu::spend(read).map(|read| Box::new(read.value)))?;
    match amdgpu.forecast(|| nic.pins()) {
        Forecast::Stays => Ok(None),
        Forecast::Moves(cause) => Err(cause.into()),
        Forecast::Unknown(warning) => Ok(Some(warning)),
    }
}

static HAS_WATCHED: AtomicBool = AtomicBool::new(false);

/// amdgpu's counter from before the process's first rewrite.
pub struct Watch {
    gpu: Place,
    before: u64,
}

impl Watch {
    pub fn begin(memory: &dyn DeviceMemory) -> Option<Self> {
        if !memory.traits().is_amdgpus || HAS_WATCHED.load(Relaxed) {
            return None;
        }
        let gpu = Place::of_gpu(memory.pci_address().as_deref());
        Some(Self { before: system_ram_in_use(&gpu)?, gpu })
    }

    /// Other jobs move the counter too, so this is never a reason to refuse.
    pub fn end(watch: Option<Self>, memory: &dyn DeviceMemory, length: usize) -> Option<Warning> {
        if memory.traits().is_amdgpus {
            HAS_WATCHED.store(true, Relaxed);
        }
        let Self { gpu, before } = watch?;
        let growth = system_ram_in_use(&gpu)?.saturating_sub(before);
        (growth >= SMALLEST_BUFFER.max(length as u64) / 2).then_some(Warning::SeemsToHaveMoved)
    }
}

fn system_ram_in_use(gpu: &Place) -> Option<u64> {
    gpu::spend(|| Ok(amdgpu::system_ram_in_use(gpu))).ok()?.value
}
