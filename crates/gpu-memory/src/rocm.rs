//! An AMD GPU, used through HIP as applications do.

use crate::error::CallFailed;
use crate::{Buffer, Gpu, Memory, Usage};
use anyhow::{Context, Result, ensure};
use diagnosis::pci::PciPath;
use libloading::Library;
use std::ffi::{CStr, c_int};
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::LazyLock;

const HOST_TO_DEVICE: c_int = 1;
const DEVICE_TO_HOST: c_int = 2;
const HANDLE_TYPE_DMA_BUF_FD: c_int = 1;
const PINNED: c_int = 1;
const ON_DEVICE: c_int = 1;
const READ_WRITE: c_int = 3;
const HIP_EXPORT: &str = "hipMemGetHandleForAddressRange";

/// A look-up through this handle also reaches the HSA library that HIP depends on.
static HIP: LazyLock<Option<Library>> = LazyLock::new(|| {
    let installed = format!("{}/lib/", std::env::var("ROCM_PATH").unwrap_or("/opt/rocm".into()));
    let names = ["", &installed]
        .map(|folder| ["", ".7", ".6", ".5"].map(|major| format!("{folder}libamdhip64.so{major}")));
    // SAFETY: HIP's constructors are safe to run.
    names.as_flattened().iter().find_map(|name| unsafe { Library::new(name.as_str()) }.ok())
});

/// # Safety
/// `F` is the function's type.
pub unsafe fn function<F: Copy>(name: &str) -> Result<F> {
    let hip = HIP.as_ref().context("libamdhip64 is not installed")?;
    // SAFETY: the caller vouches for the type, and the library stays loaded.
    Ok(*unsafe { hip.get::<F>(name) }.ok().with_context(|| format!("this ROCm has no {name}"))?)
}

/// Calls a HIP or HSA function whose parameters have the given arguments' types.
#[macro_export]
macro_rules! rocm_call {
    ($name:expr $(, $argument:expr)* $(,)?) => {
        $crate::rocm::function::<unsafe extern "C" fn($($crate::rocm_call!(@type $argument)),*) -> u32>($name)
            .and_then(|function| $crate::rocm::check($name, function($($argument),*)))
    };
    (@type $argument:expr) => { _ };
}

pub fn check(name: &str, status: u32) -> Result<()> {
    ensure!(status == 0, CallFailed::new(name, status));
    Ok(())
}

pub struct Rocm(c_int);

impl Rocm {
    pub fn count() -> Option<Result<u32>> {
        HIP.as_ref()?;
        let mut count = 0;
        // SAFETY: `count` is a valid place for an int.
        Some(unsafe { rocm_call!("hipGetDeviceCount", &raw mut count) }.map(|()| count))
    }

    pub fn open(index: u32) -> Result<Self> {
        let gpu = Self(index as c_int);
        gpu.select().map(|()| gpu)
    }

    fn select(&self) -> Result<()> {
        // SAFETY: it takes one int.
        unsafe { rocm_call!("hipSetDevice", self.0) }
    }

    fn export_by_hsa(address: usize, length: usize) -> Result<(OwnedFd, u64)> {
        const NAME: &str = "hsa_amd_portable_export_dmabuf";
        let mut fd = -1;
        let mut offset = 0;
        // SAFETY: the type is the function's own, and on success the descriptor is new.
        unsafe {
            check(
                NAME,
                function::<hsa_sys::ExportDmabuf>(NAME)?(
                    address as _,
                    length,
                    &mut fd,
                    &mut offset,
                ),
            )?;
            Ok((OwnedFd::from_raw_fd(fd), offset))
        }
    }

    /// amdgpu's own counters follow a buffer that is moved, which HIP's do not.
    fn counter(&self, name: &str) -> Option<i64> {
        PciPath::of_gpu(self.pci_address().ok().as_deref()).read(name)?.parse().ok()
    }
}

impl Memory for Rocm {
    fn allocate(&self, length: usize) -> Result<usize> {
        let mut address = 0usize;
        self.select()?;
        // SAFETY: `address` is a valid place for a pointer.
        unsafe { rocm_call!("hipMalloc", &raw mut address, length) }.map(|()| address)
    }

    unsafe fn free(&self, address: usize, _length: usize) {
        // SAFETY: the caller vouches for the allocation.
        let _nothing_to_be_done = unsafe { rocm_call!("hipFree", address) };
    }

    unsafe fn write(&self, address: usize, bytes: &[u8]) -> Result<()> {
        self.select()?;
        // SAFETY: the caller vouches for the device range.
        unsafe {
            rocm_call!("hipMemcpy", address, bytes.as_ptr(), bytes.len(), HOST_TO_DEVICE)?;
            rocm_call!("hipDeviceSynchronize")
        }
    }

    unsafe fn read(&self, address: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the device range.
        unsafe { rocm_call!("hipMemcpy", bytes.as_mut_ptr(), address, bytes.len(), DEVICE_TO_HOST) }
    }
}

impl Gpu for Rocm {
    fn pci_address(&self) -> Result<String> {
        let mut text = [0u8; 32];
        // SAFETY: the buffer has the stated length.
        unsafe {
            rocm_call!("hipDeviceGetPCIBusId", text.as_mut_ptr(), text.len() as c_int, self.0)
        }?;
        Ok(CStr::from_bytes_until_nul(&text)?.to_string_lossy().to_lowercase())
    }

    fn export_without_offset(&self, address: usize, length: usize) -> Result<OwnedFd> {
        let mut fd = -1;
        // SAFETY: the first look-up calls nothing. `fd` is a valid place, and then a new descriptor.
        unsafe {
            if function::<usize>(HIP_EXPORT).is_err() {
                // HIP has it from 7.0, where it does exactly this.
                return Self::export_by_hsa(address, length).map(|(fd, _dropped)| fd);
            }
            rocm_call!(HIP_EXPORT, &raw mut fd, address, length, HANDLE_TYPE_DMA_BUF_FD, 0u64)?;
            Ok(OwnedFd::from_raw_fd(fd))
        }
    }

    fn export(&self, buffer: &Buffer) -> Result<(OwnedFd, u64)> {
        Self::export_by_hsa(buffer.address(), buffer.length())
    }

    fn map_vmm(&self, length: usize) -> Result<Buffer<'_>> {
        // `hipMemAllocationProp` and `hipMemAccessDesc`
        let properties = [PINNED, 0, ON_DEVICE, self.0, 0, 0, 0, 0];
        let access = [ON_DEVICE, self.0, READ_WRITE];
        let mut address = 0usize;
        let mut handle = 0usize;
        self.select()?;
        // SAFETY: each pointer is to a value of the right layout, and the reservation is new.
        unsafe {
            rocm_call!("hipMemAddressReserve", &raw mut address, length, 0usize, 0usize, 0u64)?;
            rocm_call!("hipMemCreate", &raw mut handle, length, &raw const properties, 0u64)?;
            rocm_call!("hipMemMap", address, length, 0usize, handle, 0u64)?;
            rocm_call!("hipMemSetAccess", address, length, &raw const access, 1usize)?;
        }
        Ok(Buffer::borrowed(self, address, length))
    }

    fn capacity(&self) -> Option<u64> {
        self.counter("mem_info_vram_total").map(|bytes| bytes as u64)
    }

    fn usage(&self) -> Usage {
        Usage {
            vram: self.counter("mem_info_vram_used"),
            system: self.counter("mem_info_gtt_used"),
        }
    }
}
