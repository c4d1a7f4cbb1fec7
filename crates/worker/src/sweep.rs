//! Finds how much will register. It runs under the shim, whose trace says what set the limit.

use crate::answer;
use anyhow::Result;
use endpoint::{Binding, Nic, Region};
use gpu_memory::{Buffer, Host, Memory};
use jobs::{Goal, GpuId, SweepProgress};

const STEP: usize = 2 << 20;
const LARGEST_PIECE: usize = 256 << 20;

pub fn run(goal: Goal, gpu: Option<GpuId>, nic: &str, cap: usize) -> Result<()> {
    let nic = Nic::open(nic)?;
    let gpu = gpu.map(|id| id.vendor.open(id.index)).transpose()?;
    let memory = gpu.as_deref().map_or(&Host as &dyn Memory, |gpu| gpu);
    // Registration makes host pages resident, and the kernel's answer to too many is to kill.
    let most_at_once = if gpu.is_some() { usize::MAX } else { free_host_memory() / 2 };
    let allocate =
        |length| (length <= most_at_once).then(|| Buffer::new(memory, length).ok()).flatten();
    let register = |buffer: &Buffer| {
        Region::plain(&nic, Binding::Linked, buffer.address(), buffer.length(), nic.rights()).ok()
    };
    let mut progress = SweepProgress::default();
    match goal {
        Goal::LargestRegion => {
            let mut fits = 0;
            let mut too_many = cap / STEP + 1;
            let mut steps = 1;
            while too_many - fits > 1 {
                match allocate(steps * STEP).map(|buffer| register(&buffer).is_some()) {
                    Some(true) => fits = steps,
                    failed => (too_many, progress.out_of_memory) = (steps, failed.is_none()),
                }
                progress.bytes = (fits * STEP) as u64;
                answer(&progress);
                // Doubles until something fails, and then bisects.
                steps = if too_many > cap / STEP {
                    (2 * fits).min(cap / STEP)
                } else {
                    fits.midpoint(too_many)
                };
            }
        }
        Goal::Total => {
            let mut held = Vec::new();
            let mut piece = LARGEST_PIECE;
            while piece >= STEP {
                let is_wanted = progress.bytes as usize + piece <= cap;
                let is_affordable = progress.bytes as usize + piece <= most_at_once;
                let buffer = (is_wanted && is_affordable).then(|| allocate(piece)).flatten();
                progress.out_of_memory = is_wanted && buffer.is_none();
                match buffer.and_then(|buffer| Some((register(&buffer)?, buffer))) {
                    Some(registered) => {
                        held.push(registered);
                        progress.bytes += piece as u64;
                    }
                    None => piece /= 2,
                }
                answer(&progress);
            }
        }
    }
    Ok(())
}

fn free_host_memory() -> usize {
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let available = meminfo.lines().find_map(|line| {
        line.strip_prefix("MemAvailable:")?.trim().strip_suffix(" kB")?.parse().ok()
    });
    available.unwrap_or(0usize) * 1024
}
