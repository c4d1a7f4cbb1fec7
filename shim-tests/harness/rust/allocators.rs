//! CUDA's other allocators.

use crate::Memory;
use anyhow::Result;
use gpu_memory::cuda::Cuda;
use gpu_memory::cuda_call;
use std::ptr::null_mut;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// `cuMemAllocAsync`
    Pool,
    /// One reservation, mapped from handles of this size.
    Vmm(usize),
    Pinned,
    Managed,
}

pub struct Allocator<'a>(pub &'a Cuda, pub Kind);

/// Maps `mapped` bytes at the start of a new reservation.
pub fn map_vmm(gpu: &Cuda, reserved: usize, mapped: usize, handle_size: usize) -> Result<usize> {
    let mut address = 0;
    // SAFETY: `address` is a valid place for a pointer.
    unsafe { cuda_call!(cuMemAddressReserve(&mut address, reserved, 0, 0, 0)) }?;
    for start in (address..address + mapped as u64).step_by(handle_size) {
        gpu.map_new_handle(start, handle_size)?;
    }
    Ok(address as usize)
}

/// Puts new memory in the place of one handle's, as waking from sleep mode does.
pub fn remap_vmm(gpu: &Cuda, start: usize, handle_size: usize) -> Result<()> {
    unmap_vmm(start, handle_size)?;
    gpu.map_new_handle(start as u64, handle_size)
}

pub fn unmap_vmm(start: usize, length: usize) -> Result<()> {
    // SAFETY: the driver checks the range, and only the GPU could reach it.
    unsafe { cuda_call!(cuMemUnmap(start as u64, length)) }
}

pub fn set_vmm_access(gpu: &Cuda, start: usize, length: usize, may_write: bool) -> Result<()> {
    use cudarc::driver::sys::{CUmemAccess_flags::*, CUmemAccessDesc};
    let flags =
        if may_write { CU_MEM_ACCESS_FLAGS_PROT_READWRITE } else { CU_MEM_ACCESS_FLAGS_PROT_READ };
    let access = CUmemAccessDesc { location: gpu.location(), flags };
    // SAFETY: the driver checks the range, and there is one descriptor.
    unsafe { cuda_call!(cuMemSetAccess(start as u64, length, &access, 1)) }
}

impl Memory for Allocator<'_> {
    fn allocate(&self, length: usize) -> Result<usize> {
        let Self(gpu, kind) = self;
        let mut address = 0;
        // SAFETY: `address` is a valid place for a pointer.
        gpu.in_context(|| unsafe {
            match *kind {
                Kind::Pool => cuda_call!(cuMemAllocAsync(&mut address, length, null_mut()))
                    .and(cuda_call!(cuCtxSynchronize())),
                Kind::Pinned => cuda_call!(cuMemHostAlloc((&raw mut address).cast(), length, 0)),
                Kind::Managed => cuda_call!(cuMemAllocManaged(&mut address, length, 1)),
                Kind::Vmm(handle) => {
                    let length = length.next_multiple_of(handle);
                    map_vmm(gpu, length, length, handle).map(|start| address = start as u64)
                }
            }
        })?;
        Ok(address as usize)
    }

    unsafe fn free(&self, address: usize, length: usize) {
        let Self(gpu, kind) = self;
        let address = address as u64;
        // SAFETY: the caller vouches for the allocation.
        let freed = gpu.in_context(|| unsafe {
            match *kind {
                Kind::Pool => cuda_call!(cuMemFreeAsync(address, null_mut())),
                Kind::Pinned => cuda_call!(cuMemFreeHost(address as _)),
                Kind::Managed => cuda_call!(cuMemFree_v2(address)),
                Kind::Vmm(handle) => {
                    let length = length.next_multiple_of(handle);
                    cuda_call!(cuMemUnmap(address, length))
                        .and(cuda_call!(cuMemAddressFree(address, length)))
                }
            }
        });
        freed.unwrap();
    }

    unsafe fn write(&self, address: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { self.0.write(address, bytes) }
    }

    unsafe fn read(&self, address: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { self.0.read(address, bytes) }
    }
}

pub fn current_context() -> usize {
    let mut context = null_mut();
    // SAFETY: `context` is a valid place for the answer.
    unsafe { cuda_call!(cuCtxGetCurrent(&mut context)) }.unwrap();
    context as usize
}
