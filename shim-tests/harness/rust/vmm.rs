//! A reservation of either vendor's VMM memory, which sleeps and wakes as a framework's does.

use crate::allocators::{map_vmm, unmap_vmm};
use crate::hsa::{self, Hsa};
use crate::{Gpu, Memory, Vendor};
use cudarc::driver::sys;
use gpu_memory::cuda::Cuda;
use gpu_memory::cuda_call;
use std::os::fd::OwnedFd;

enum Runtime {
    Rocm(Hsa),
    Cuda(Cuda),
}

pub struct Reservation {
    runtime: Runtime,
    pub start: usize,
}

impl Reservation {
    pub fn new(vendor: Vendor, length: usize) -> Self {
        match vendor {
            Vendor::Rocm => {
                let hsa = Hsa::start();
                let start = hsa.reserve(length, 0);
                Self { runtime: Runtime::Rocm(hsa), start }
            }
            Vendor::Cuda => {
                let gpu = Cuda::open(0).unwrap();
                let start = map_vmm(&gpu, length, 0, length).unwrap();
                Self { runtime: Runtime::Cuda(gpu), start }
            }
        }
    }

    pub fn create(&self, length: usize) -> u64 {
        match &self.runtime {
            Runtime::Rocm(hsa) => hsa.vram_handle(length),
            Runtime::Cuda(gpu) => {
                let unshared = sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE;
                gpu.create_handle(length, unshared).unwrap()
            }
        }
    }

    /// The memory goes now, or when it is unmapped.
    pub fn release(&self, handle: u64) {
        match &self.runtime {
            Runtime::Rocm(_) => {
                // SAFETY: the runtime checks the handle.
                assert_eq!(unsafe { crate::status_of!("hsa_amd_vmem_handle_release", handle) }, 0)
            }
            // SAFETY: the driver checks the handle.
            Runtime::Cuda(_) => unsafe { cuda_call!(cuMemRelease(handle)) }.unwrap(),
        }
    }

    /// If giving the first GPU access fails, the handle is unmapped again.
    pub fn map_handle(&self, offset: usize, length: usize, handle: u64) -> Result<(), String> {
        let address = self.start + offset;
        match &self.runtime {
            Runtime::Rocm(hsa) => hsa.map_without_access(address, length, handle),
            Runtime::Cuda(_) => {
                // SAFETY: the driver checks the range and the handle.
                unsafe { cuda_call!(cuMemMap(address as u64, length, 0, handle, 0)) }.unwrap()
            }
        }
        self.set_access(offset, length, 0, hsa::READ_AND_WRITE)
            .inspect_err(|_| self.unmap(offset, length))
    }

    /// Both vendors number the rights alike.
    pub fn set_access(
        &self,
        offset: usize,
        length: usize,
        gpu: usize,
        rights: u64,
    ) -> Result<(), String> {
        let address = self.start + offset;
        match &self.runtime {
            Runtime::Rocm(hsa) => hsa
                .set_access(address, length, gpu, rights)
                .map_err(|status| format!("hsa_amd_vmem_set_access returned {status}")),
            Runtime::Cuda(_) => {
                const ON_A_GPU: u32 = 1;
                let descriptor = [ON_A_GPU, gpu as u32, rights as u32];
                // SAFETY: the driver checks the range, and these three words are one descriptor.
                unsafe {
                    cuda_call!(cuMemSetAccess(
                        address as u64,
                        length,
                        descriptor.as_ptr().cast(),
                        1
                    ))
                }
                .map_err(|error| error.to_string())
            }
        }
    }

    /// Maps a new handle, which is never released. The emulator then keeps its bytes as a region would.
    pub fn map(&self, offset: usize, length: usize) -> Result<u64, String> {
        let handle = self.create(length);
        self.map_handle(offset, length, handle).map(|()| handle)
    }

    /// Maps new memory that goes when it is unmapped, as a framework's does.
    pub fn wake(&self, offset: usize, length: usize) {
        self.release(self.map(offset, length).unwrap());
    }

    pub fn unmap(&self, offset: usize, length: usize) {
        match &self.runtime {
            Runtime::Rocm(hsa) => hsa.unmap(self.start + offset, length),
            Runtime::Cuda(_) => unmap_vmm(self.start + offset, length).unwrap(),
        }
    }

    pub fn remap(&self, offset: usize, length: usize) -> Result<u64, String> {
        self.unmap(offset, length);
        self.map(offset, length)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        match &self.runtime {
            Runtime::Rocm(_) => hsa::write_as_the_gpu(self.start + offset, bytes),
            // SAFETY: the driver checks the range, and only the GPU could reach it.
            Runtime::Cuda(gpu) => unsafe { gpu.write(self.start + offset, bytes) }.unwrap(),
        }
    }

    /// The program's own dma-buf of a handle, which must be mapped at the reservation's start.
    pub fn export(&self, handle: u64, length: usize) -> OwnedFd {
        match &self.runtime {
            Runtime::Rocm(_) => hsa::export_handle(handle).unwrap().into(),
            Runtime::Cuda(gpu) => gpu.export_without_offset(self.start, length).unwrap(),
        }
    }
}
