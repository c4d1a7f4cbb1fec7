//! An NVIDIA GPU, used through the CUDA driver. No call leaves a context current.

use crate::error::CallFailed;
use crate::{Buffer, Gpu, Memory, Usage};
use anyhow::{Result, ensure};
use cudarc::driver::sys::{self, CUresult};
use std::ffi::CStr;
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;

/// Calls a function of `cudarc::driver::sys`, and names it in the error.
#[macro_export]
macro_rules! cuda_call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::check(stringify!($name), cudarc::driver::sys::$name($($argument),*))
    };
}

pub fn check(name: &str, status: CUresult) -> Result<()> {
    ensure!(status == CUresult::CUDA_SUCCESS, CallFailed::new(name, status as u32));
    Ok(())
}

pub struct Cuda {
    device: sys::CUdevice,
    context: usize,
}

impl Cuda {
    pub fn count() -> Option<Result<u32>> {
        let mut count = 0;
        // SAFETY: the driver is used only once it is known to load, and `count` is a valid place.
        unsafe {
            sys::is_culib_present().then(|| {
                cuda_call!(cuInit(0))?;
                cuda_call!(cuDeviceGetCount(&mut count)).map(|()| count as u32)
            })
        }
    }

    pub fn open(index: u32) -> Result<Self> {
        ensure!(Self::count().transpose()?.is_some(), "libcuda is not installed");
        let mut device = 0;
        let mut context = null_mut();
        // SAFETY: both outputs are valid places.
        unsafe {
            cuda_call!(cuDeviceGet(&mut device, index as i32))?;
            cuda_call!(cuDevicePrimaryCtxRetain(&mut context, device))?;
        }
        Ok(Self { device, context: context as usize })
    }

    /// It takes no context, so it works on a GPU that is full. `count` must have been called.
    pub fn pci_address_of(device: sys::CUdevice) -> Result<String> {
        let mut text = [0u8; 32];
        // SAFETY: the buffer has the stated length.
        unsafe {
            cuda_call!(cuDeviceGetPCIBusId(text.as_mut_ptr().cast(), text.len() as i32, device))
        }?;
        Ok(CStr::from_bytes_until_nul(&text)?.to_string_lossy().to_lowercase())
    }

    pub fn in_context<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained for as long as `self` lives, and each push is popped.
        unsafe {
            cuda_call!(cuCtxPushCurrent_v2(self.context as _))?;
            let result = work();
            cuda_call!(cuCtxPopCurrent_v2(&mut null_mut()))?;
            result
        }
    }

    pub fn attribute(&self, attribute: sys::CUdevice_attribute) -> Option<i32> {
        let mut value = 0;
        // SAFETY: `value` is a valid place for the answer.
        unsafe { cuda_call!(cuDeviceGetAttribute(&mut value, attribute, self.device)) }
            .ok()
            .map(|()| value)
    }

    /// Physical memory for VMM. The caller releases the handle.
    pub fn create_handle(
        &self,
        length: usize,
        shared_by: sys::CUmemAllocationHandleType,
    ) -> Result<u64, CUresult> {
        let mut handle = 0;
        // SAFETY: zero is a valid value of every field, and both pointers are valid.
        let status = unsafe {
            let properties = sys::CUmemAllocationProp {
                type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
                requestedHandleTypes: shared_by,
                location: self.location(),
                ..std::mem::zeroed()
            };
            sys::cuMemCreate(&mut handle, length, &properties, 0)
        };
        if status == CUresult::CUDA_SUCCESS { Ok(handle) } else { Err(status) }
    }

    /// Backs this part of a reservation with new memory.
    pub fn map_new_handle(&self, start: u64, size: usize) -> Result<()> {
        let handle = self
            .create_handle(size, sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE)
            .map_err(|status| CallFailed::new("cuMemCreate", status as u32))?;
        let access = sys::CUmemAccessDesc {
            location: self.location(),
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: the driver checks the range, and the mapping keeps the handle alive.
        unsafe {
            cuda_call!(cuMemMap(start, size, 0, handle, 0))?;
            cuda_call!(cuMemRelease(handle))?;
            cuda_call!(cuMemSetAccess(start, size, &access, 1))
        }
    }

    pub fn location(&self) -> sys::CUmemLocation {
        sys::CUmemLocation {
            type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE,
            id: self.device,
        }
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // SAFETY: this undoes the retain in `open`.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

impl Memory for Cuda {
    fn allocate(&self, length: usize) -> Result<usize> {
        let mut address = 0;
        // SAFETY: `address` is a valid place for the answer.
        self.in_context(|| unsafe { cuda_call!(cuMemAlloc_v2(&mut address, length)) })
            .map(|()| address as usize)
    }

    unsafe fn free(&self, address: usize, _length: usize) {
        // SAFETY: the caller vouches for the allocation.
        let _nothing_to_be_done =
            self.in_context(|| unsafe { cuda_call!(cuMemFree_v2(address as u64)) });
    }

    unsafe fn write(&self, address: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the device range.
        self.in_context(|| unsafe {
            cuda_call!(cuMemcpyHtoD_v2(address as u64, bytes.as_ptr().cast(), bytes.len()))?;
            // The copy can return before the bytes have arrived.
            cuda_call!(cuCtxSynchronize())
        })
    }

    unsafe fn read(&self, address: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the device range.
        self.in_context(|| unsafe {
            cuda_call!(cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), address as u64, bytes.len()))
        })
    }
}

impl Gpu for Cuda {
    fn pci_address(&self) -> Result<String> {
        Self::pci_address_of(self.device)
    }

    fn export_without_offset(&self, address: usize, length: usize) -> Result<OwnedFd> {
        let mut fd = -1;
        let kind = sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
        // SAFETY: `fd` is a valid place, and on success a new descriptor.
        self.in_context(|| unsafe {
            cuda_call!(cuMemGetHandleForAddressRange(
                (&raw mut fd).cast(),
                address as u64,
                length,
                kind,
                0
            ))?;
            Ok(OwnedFd::from_raw_fd(fd))
        })
    }

    fn export(&self, buffer: &Buffer) -> Result<(OwnedFd, u64)> {
        self.export_without_offset(buffer.address(), buffer.length()).map(|fd| (fd, 0))
    }

    fn map_vmm(&self, length: usize) -> Result<Buffer<'_>> {
        let mut address = 0;
        self.in_context(|| {
            // SAFETY: `address` is a valid place for a pointer.
            unsafe { cuda_call!(cuMemAddressReserve(&mut address, length, 0, 0, 0)) }?;
            self.map_new_handle(address, length)
        })?;
        Ok(Buffer::borrowed(self, address as usize, length))
    }

    fn capacity(&self) -> Option<u64> {
        let mut bytes = 0;
        // SAFETY: `bytes` is a valid place for the answer.
        unsafe { cuda_call!(cuDeviceTotalMem_v2(&mut bytes, self.device)) }
            .ok()
            .map(|()| bytes as u64)
    }

    fn usage(&self) -> Usage {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: both outputs are valid places.
        let asked =
            self.in_context(|| unsafe { cuda_call!(cuMemGetInfo_v2(&mut free, &mut total)) });
        // NVIDIA's driver never moves a buffer to system RAM.
        Usage { vram: asked.ok().map(|()| (total - free) as i64), system: None }
    }
}
