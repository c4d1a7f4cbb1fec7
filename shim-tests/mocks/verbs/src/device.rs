//! NICs, contexts and protection domains. `MOCK_NICS` is `name[:quirk=value]...,...`.

use crate::region::Memory;
use crate::{enter, pointer, queues};
use ibverbs_sys::*;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::ffi::c_char;
use std::mem::offset_of;
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

#[repr(C)]
pub struct Nic {
    device: ibv_device,
    quirks: HashMap<String, u64>,
    pub registered: AtomicU64,
}

impl Nic {
    fn parse(description: &str) -> Self {
        let mut parts = description.split(':');
        let mut device = ibv_device::default();
        device
            .name
            .iter_mut()
            .zip(parts.next().unwrap_or_default().bytes())
            .for_each(|(to, from)| *to = from as c_char);
        let quirks = parts.map(|quirk| quirk.split_once('=').expect("a quirk is name=number"));
        let quirks: HashMap<String, u64> = quirks
            .map(|(name, value)| (name.into(), value.parse().expect("a quirk is name=number")))
            .collect();
        device.transport_type = quirks.get("transport").map_or(IBV_TRANSPORT_IB, |&kind| kind as _);
        Self { device, quirks, registered: AtomicU64::new(0) }
    }

    pub fn quirk(&self, name: &str) -> Option<u64> {
        self.quirks.get(name).copied()
    }

    pub fn max_mr_size(&self) -> u64 {
        self.quirk("max_mr_size").unwrap_or(u64::MAX)
    }
}

/// The tail of `struct verbs_context`, whose last field is the public context.
#[repr(C)]
struct Context {
    nic: &'static Nic,
    create_cq_ex: extern "C" fn() -> usize,
    later_fields: [usize; 14],
    public: ibv_context,
}

/// Points into this copy of the library, as the real one does.
extern "C" fn create_cq_ex() -> usize {
    pointer::<u8>(Err(libc::EOPNOTSUPP)) as usize
}

#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct ContextHandle(pub *mut ibv_context);

impl ContextHandle {
    fn outer(self) -> *mut Context {
        self.0.wrapping_byte_sub(offset_of!(Context, public)).cast()
    }

    pub fn nic(self) -> &'static Nic {
        // SAFETY: C callers pass what `ibv_open_device` returned.
        let context = unsafe { &*self.outer() };
        // A real copy would run the wrong entry of its private table.
        assert!(
            context.create_cq_ex as usize == create_cq_ex as *const () as usize,
            "another libibverbs made this context"
        );
        context.nic
    }
}

#[repr(C)]
pub struct Domain {
    public: ibv_pd,
    pub regions: Mutex<HashMap<u32, Arc<Memory>>>,
}

impl Domain {
    pub fn context(&self) -> ContextHandle {
        ContextHandle(self.public.context)
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(count: Option<&mut i32>) -> *const Option<&'static Nic> {
    static NICS: LazyLock<Vec<Option<&Nic>>> = LazyLock::new(|| {
        let nics = std::env::var("MOCK_NICS").unwrap_or("mock0".into());
        let nics =
            nics.split_terminator(',').map(|nic| Some(&*Box::leak(Box::new(Nic::parse(nic)))));
        nics.chain([None]).collect()
    });
    *count.unwrap_or(&mut 0) = NICS.len() as i32 - 1;
    NICS.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_device_list(_list: usize) {}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(nic: &Nic) -> *const c_char {
    nic.device.name.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(nic: &'static Nic) -> *mut ibv_context {
    if let Err(errno) = enter("ibv_open_device") {
        return pointer(Err(errno));
    }
    let (device, abi_compat) = ((&raw const nic.device).cast_mut(), usize::MAX as _);
    // Far above any real descriptor, and different for each context.
    static NEXT_FD: AtomicI32 = AtomicI32::new(1 << 30);
    let cmd_fd = NEXT_FD.fetch_add(1, SeqCst);
    let public =
        ibv_context { device, cmd_fd, ops: queues::operations(), abi_compat, ..Default::default() };
    &raw mut Box::leak(Box::new(Context { nic, create_cq_ex, later_fields: [0; _], public })).public
}

#[unsafe(no_mangle)]
extern "C" fn ibv_close_device(context: ContextHandle) -> i32 {
    // SAFETY: `ibv_open_device` leaked this box.
    drop(unsafe { Box::from_raw(context.outer()) });
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_device(context: ContextHandle, attributes: &mut ibv_device_attr) -> i32 {
    *attributes = ibv_device_attr {
        max_mr_size: context.nic().max_mr_size(),
        phys_port_cnt: 1,
        atomic_cap: match context.nic().quirk("atomics_errno") {
            Some(_) => IBV_ATOMIC_NONE,
            None => IBV_ATOMIC_HCA,
        },
        ..Default::default()
    };
    enter("ibv_query_device").err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_port(
    context: ContextHandle,
    port: u8,
    attributes: &mut ibv_port_attr,
) -> i32 {
    let nic = context.nic();
    attributes.state = if nic.quirk("down").is_some() {
        ibv_port_state::IBV_PORT_DOWN
    } else {
        ibv_port_state::IBV_PORT_ACTIVE
    };
    (attributes.active_mtu, attributes.gid_tbl_len) = (IBV_MTU_1024, 4);
    (attributes.link_layer, attributes.lid) =
        if nic.quirk("infiniband").is_some() { (1, 7) } else { (2, 0) };
    attributes.flags = nic.quirk("grh_required").is_some().into();
    if port == 1 { 0 } else { libc::EINVAL }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid(
    _context: ContextHandle,
    _port: u8,
    index: i32,
    gid: &mut [u8; 16],
) -> i32 {
    // A link-local address, an IPv4 one, and empty entries.
    let table: [u128; 4] = [0xfe80 << 112 | 1, 0xffff_c000_0201, 0, 0];
    table.get(index as usize).map(|entry| *gid = entry.to_be_bytes()).map_or(-1, |()| 0)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: ContextHandle) -> Box<Domain> {
    Box::new(Domain { public: ibv_pd { context: context.0, handle: 0 }, regions: Mutex::default() })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dealloc_pd(domain: Box<Domain>) -> i32 {
    assert!(domain.regions.lock().is_empty(), "a region outlives its protection domain");
    0
}
