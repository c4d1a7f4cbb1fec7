//! The handle of a region, where it lies in a program's request or in the kernel's answer.

use super::BAD_ADDRESS;
use crate::callers_memory;
use crate::gpu::KernelRegion;
use crate::policy::MadeRegion;
use diagnosis::Errno;
use std::os::fd::RawFd;

/// The handle by which a request names a region.
#[derive(Clone, Copy, Debug)]
pub struct HandleField {
    pub address: u64,
    pub value: u32,
}

impl HandleField {
    /// Calls `send` while the request holds `handle`, and then leaves the request as it was.
    pub fn send_with(
        self,
        handle: u32,
        send: impl FnOnce() -> Result<(), Errno>,
    ) -> Result<(), Errno> {
        if handle == self.value {
            return send();
        }
        callers_memory::write(self.address, &[handle]).ok_or(BAD_ADDRESS)?;
        let result = send();
        callers_memory::write(self.address, &[self.value]);
        result
    }
}

/// A region whose handle and key have been written to the program, at these addresses.
pub struct AnsweredRegion {
    pub device: RawFd,
    pub handle_at: u64,
    pub lkey_at: Option<u64>,
}

impl MadeRegion for AnsweredRegion {
    fn in_kernel(&self) -> KernelRegion {
        KernelRegion {
            device: self.device,
            handle: callers_memory::read(self.handle_at).unwrap_or_default(),
            lkey: self.lkey_at.and_then(callers_memory::read),
        }
    }

    fn set_handle(&self, handle: u32) {
        callers_memory::write(self.handle_at, &[handle]);
    }
}
