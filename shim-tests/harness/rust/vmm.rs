//! A reservation of either vendor's VMM memory, which sleeps and wakes as a framework's does.

use crate::allocators::{map_vmm, unmap_vmm};
use crate::hsa::{self, Hsa};
use crate::{Gpu, Memory, Vendor};
use gpu_memory::cuda::Cuda;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

enum Runtime {
    Rocm { hsa: Hsa, newest_handle: AtomicU64 },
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
                Self { runtime: Runtime::Rocm { hsa, newest_handle: AtomicU64::new(0) }, start }
            }
            Vendor::Cuda => {
                let gpu = Cuda::open(0).unwrap();
                let start = map_vmm(&gpu, length, 0, length).unwrap();
                Self { runtime: Runtime::Cuda(gpu), start }
            }
        }
    }

    /// Maps a new handle. If giving the GPU access fails, the handle is unmapped again.
    pub fn map(&self, offset: usize, length: usize) -> Result<(), String> {
        let address = self.start + offset;
        let result = match &self.runtime {
            Runtime::Rocm { hsa, newest_handle } => {
                newest_handle.store(hsa.vram_handle(length), SeqCst);
                hsa.map_without_access(address, length, newest_handle.load(SeqCst));
                let access = hsa.set_access(address, length, 0, hsa::READ_AND_WRITE);
                access.map_err(|status| format!("hsa_amd_vmem_set_access returned {status}"))
            }
            Runtime::Cuda(gpu) => {
                gpu.map_new_handle(address as u64, length).map_err(|error| error.to_string())
            }
        };
        result.inspect_err(|_| self.unmap(offset, length))
    }

    /// On ROCm the handle is never released, so the emulator keeps its bytes as a region would.
    pub fn unmap(&self, offset: usize, length: usize) {
        match &self.runtime {
            Runtime::Rocm { hsa, .. } => hsa.unmap(self.start + offset, length),
            Runtime::Cuda(_) => unmap_vmm(self.start + offset, length).unwrap(),
        }
    }

    pub fn remap(&self, offset: usize, length: usize) -> Result<(), String> {
        self.unmap(offset, length);
        self.map(offset, length)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        match &self.runtime {
            Runtime::Rocm { .. } => hsa::write_as_the_gpu(self.start + offset, bytes),
            // SAFETY: the driver checks the range, and only the GPU could reach it.
            Runtime::Cuda(gpu) => unsafe { gpu.write(self.start + offset, bytes) }.unwrap(),
        }
    }

    /// The program's own dma-buf of the newest mapping, which must start the reservation.
    pub fn export(&self, length: usize) -> OwnedFd {
        match &self.runtime {
            Runtime::Rocm { newest_handle, .. } => {
                hsa::export_handle(newest_handle.load(SeqCst)).unwrap().into()
            }
            Runtime::Cuda(gpu) => gpu.export_without_offset(self.start, length).unwrap(),
        }
    }
}
