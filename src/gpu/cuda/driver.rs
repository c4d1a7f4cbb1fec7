//! Safe calls into one loaded copy of the CUDA driver.

use super::abi::*;
use crate::gpu::Range;
use crate::loader::Object;
use diagnosis::mapping::Mapping;
use diagnosis::{Cause, Evidence, Refusal};
use std::ffi::{c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr::null_mut;

#[derive(Clone, Copy)]
pub struct Driver {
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

pub fn check(call: &'static str, status: Status) -> Result<(), Refusal> {
    match status {
        SUCCESS => Ok(()),
        _ => Err(Cause::RuntimeFailed.because(Evidence::Status { call, status })),
    }
}

impl Driver {
    pub fn resolve(object: &Object) -> Option<Self> {
        // SAFETY: each type is the one that cuda.h gives that function.
        Some(unsafe {
            Self {
                pointer_attributes: object.function("cuPointerGetAttributes")?.cast(),
                push_context: object.function("cuCtxPushCurrent_v2")?.cast(),
                pop_context: object.function("cuCtxPopCurrent_v2")?.cast(),
                device: object.function("cuDeviceGet")?.cast(),
                device_attribute: object.function("cuDeviceGetAttribute").map(|found| found.cast()),
                primary_state: object.function("cuDevicePrimaryCtxGetState")?.cast(),
                retain_primary: object.function("cuDevicePrimaryCtxRetain")?.cast(),
                release_primary: object.function("cuDevicePrimaryCtxRelease_v2")?.cast(),
                export: object.function("cuMemGetHandleForAddressRange").map(|found| found.cast()),
            }
        })
    }

    /// Asks for several attributes of a pointer. An attribute narrower than a word fills the word's
    /// low end, and one that the driver does not give is 0.
    pub fn pointer_attributes<const N: usize>(
        &self,
        address: usize,
        attributes: [u32; N],
    ) -> Result<[usize; N], Status> {
        let mut answers = [0usize; N];
        let places = answers.each_mut().map(|answer| std::ptr::from_mut(answer).cast::<c_void>());
        // SAFETY: the arrays have the stated length, no attribute in `abi` is wider than a word,
        // and the address is only looked up.
        match unsafe {
            (self.pointer_attributes)(N as u32, attributes.as_ptr(), places.as_ptr(), address)
        } {
            SUCCESS => Ok(answers),
            status => Err(status),
        }
    }

    /// An attribute that is an address, a size or a handle, if the driver gives it.
    pub fn word(&self, address: usize, attribute: u32) -> Option<usize> {
        let [word] = self.pointer_attributes(address, [attribute]).ok()?;
        (word != 0).then_some(word)
    }

    fn device(&self, ordinal: c_int) -> Result<Device, Refusal> {
        let mut device = 0;
        // SAFETY: `device` is a valid place for the answer.
        check("cuDeviceGet", unsafe { (self.device)(&mut device, ordinal) })?;
        Ok(device)
    }

    /// An attribute of the GPU, or `None` if the driver does not give it.
    pub fn device_attribute(&self, ordinal: c_int, attribute: u32) -> Option<c_int> {
        let ask = self.device_attribute?;
        let device = self.device(ordinal).ok()?;
        let mut value = 0;
        // SAFETY: `value` is a valid place for the answer.
        (unsafe { ask(&mut value, attribute, device) } == SUCCESS).then_some(value)
    }

    /// Makes `context` current, or if that is null the GPU's primary one.
    pub fn enter(
        &self,
        ordinal: c_int,
        mut context: Context,
    ) -> Result<EnteredContext<'_>, Refusal> {
        let mut entered = EnteredContext { driver: self, retained: None, pushed: false };
        if context.is_null() {
            let device = self.device(ordinal)?;
            let mut flags = 0;
            let mut active = 0;
            // SAFETY: both outputs are valid places.
            check("cuDevicePrimaryCtxGetState", unsafe {
                (self.primary_state)(device, &mut flags, &mut active)
            })?;
            if active == 0 {
                // Retaining an inactive primary context would create it, which takes hundreds of
                // MiB. The thread's current context may serve instead.
                return Ok(entered);
            }
            // SAFETY: `context` is a valid place, and `entered` releases what is retained.
            check("cuDevicePrimaryCtxRetain", unsafe {
                (self.retain_primary)(&mut context, device)
            })?;
            entered.retained = Some(device);
        }
        // SAFETY: the context came from this driver, and `entered` pops it.
        check("cuCtxPushCurrent", unsafe { (self.push_context)(context) })?;
        entered.pushed = true;
        Ok(entered)
    }

    pub fn can_export(&self) -> bool {
        self.export.is_some()
    }
}

/// Undoes, when dropped, whatever was done to make a context current.
pub struct EnteredContext<'a> {
    driver: &'a Driver,
    retained: Option<Device>,
    pushed: bool,
}

impl EnteredContext<'_> {
    /// Exports the span as a dma-buf. The span must not run into an unmapped part of a pool, where
    /// the driver crashes.
    pub fn export(&self, span: &Range, mapping: Mapping) -> Result<OwnedFd, Status> {
        let flags = if mapping == Mapping::Pcie { MAPPING_TYPE_PCIE } else { 0 };
        let export = self.driver.export.ok_or(ERROR_NOT_SUPPORTED)?;
        let mut fd = -1;
        // SAFETY: `fd` is a valid place, and on success a new descriptor that is ours to close.
        unsafe {
            match export(&mut fd, span.start, span.len(), HANDLE_TYPE_DMA_BUF_FD, flags.into()) {
                SUCCESS if fd >= 0 => Ok(OwnedFd::from_raw_fd(fd)),
                status => Err(status),
            }
        }
    }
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
