//! Every way to come by memory.

use crate::agents::gpu_of;
use crate::{Handle, INVALID_ALLOCATION, INVALID_ARGUMENT, OUT_OF_RESOURCES, Other, amdgpu, open};
use mock_support::vram::{BLOCK, Packing};
use mock_support::{entry_points, page_size, require};

const RESERVE_NO_REGISTER: u64 = 1;
const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;

fn host_pages(length: usize) -> usize {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping disturbs nothing.
    unsafe { libc::mmap(std::ptr::null_mut(), length, READ_WRITE, flags, -1, 0) as usize }
}

fn record(address: usize, length: usize, kind: Other) -> Result<usize, u32> {
    open()?.others.insert(address, (length, kind));
    Ok(address)
}

fn reserve(length: usize, kind: Other) -> Result<usize, u32> {
    let address = open()?.vram.reserve(length).ok_or(OUT_OF_RESOURCES)?;
    record(address, length, kind)
}

fn new_handle(handle: Handle) -> Result<u64, u32> {
    let mut runtime = open()?;
    runtime.handles.push(handle);
    Ok(runtime.handles.len() as u64)
}

entry_points! {
    fn hsa_amd_memory_pool_allocate(pool: u64, length: usize, _flags: u32, address: &mut usize) {
        *address = match gpu_of(pool)? {
            None => record(host_pages(length), length, Other::HostPool)?,
            Some(gpu) => {
                let fragments = Packing { granule: page_size(), block: BLOCK, chunked: false };
                let mut runtime = open()?;
                let address = runtime.vram.allocate(gpu, length, fragments).ok_or(OUT_OF_RESOURCES)?;
                amdgpu::publish_usage(gpu, runtime.vram.used(gpu), 0);
                address
            }
        };
        Ok(())
    }

    fn hsa_amd_memory_pool_free(address: usize) {
        let mut runtime = open()?;
        if runtime.others.remove(&address).is_none() {
            let block = runtime.vram.free(address).ok_or(INVALID_ALLOCATION)?.block;
            if runtime.vram.mapping(block).is_none() {
                runtime.dmabufs.remove(&block);
            }
        }
        Ok(())
    }

    fn hsa_memory_copy(to: usize, from: usize, length: usize) {
        open()?.vram.copy(to, from, length).ok_or(INVALID_ARGUMENT)
    }

    fn hsa_amd_memory_lock(host: usize, length: usize, _agents: usize, _count: i32, address: &mut usize) {
        *address = record(host, length, Other::Locked)?;
        Ok(())
    }

    fn hsa_amd_ipc_memory_attach(_handle: usize, length: usize, _count: u32, _agents: usize, address: &mut usize) {
        *address = reserve(length, Other::Ipc)?;
        Ok(())
    }

    fn hsa_amd_interop_map_buffer(_count: u32, _agents: usize, _fd: i32, _flags: u32, length: &mut usize, address: &mut usize) {
        (*length, *address) = (BLOCK, reserve(BLOCK, Other::Graphics)?);
        Ok(())
    }

    fn hsa_amd_vmem_address_reserve(address: &mut usize, length: usize, _wanted: u64, flags: u64) {
        *address = match flags & RESERVE_NO_REGISTER {
            0 => reserve(length, Other::Reserved { registered: true })?,
            // How HIP makes managed memory in 2026.
            _ => record(host_pages(length), length, Other::Reserved { registered: false })?,
        };
        Ok(())
    }

    fn hsa_amd_vmem_handle_create(pool: u64, length: usize, _kind: u32, _flags: u64, handle: &mut u64) {
        let memory = match gpu_of(pool)? {
            Some(gpu) => Handle::Vram(open()?.vram.create(gpu, length)),
            None => Handle::Host,
        };
        *handle = new_handle(memory)?;
        Ok(())
    }

    fn hsa_amd_vmem_import_shareable_handle(_fd: i32, handle: &mut u64) {
        *handle = new_handle(Handle::Imported)?;
        Ok(())
    }

    fn hsa_amd_vmem_map(address: usize, length: usize, _offset: usize, handle: u64, _flags: u64) {
        let mut runtime = open()?;
        let handle = *runtime.handles.get((handle as usize).wrapping_sub(1)).ok_or(INVALID_ARGUMENT)?;
        match handle {
            Handle::Vram(mapping) => runtime.vram.map(address, mapping),
            // SAFETY: the caller has reserved these pages, and nothing is stored in them.
            Handle::Host => require(unsafe { libc::mprotect(address as _, length, READ_WRITE) } == 0, INVALID_ARGUMENT)?,
            Handle::Imported => {}
        }
        runtime.mapped_handles.insert(address, (length, handle));
        Ok(())
    }
}
