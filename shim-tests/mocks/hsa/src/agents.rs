//! Agents and their memory pools.

use crate::{INVALID_AGENT, INVALID_ARGUMENT, open};
use mock_support::{Answer, entry_points, gpu_count, pci_function, pci_slot, require};

pub const CPU: u64 = 0x1000;
const FIRST_GPU: u64 = 0x2000;

pub const KERNARG: u32 = 1;
pub const FINE_GRAINED: u32 = 2;
pub const COARSE_GRAINED: u32 = 4;

pub fn of_gpu(gpu: usize) -> u64 {
    FIRST_GPU + gpu as u64
}

/// `None` is the CPU.
pub fn gpu_of(agent: u64) -> Result<Option<usize>, u32> {
    require(agent == CPU || (FIRST_GPU..FIRST_GPU + 64).contains(&agent), INVALID_AGENT)?;
    Ok(agent.checked_sub(FIRST_GPU).map(|gpu| gpu as usize))
}

/// The low half is the owner. The high half is 0 for its coarse-grained pool, else the flags.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Pool(u64);

impl Pool {
    pub fn gpu(self) -> Result<Option<usize>, u32> {
        gpu_of(u64::from(self.0 as u32))
    }

    pub fn flags(self) -> u32 {
        match (self.0 >> 32) as u32 {
            0 => COARSE_GRAINED,
            flags => flags,
        }
    }
}

fn bus_device_function(gpu: usize) -> u32 {
    (pci_slot(gpu) * 8 + pci_function(gpu)) as u32
}

type Visit = extern "C" fn(u64, usize) -> u32;

fn visit_all(mut handles: impl Iterator<Item = u64>, visit: Visit, data: usize) -> Result<(), u32> {
    drop(open()?);
    handles.try_for_each(|handle| {
        let status = visit(handle, data);
        require(status == 0, status)
    })
}

entry_points! {
    fn hsa_iterate_agents(visit: Visit, data: usize) {
        visit_all([CPU].into_iter().chain((0..gpu_count()).map(of_gpu)), visit, data)
    }

    fn hsa_amd_agent_iterate_memory_pools(agent: u64, visit: Visit, data: usize) {
        let flags: &[u32] = if agent == CPU { &[FINE_GRAINED, KERNARG | FINE_GRAINED, 0] } else { &[0, FINE_GRAINED] };
        visit_all(flags.iter().map(|&flags| u64::from(flags) << 32 | agent), visit, data)
    }

    fn hsa_agent_get_info(agent: u64, attribute: u32, answer: Answer) {
        drop(open()?);
        let gpu = gpu_of(agent)?;
        answer.set::<u32>(match attribute {
            17 => gpu.is_some().into(),                                // DEVICE
            16 | 0xA004 => gpu.map_or(0, |gpu| gpu as u32 + 1),        // NODE, DRIVER_NODE_ID
            0xA006 => gpu.map_or(0, bus_device_function),              // BDFID
            0xA00F => 0,                                               // DOMAIN
            _ => return Err(INVALID_ARGUMENT),
        });
        Ok(())
    }

    fn hsa_amd_memory_pool_get_info(pool: Pool, attribute: u32, answer: Answer) {
        match attribute {
            0 => answer.set(0u32),            // SEGMENT: global
            1 => answer.set(pool.flags()),    // GLOBAL_FLAGS
            5 => answer.set(true),            // RUNTIME_ALLOC_ALLOWED
            _ => return Err(INVALID_ARGUMENT),
        }
        Ok(())
    }
}
