//! NICs and their ports.

use anyhow::{Context, Result, bail, ensure};
use diagnosis::NicLimits;
use ibverbs_sys::*;
use std::ffi::CStr;
use std::io::Error;
use std::net::Ipv6Addr;

/// An open NIC, with one protection domain.
pub struct Nic {
    pub name: String,
    pub context: *mut ibv_context,
    pub pd: *mut ibv_pd,
}

// SAFETY: libibverbs is thread-safe.
unsafe impl Sync for Nic {}

pub struct Port {
    pub number: u8,
    pub attributes: ibv_port_attr,
}

impl Port {
    pub fn is_active(&self) -> bool {
        self.attributes.state == ibv_port_state::IBV_PORT_ACTIVE
    }

    /// InfiniBand routes by LID, unless the port says otherwise. RoCE has none.
    pub fn needs_gid(&self) -> bool {
        const IBV_QPF_GRH_REQUIRED: u8 = 1;
        self.attributes.link_layer == IBV_LINK_LAYER_ETHERNET as u8
            || self.attributes.flags & IBV_QPF_GRH_REQUIRED != 0
    }
}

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
                Ok(Self { name, context, pd })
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

    /// EFA has no RC queue pairs, and iWARP makes them only through its connection manager.
    pub fn has_rc(&self) -> bool {
        // SAFETY: an open context points to its device.
        unsafe { (*(*self.context).device).transport_type == IBV_TRANSPORT_IB }
    }

    pub fn limits(&self) -> Result<NicLimits> {
        let attributes = self.attributes()?;
        let has_atomics = attributes.atomic_cap != IBV_ATOMIC_NONE;
        Ok(NicLimits { max_mr_size: attributes.max_mr_size, has_atomics })
    }

    pub fn port(&self, number: u8) -> Result<Port> {
        let mut attributes = ibv_port_attr::default();
        // SAFETY: the context is open, and the exported function fills a prefix of this struct.
        let errno = unsafe { ibv_query_port(self.context, number, (&raw mut attributes).cast()) };
        ensure!(errno == 0, "{} has no port {number}", self.name);
        Ok(Port { number, attributes })
    }

    pub fn first_active_port(&self) -> Result<Option<Port>> {
        Ok((1..=self.attributes()?.phys_port_cnt)
            .filter_map(|number| self.port(number).ok())
            .find(Port::is_active))
    }

    pub fn gid(&self, port: &Port, index: u8) -> Option<Ipv6Addr> {
        let mut gid = [0u8; 16];
        let mut aligned = ibv_gid::default();
        // SAFETY: the context is open, and every view of the union is plain bytes.
        unsafe {
            if ibv_query_gid(self.context, port.number, index.into(), &mut aligned) == 0 {
                gid = aligned.raw;
            }
        }
        Some(Ipv6Addr::from(gid)).filter(|gid| !gid.is_unspecified())
    }

    /// Prefers what fabrics route: RoCE v2, then IPv4, then any address that is not link-local.
    pub fn best_gid_index(&self, port: &Port) -> Result<u8> {
        let is_v2 = |index| {
            let path = format!(
                "/sys/class/infiniband/{}/ports/{}/gid_attrs/types/{index}",
                self.name, port.number
            );
            std::fs::read_to_string(path).is_ok_and(|kind| kind.contains("v2"))
        };
        let entries = (0..=u8::MAX)
            .take(port.attributes.gid_tbl_len as usize)
            .filter_map(|index| Some((index, self.gid(port, index)?)));
        match entries.min_by_key(|&(index, gid)| {
            (!is_v2(index), gid.to_ipv4_mapped().is_none(), gid.is_unicast_link_local())
        }) {
            Some((index, _)) => Ok(index),
            None => bail!(
                "port {} of {} has no GID; give its network interface an address",
                port.number,
                self.name
            ),
        }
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
