use crate::{cuda::Cuda, rocm::Rocm};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::Range;
use std::os::fd::OwnedFd;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Vendor {
    Rocm,
    Cuda,
}

impl Vendor {
    pub const ALL: [Self; 2] = [Self::Rocm, Self::Cuda];

    /// `None` if the runtime is not installed.
    pub fn gpu_count(self) -> Option<Result<u32>> {
        match self {
            Self::Rocm => Rocm::count(),
            Self::Cuda => Cuda::count(),
        }
    }

    /// The variables that limit which GPUs the runtime, or a container, has.
    pub fn visibility_variables(self) -> &'static [&'static str] {
        match self {
            Self::Cuda => &["CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"],
            Self::Rocm => &[
                "ROCR_VISIBLE_DEVICES",
                "HIP_VISIBLE_DEVICES",
                "CUDA_VISIBLE_DEVICES",
                "GPU_DEVICE_ORDINAL",
                "AMD_VISIBLE_DEVICES",
            ],
        }
    }

    pub fn open(self, index: u32) -> Result<Box<dyn Gpu>> {
        Ok(match self {
            Self::Rocm => Box::new(Rocm::open(index)?),
            Self::Cuda => Box::new(Cuda::open(index)?),
        })
    }
}

impl fmt::Display for Vendor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Rocm => "rocm",
            Self::Cuda => "cuda",
        })
    }
}

/// A kind of memory. Addresses must come from `allocate`, so callers go through [`Buffer`].
pub trait Memory: Sync {
    fn allocate(&self, length: usize) -> Result<usize>;
    /// # Safety
    /// `allocate` returned `address` for this `length`, and nothing uses it any more.
    unsafe fn free(&self, address: usize, length: usize);
    /// # Safety
    /// The range is allocated.
    unsafe fn write(&self, address: usize, bytes: &[u8]) -> Result<()>;
    /// # Safety
    /// The range is allocated.
    unsafe fn read(&self, address: usize, bytes: &mut [u8]) -> Result<()>;
}

/// Bytes in use, where the driver tells.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub vram: Option<i64>,
    pub system: Option<i64>,
}

pub trait Gpu: Memory {
    fn pci_address(&self) -> Result<String>;
    /// The export that HIP and CUDA offer, which returns no offset.
    fn export_without_offset(&self, address: usize, length: usize) -> Result<OwnedFd>;
    /// A dma-buf that holds the whole of `buffer`, and where in it the buffer starts.
    fn export(&self, buffer: &Buffer) -> Result<(OwnedFd, u64)>;
    /// One VMM handle, mapped whole. It lasts until the process ends.
    fn map_vmm(&self, length: usize) -> Result<Buffer<'_>>;
    fn usage(&self) -> Usage;
    fn capacity(&self) -> Option<u64>;
}

pub struct Buffer<'a> {
    memory: &'a dyn Memory,
    address: usize,
    length: usize,
    is_owner: bool,
}

impl<'a> Buffer<'a> {
    pub fn new(memory: &'a dyn Memory, length: usize) -> Result<Self> {
        Ok(Self { memory, address: memory.allocate(length)?, length, is_owner: true })
    }

    /// The range must stay mapped for as long as `memory` is borrowed.
    pub(crate) fn borrowed(memory: &'a dyn Memory, address: usize, length: usize) -> Self {
        Self { memory, address, length, is_owner: false }
    }

    pub fn part(&self, range: Range<usize>) -> Result<Buffer<'_>> {
        Ok(Buffer::borrowed(self.memory, self.place(range.start, range.len())?, range.len()))
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn length(&self) -> usize {
        self.length
    }

    fn place(&self, offset: usize, length: usize) -> Result<usize> {
        ensure!(offset.saturating_add(length) <= self.length, "the range lies outside the buffer");
        Ok(self.address + offset)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: `place` keeps the range inside the allocation.
        unsafe { self.memory.write(self.place(offset, bytes.len())?, bytes) }
    }

    pub fn read(&self, offset: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        // SAFETY: `place` keeps the range inside the allocation.
        unsafe { self.memory.read(self.place(offset, length)?, &mut bytes) }.map(|()| bytes)
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        if self.is_owner {
            // SAFETY: this is the allocation made in `new`.
            unsafe { self.memory.free(self.address, self.length) }
        }
    }
}

pub struct Host;

impl Memory for Host {
    fn allocate(&self, length: usize) -> Result<usize> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let address = unsafe { libc::mmap(std::ptr::null_mut(), length, access, flags, -1, 0) };
        ensure!(
            address != libc::MAP_FAILED,
            "cannot allocate host memory: {}",
            std::io::Error::last_os_error()
        );
        Ok(address as usize)
    }

    unsafe fn free(&self, address: usize, length: usize) {
        // SAFETY: the caller vouches for the mapping.
        unsafe { libc::munmap(address as _, length) };
    }

    unsafe fn write(&self, address: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { std::ptr::copy(bytes.as_ptr(), address as _, bytes.len()) };
        Ok(())
    }

    unsafe fn read(&self, address: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        unsafe { std::ptr::copy(address as _, bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }
}
