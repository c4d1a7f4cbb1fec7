//! Finds and opens NICs.

use crate::transport;
use anyhow::{Context, Result, ensure};
use diagnosis::NicLimits;
use fabric::Abilities;
use ibverbs_sys::*;
use std::ffi::CStr;
use std::io::Error;

/// An open NIC, with one protection domain.
pub struct Nic {
    pub name: String,
    pub context: *mut ibv_context,
    pub pd: *mut ibv_pd,
    pub abilities: Abilities,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Sync for Nic {}

fn with_devices<T>(visit: impl FnOnce(Vec<(String, *mut ibv_device)>) -> T) -> T {
    let mut count = 0;
    // SAFETY: the list has `count` named devices, and is freed only after the visit. It is null
    // where the kernel has no RDMA support, which is the same as no NIC.
    unsafe {
        let list = ibv_get_device_list(&mut count);
        if list.is_null() {
            return visit(Vec::new());
        }
        let devices = std::slice::from_raw_parts(list, count as usize).iter();
        let result = visit(
            devices
                .map(|&device| {
                    (CStr::from_ptr(ibv_get_device_name(device)).to_string_lossy().into(), device)
                })
                .collect(),
        );
        ibv_free_device_list(list);
        result
    }
}

impl Nic {
    pub fn names() -> Vec<String> {
        with_devices(|devices| devices.into_iter().map(|(name, _)| name).collect())
    }

    pub fn open(name: &str) -> Result<Self> {
        with_devices(|devices| {
            let (name, device) = devices
                .into_iter()
                .find(|(found, _)| found == name)
                .with_context(|| format!("no NIC is named {name}"))?;
            // SAFETY: the device is in the live list, and the context is checked before it is used.
            unsafe {
                let context = ibv_open_device(device);
                ensure!(!context.is_null(), "cannot open {name}: {}", Error::last_os_error());
                let pd = ibv_alloc_pd(context);
                ensure!(
                    !pd.is_null(),
                    "cannot make a protection domain on {name}: {}",
                    Error::last_os_error()
                );
                Ok(Self { name, context, pd, abilities: transport::abilities(context) })
            }
        })
    }

    pub fn attributes(&self) -> Result<ibv_device_attr> {
        let mut attributes = ibv_device_attr::default();
        // SAFETY: the context is open, and `attributes` is a valid place.
        let errno = unsafe { ibv_query_device(self.context, &mut attributes) };
        ensure!(errno == 0, "cannot query {}: {}", self.name, Error::from_raw_os_error(errno));
        Ok(attributes)
    }

    /// Local write, and those of remote write and read that the NIC has. EFA refuses a region that
    /// asks for more.
    pub fn rights(&self) -> u32 {
        use ibv_access_flags as Right;
        let Abilities { can_read, can_write, .. } = self.abilities;
        Right::IBV_ACCESS_LOCAL_WRITE.0
            | if can_write { Right::IBV_ACCESS_REMOTE_WRITE.0 } else { 0 }
            | if can_read { Right::IBV_ACCESS_REMOTE_READ.0 } else { 0 }
    }

    pub fn can_move_bytes(&self) -> bool {
        self.abilities.transport.is_some()
    }

    pub fn limits(&self) -> Result<NicLimits> {
        let attributes = self.attributes()?;
        let has_atomics = attributes.atomic_cap != IBV_ATOMIC_NONE;
        Ok(NicLimits { max_mr_size: attributes.max_mr_size, has_atomics })
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        // SAFETY: regions and queue pairs borrow the NIC, so none is left.
        unsafe {
            ibv_dealloc_pd(self.pd);
            ibv_close_device(self.context);
        }
    }
}
