//! Checks that an AMD buffer stays in VRAM when a NIC maps it. No errno shows a move, and after one
//! the GPU may go on reading the old copy.
//!
//! The kernel's options and age give a forecast. amdgpu's counters, read around a rewrite, then show
//! what happened, until each GPU and NIC have been seen to leave a buffer in place.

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
/// Other jobs change the counters too, but hardly by this much during one registration.
const BEYOND_NOISE: u64 = 32 << 20;

/// The names of a GPU and a NIC.
type Pair = (String, String);

#[derive(Default)]
struct Seen {
    harmless_pairs: BTreeSet<Pair>,
    /// A buffer that has moved cannot be seen to move again, so on these GPUs no further pair passes.
    gpus_that_moved: BTreeSet<String>,
}

static SEEN: PerProcess<Mutex<Seen>> = PerProcess::new();

fn seen() -> MutexGuard<'static, Seen> {
    SEEN.get().lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn forget_parent() {
    SEEN.forget();
}

#[derive(Clone, Copy)]
struct Counters {
    system_ram: u64,
    vram: Option<u64>,
}

impl Counters {
    fn of(gpus: &[PciPath]) -> Option<Self> {
        gpus.first()?;
        Some(Self {
            system_ram: gpus.iter().map(amdgpu::system_ram_in_use).sum::<Option<u64>>()?,
            vram: gpus.iter().map(amdgpu::vram_in_use).sum(),
        })
    }
}

/// What the counters show of a buffer's move to system RAM.
#[derive(Debug, PartialEq, Eq)]
enum Movement {
    None,
    /// Another job could have changed the counters this much.
    Faint,
    Clear,
}

impl Movement {
    fn between(before: Counters, after: Counters, length: usize) -> Self {
        let half_the_buffer = SMALLEST_BUFFER.max(length as u64) / 2;
        let growth = after.system_ram.saturating_sub(before.system_ram);
        let freed_vram =
            before.vram.zip(after.vram).map(|(before, after)| before.saturating_sub(after));
        if growth < half_the_buffer {
            Self::None
        } else if growth < BEYOND_NOISE && freed_vram < Some(half_the_buffer) {
            Self::Faint
        } else {
            Self::Clear
        }
    }
}

/// What was known just before a rewrite.
pub struct Watch {
    pair: Pair,
    gpus: Vec<PciPath>,
    forecast: Forecast,
    path_may_be_forbidden: bool,
    before: Option<Counters>,
}

impl Watch {
    /// Refuses a buffer that is known to move, or is likely to where that cannot be measured. Gives
    /// `None` if there is nothing to watch for.
    pub fn begin(
        memory: &dyn DeviceMemory,
        nic: &dyn Nic,
        settings: &Settings,
    ) -> Result<Option<Self>, Refusal> {
        if !memory.properties().is_amdgpus || settings.allow_migration {
            return Ok(None);
        }
        let pair = (memory.gpu(), nic.name());
        // Whether a NIC pins also depends on the request, since mlx5 pins only DEVX memory.
        let forecast = forecast(nic)?;
        if !matches!(forecast, Forecast::Moves(_)) && seen().harmless_pairs.contains(&pair) {
            return Ok(None);
        }
        if seen().gpus_that_moved.contains(&pair.0) {
            return Err(Cause::BufferMoved.into());
        }
        let look = || Self::look(pair.clone(), memory, forecast);
        Ok(gpu::with_permit(look)?.value)
    }

    fn look(
        pair: Pair,
        memory: &dyn DeviceMemory,
        forecast: Forecast,
    ) -> Result<Option<Self>, Refusal> {
        let gpus = amdgpu::possible_gpus(memory.pci_address().as_deref());
        if !gpus.is_empty() && gpus.iter().all(amdgpu::keeps_buffers_in_system_ram) {
            seen().harmless_pairs.insert(pair);
            return Ok(None);
        }
        let nic = PciPath::of_nic(&pair.1);
        let path_may_be_forbidden = gpus.iter().any(|gpu| p2pdma::may_be_forbidden(gpu, &nic));
        let before = Counters::of(&gpus);
        let is_likely_to_move = path_may_be_forbidden || forecast == Forecast::Doubtful;
        match forecast {
            Forecast::Moves(cause) => Err(cause.into()),
            _ if is_likely_to_move && before.is_none() => Err(Cause::PlacementUnproven.into()),
            _ => Ok(Some(Self { pair, gpus, forecast, path_may_be_forbidden, before })),
        }
    }

    /// Judges the rewrite of `length` bytes, which has succeeded. If this refuses, it must be undone.
    pub fn end(self, length: usize) -> Result<Option<Warning>, Refusal> {
        let after = gpu::with_permit(|| Ok(Counters::of(&self.gpus)))?.value;
        let Some((before, after)) = self.before.zip(after) else {
            seen().harmless_pairs.insert(self.pair);
            return Ok((self.forecast != Forecast::Stays).then_some(Warning::PlacementUnknown));
        };
        let was_in_doubt = self.path_may_be_forbidden || self.forecast != Forecast::Stays;
        match Movement::between(before, after, length) {
            Movement::None => {
                seen().harmless_pairs.insert(self.pair);
                Ok(None)
            }
            Movement::Faint if !was_in_doubt => Ok(Some(Warning::SeemsToHaveMoved)),
            Movement::Faint | Movement::Clear => {
                seen().gpus_that_moved.insert(self.pair.0);
                Err(Cause::BufferMoved.into())
            }
        }
    }
}

fn forecast(nic: &dyn Nic) -> Result<Forecast, Refusal> {
    static AMDGPU: OnceBox<Amdgpu> = OnceBox::new();
    let read = || Amdgpu::read().map_err(|_| Cause::NoFileDescriptors.into());
    let amdgpu =
        AMDGPU.get_or_try_init(|| gpu::with_permit(read).map(|read| Box::new(read.value)))?;
    Ok(amdgpu.forecast(|| nic.pins()))
}

#[test]
fn a_move_shows_from_half_the_buffer_and_is_clear_if_it_is_large_or_frees_that_much_vram() {
    const MIB: u64 = 1 << 20;
    let cases = [
        (1, MIB - 1, Some(MIB), Movement::None),
        (1, MIB, Some(MIB - 1), Movement::Faint),
        (1, MIB, Some(MIB), Movement::Clear),
        (1, MIB, Some(2 * MIB), Movement::Clear),
        (8 * MIB, 4 * MIB - 1, None, Movement::None),
        (8 * MIB, 32 * MIB - 1, None, Movement::Faint),
        (8 * MIB, 32 * MIB, None, Movement::Clear),
    ];
    for (length, growth, freed, expected) in cases {
        let before = Counters { system_ram: 5, vram: freed };
        let after = Counters { system_ram: 5 + growth, vram: Some(0) };
        assert_eq!(Movement::between(before, after, length as usize), expected, "{growth} bytes");
    }
}

#[test]
fn a_forked_child_does_not_share_its_parents_lock() {
    let _held_across_the_fork = seen();
    assert!(crate::per_process::holds_in_a_forked_child(|| SEEN.get().try_lock().is_ok()));
}
