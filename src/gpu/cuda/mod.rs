//! NVIDIA GPUs, through the CUDA driver.

mod abi;

use super::{Classification, DeviceMemory, Runtime, Vendor};
use crate::loader::{Object, page_size};
use crate::request::Range;
use abi::*;
use diagnosis::{Cause, Evidence, Refusal};
use std::ffi::{c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;

pub(super) const VENDOR: Vendor = Vendor { library: "libcuda", resolve };

#[derive(Clone, Copy)]
struct Driver {
    pointer_attributes: PointerGetAttributes,
    push_context: CtxPushCurrent,
    pop_context: CtxPopCurrent,
    device: DeviceGet,
    device_attribute: Option<DeviceGetAttribute>,
    primary_state: PrimaryCtxGetState,
    retain_primary: PrimaryCtxRetain,
    release_primary: PrimaryCtxRelease,
    export: Option<GetHandleForAddressRange>,
}

fn resolve(object: &Object) -> Option<Box<dyn Runtime>> {
    // SAFETY: each type is the one that cuda.h gives that function.
    Some(Box::new(unsafe {
        Driver {
            pointer_attributes: object.function("cuPointerGetAttributes")?.cast(),
            push_context: object.function("cuCtxPushCurrent_v2")?.cast(),
            pop_context: object.function("cuCtxPopCurrent_v2")?.cast(),
            device: object.function("cuDeviceGet")?.cast(),
            device_attribute: object
                .function("cuDeviceGetAttribute")
                .map(|function| function.cast()),
            primary_state: object.function("cuDevicePrimaryCtxGetState")?.cast(),
            retain_primary: object.function("cuDevicePrimaryCtxRetain")?.cast(),
            release_primary: object.function("cuDevicePrimaryCtxRelease_v2")?.cast(),
            export: object
                .function("cuMemGetHandleForAddressRange")
                .map(|function| function.cast()),
        }
    }))
}

fn check(call: &'static str, status: Status) -> Result<(), Refusal> {
    match status {
        SUCCESS => Ok(()),
        _ => Err(Cause::RuntimeFailed.because(Evidence::Status { call, status })),
    }
}

impl Driver {
    /// # Safety
    /// Each place can hold its attribute.
    unsafe fn ask<const N: usize>(
        &self,
        address: usize,
        attributes: [u32; N],
        places: [*mut c_void; N],
    ) -> Status {
        // SAFETY: the arrays have the stated length, and the address is only looked up.
        unsafe {
            (self.pointer_attributes)(N as u32, attributes.as_ptr(), places.as_ptr(), address)
        }
    }
}

impl Runtime for Driver {
    fn classify(&self, address: usize) -> Classification {
        let (mut kind, mut managed, mut ordinal, mut context): (u32, u32, c_int, Context) =
            (0, 0, 0, null_mut());
        let attributes =
            [POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_DEVICE_ORDINAL, POINTER_CONTEXT];
        let places = [
            (&raw mut kind).cast(),
            (&raw mut managed).cast(),
            (&raw mut ordinal).cast(),
            (&raw mut context).cast(),
        ];
        // SAFETY: each place has its attribute's type.
        match unsafe { self.ask(address, attributes, places) } {
            ERROR_NOT_INITIALIZED | ERROR_DEINITIALIZED | ERROR_STUB_LIBRARY | ERROR_NO_DEVICE => {
                return Ok(None);
            }
            status => check("cuPointerGetAttributes", status)?,
        }
        // Managed memory claims to be device memory too.
        let is_device = kind == MEMORY_TYPE_DEVICE && managed == 0;
        Ok(is_device.then(|| Box::new(Memory { driver: *self, ordinal, context }) as _))
    }
}

struct Memory {
    driver: Driver,
    ordinal: c_int,
    /// Null for VMM and stream-ordered memory.
    context: Context,
}

/// Undoes, when dropped, whatever was done to make a context current.
struct EnteredContext<'a> {
    driver: &'a Driver,
    retained: Option<Device>,
    pushed: bool,
}

impl Drop for EnteredContext<'_> {
    fn drop(&mut self) {
        // SAFETY: each call undoes one that succeeded on this thread.
        unsafe {
            if self.pushed {
                (self.driver.pop_context)(&mut null_mut());
            }
            if let Some(device) = self.retained {
                (self.driver.release_primary)(device);
            }
        }
    }
}

impl Memory {
    fn device(&self) -> Result<Device, Refusal> {
        let mut device = 0;
        // SAFETY: `device` is a valid place for the answer.
        check("cuDeviceGet", unsafe { (self.driver.device)(&mut device, self.ordinal) })?;
        Ok(device)
    }

    fn enter_context(&self) -> Result<EnteredContext<'_>, Refusal> {
        let driver = &self.driver;
        let mut entered = EnteredContext { driver, retained: None, pushed: false };
        let mut context = self.context;
        if context.is_null() {
            let (device, mut flags, mut active) = (self.device()?, 0, 0);
            // SAFETY: both outputs are valid places.
            check("cuDevicePrimaryCtxGetState", unsafe {
                (driver.primary_state)(device, &mut flags, &mut active)
            })?;
            if active == 0 {
                // Retaining it would create it, at hundreds of MiB. The thread's own may do.
                return Ok(entered);
            }
            // SAFETY: `context` is a valid place, and `entered` releases what is retained.
            check("cuDevicePrimaryCtxRetain", unsafe {
                (driver.retain_primary)(&mut context, device)
            })?;
            entered.retained = Some(device);
        }
        // SAFETY: the context came from this driver, and `entered` pops it.
        check("cuCtxPushCurrent", unsafe { (driver.push_context)(context) })?;
        entered.pushed = true;
        Ok(entered)
    }

    fn mapping_base(&self, address: usize) -> Option<usize> {
        let mut base = 0usize;
        // SAFETY: the attribute is an address.
        let status = unsafe {
            self.driver.ask(address, [POINTER_MAPPING_BASE_ADDR], [(&raw mut base).cast()])
        };
        (status == SUCCESS && base != 0).then_some(base)
    }

    fn is_known_not_to_export(&self) -> bool {
        let (Some(attribute), Ok(device)) = (self.driver.device_attribute, self.device()) else {
            return false;
        };
        let mut supported = 1;
        // SAFETY: `supported` is a valid place for the answer.
        unsafe { attribute(&mut supported, DEVICE_DMA_BUF_SUPPORTED, device) };
        supported == 0
    }

    fn explain(&self, status: Status) -> Refusal {
        let cause = match status {
            _ if self.is_known_not_to_export() => Cause::ExportUnsupported,
            ERROR_NOT_SUPPORTED => Cause::ExportUnsupported,
            ERROR_INVALID_VALUE => Cause::ExportRefused,
            ERROR_INVALID_CONTEXT => Cause::NoContext,
            _ => Cause::ExportFailed,
        };
        cause.because(Evidence::Status { call: "cuMemGetHandleForAddressRange", status })
    }
}

impl DeviceMemory for Memory {
    fn vendor(&self) -> &'static str {
        "CUDA"
    }

    fn gpu(&self) -> String {
        format!("cuda:{}", self.ordinal)
    }

    fn export(&self, range: &Range) -> Result<(OwnedFd, u64), Refusal> {
        let export = self.driver.export.ok_or(Cause::RuntimeTooOld)?;
        // Only the pages in use, since a NIC's mapping of the dma-buf takes that much of BAR1.
        let page = page_size();
        let first_page = range.start - range.start % page;
        let end = range.end.checked_next_multiple_of(page).ok_or(Cause::WrappingRange)?;
        let export_from = |start: usize| {
            let mut fd = -1;
            // SAFETY: `fd` is a valid place, and the driver checks the window.
            match unsafe { export(&mut fd, start, end - start, HANDLE_TYPE_DMA_BUF_FD, 0) } {
                SUCCESS if fd >= 0 => {
                    // SAFETY: the descriptor is new, and ours to close.
                    Ok((unsafe { OwnedFd::from_raw_fd(fd) }, (range.start - start) as u64))
                }
                status => Err(status),
            }
        };
        let _context = self.enter_context()?;
        export_from(first_page)
            .or_else(|status| match self.mapping_base(range.start) {
                // A stream-ordered pool exports a window inside a chunk only from the chunk's start.
                Some(base) if status == ERROR_INVALID_VALUE && base < first_page => {
                    export_from(base)
                }
                _ => Err(status),
            })
            .map_err(|status| self.explain(status))
    }
}
