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
        // Asked alone, because each attribute adds to the cost of every host registration.
        let mut kind = 0u32;
        // SAFETY: the place has the attribute's type.
        match unsafe { self.ask(address, [POINTER_MEMORY_TYPE], [(&raw mut kind).cast()]) } {
            ERROR_NOT_INITIALIZED | ERROR_DEINITIALIZED | ERROR_STUB_LIBRARY | ERROR_NO_DEVICE => {
                return Ok(None);
            }
            status => check("cuPointerGetAttributes", status)?,
        }
        if kind != MEMORY_TYPE_DEVICE {
            return Ok(None);
        }
        let (mut managed, mut ordinal, mut context): (u32, c_int, Context) = (0, 0, null_mut());
        let attributes = [POINTER_IS_MANAGED, POINTER_DEVICE_ORDINAL, POINTER_CONTEXT];
        let places =
            [(&raw mut managed).cast(), (&raw mut ordinal).cast(), (&raw mut context).cast()];
        // SAFETY: each place has its attribute's type.
        check("cuPointerGetAttributes", unsafe { self.ask(address, attributes, places) })?;
        // Managed memory claims to be device memory too.
        Ok((managed == 0).then(|| Box::new(Memory { driver: *self, ordinal, context }) as _))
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

    /// An attribute that is an address, a size or a handle, if the driver gives it.
    fn word(&self, attribute: u32, address: usize) -> Option<usize> {
        let mut word = 0usize;
        // SAFETY: every such attribute is one word wide.
        let status = unsafe { self.driver.ask(address, [attribute], [(&raw mut word).cast()]) };
        (status == SUCCESS && word != 0).then_some(word)
    }

    /// The end of the last page of the stream-ordered allocations that `range` lies in. The driver
    /// crashes on a window that runs into an unmapped part of a pool, so all must be allocated.
    fn end_of_pool_allocations(&self, range: &Range, page: usize) -> Option<usize> {
        const POOL_GRANULE: usize = 512;
        let mut next = range.start;
        loop {
            let end =
                self.word(POINTER_RANGE_START_ADDR, next)? + self.word(POINTER_RANGE_SIZE, next)?;
            next = end.next_multiple_of(POOL_GRANULE);
            if end.next_multiple_of(page) >= range.end {
                return Some(end.next_multiple_of(page));
            }
        }
    }

    /// The windows that may hold `range`, smallest first: a NIC's mapping takes that much of BAR1.
    fn windows(&self, range: &Range) -> Result<impl Iterator<Item = Range>, Cause> {
        let (address, page) = (range.start, page_size());
        let first_page = address - address % page;
        let end = range.end.checked_next_multiple_of(page).ok_or(Cause::WrappingRange)?;
        let is_pool =
            self.context.is_null() && self.word(POINTER_MEMPOOL_HANDLE, address).is_some();
        let pool_end = is_pool
            .then(|| self.end_of_pool_allocations(range, page).ok_or(Cause::OutsideAllocation))
            .transpose()?;
        // A pool exports a short window only from the start of a chunk. If that start is free
        // memory, the window must also hold the whole of an allocation.
        let wider = [Some(end), pool_end].into_iter().flatten().filter_map(move |end| {
            Some(
                self.word(POINTER_MAPPING_BASE_ADDR, address).filter(|&base| base <= first_page)?
                    ..end,
            )
        });
        Ok(std::iter::once(first_page..end)
            .chain(wider.filter(move |window| *window != (first_page..end))))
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
        let (windows, _context) = (self.windows(range)?, self.enter_context()?);
        let (mut fd, mut status) = (-1, ERROR_INVALID_VALUE);
        for window in windows {
            // SAFETY: `fd` is a valid place, and the window is one that the driver can check.
            status =
                unsafe { export(&mut fd, window.start, window.len(), HANDLE_TYPE_DMA_BUF_FD, 0) };
            if status == SUCCESS && fd >= 0 {
                // SAFETY: the descriptor is new, and ours to close.
                return Ok((
                    unsafe { OwnedFd::from_raw_fd(fd) },
                    (range.start - window.start) as u64,
                ));
            }
            if status != ERROR_INVALID_VALUE {
                break;
            }
        }
        Err(self.explain(status))
    }
}
