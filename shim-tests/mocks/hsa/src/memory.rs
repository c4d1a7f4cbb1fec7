//! Every way to come by memory, but for VMM.

use crate::agents::{FINE_GRAINED, KERNARG, Pool};
use crate::{INVALID_ALLOCATION, INVALID_ARGUMENT, OUT_OF_RESOURCES, Other, amdgpu, open, profile};
use mock_support::vram::{BLOCK, Packing};
use mock_support::{entry_points, page_size};

const POOL_UNCACHED: u32 = 8;

pub fn host_pages(length: usize) -> usize {
    let (access, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping disturbs nothing.
    unsafe { libc::mmap(std::ptr::null_mut(), length, access, flags, -1, 0) as usize }
}

pub fn record(address: usize, length: usize, kind: Other) -> Result<usize, u32> {
    open()?.others.insert(address, (length, kind));
    Ok(address)
}

pub fn reserve(length: usize, kind: Other) -> Result<usize, u32> {
    let address = open()?.vram.reserve(length).ok_or(OUT_OF_RESOURCES)?;
    record(address, length, kind)
}

fn allocate_vram(gpu: usize, length: usize, pool: Pool, options: u32) -> Result<usize, u32> {
    let is_uncached = options & POOL_UNCACHED != 0 && profile::has_uncached_flag();
    // Anything else is a fragment of a shared block.
    let block = if is_uncached { page_size() } else { BLOCK };
    let packing = Packing { granule: page_size(), block, chunked: false, pool: pool.flags() };
    let mut runtime = open()?;
    let address = runtime.vram.allocate(gpu, length, packing).ok_or(OUT_OF_RESOURCES)?;
    runtime
        .global_flags
        .insert(address, if is_uncached { KERNARG | FINE_GRAINED } else { pool.flags() });
    mock_support::publish_usage(gpu, runtime.vram.used(gpu), 0);
    Ok(address)
}

entry_points! {
    fn hsa_amd_memory_pool_allocate(pool: Pool, length: usize, options: u32, address: &mut usize) {
        *address = match pool.gpu()? {
            None => {
                let kind = Other::HostPool { flags: pool.flags(), requested: length };
                record(host_pages(length), length.next_multiple_of(mock_support::page_size()), kind)?
            }
            Some(gpu) => allocate_vram(gpu, length, pool, options)?,
        };
        Ok(())
    }

    fn hsa_amd_memory_pool_free(address: usize) {
        let mut runtime = open()?;
        if runtime.others.remove(&address).is_none() {
            let block = runtime.vram.free(address).ok_or(INVALID_ALLOCATION)?.block;
            runtime.global_flags.remove(&address);
            if runtime.vram.mapping(block).is_none() {
                runtime.dmabufs.remove(&block);
            }
        }
        Ok(())
    }

    fn hsa_amd_agents_allow_access(_count: u32, _agents: usize, _flags: usize, _address: usize) { Ok(()) }

    fn hsa_memory_copy(to: usize, from: usize, length: usize) {
        let runtime = open()?;
        amdgpu::before_the_gpu_runs(&runtime.vram);
        runtime.vram.copy(to, from, length).ok_or(INVALID_ARGUMENT)
    }

    // The mock does all its work at once, so there is never anything to wait for.
    fn hsa_amd_memory_async_copy(to: usize, _to_agent: u64, from: usize, _from_agent: u64, length: usize) {
        open()?.vram.copy(to, from, length).ok_or(INVALID_ARGUMENT)
    }

    fn hsa_signal_create() { Ok(()) }
    fn hsa_signal_wait_scacquire() { Ok(()) }

    fn hsa_amd_memory_lock(host: usize, length: usize, _agents: usize, _count: i32, address: &mut usize) {
        *address = host;
        if !profile::has_svm() {
            // The GPU sees the pages at an address of its own.
            *address = open()?.vram.reserve(length).ok_or(OUT_OF_RESOURCES)?;
            record(host, length, Other::Locked { on_gpu: *address })?;
        }
        Ok(())
    }

    fn hsa_amd_ipc_memory_create(_address: usize, _length: usize, _handle: usize) { Ok(()) }

    fn hsa_amd_ipc_memory_attach(_handle: usize, length: usize, _count: u32, _agents: usize, address: &mut usize) {
        *address = reserve(length, Other::Ipc)?;
        Ok(())
    }

    fn hsa_amd_interop_map_buffer(_count: u32, _agents: usize, _fd: i32, _flags: u32, length: &mut usize, address: &mut usize) {
        (*length, *address) = (BLOCK, reserve(BLOCK, Other::Graphics)?);
        Ok(())
    }
}
