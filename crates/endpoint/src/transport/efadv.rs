//! EFA's own verbs, which are in its provider, libefa.

use ibverbs_sys::{ibv_context, ibv_qp, ibv_qp_init_attr_ex};
use std::ffi::{CStr, c_int};
use std::ptr::NonNull;

pub const CAN_READ: u32 = 1 << 0;
/// libefa reports this only from rdma-core 46.
pub const CAN_WRITE: u32 = 1 << 3;

/// `struct efadv_device_attr`
#[repr(C)]
#[derive(Default)]
pub struct DeviceAttributes {
    comp_mask: u64,
    queue_limits: [u32; 4],
    pub device_caps: u32,
    pub max_rdma_size: u32,
}

/// `struct efadv_qp_init_attr`. All zeros ask for SRD.
#[repr(C)]
#[derive(Default)]
struct PairAttributes([u64; 2]);

type QueryDevice = unsafe extern "C" fn(*mut ibv_context, *mut DeviceAttributes, u32) -> c_int;
type CreatePair = unsafe extern "C" fn(
    *mut ibv_context,
    *mut ibv_qp_init_attr_ex,
    *mut PairAttributes,
    u32,
) -> *mut ibv_qp;

#[derive(Clone, Copy)]
pub struct Libefa {
    query_device: QueryDevice,
    create_pair: CreatePair,
}

impl Libefa {
    /// The copy that libibverbs has loaded. Any other would not recognise its devices.
    pub fn loaded() -> Option<Self> {
        // SAFETY: all are C strings, and the types are the functions' own. The handle is never
        // closed, so the addresses stay valid.
        unsafe {
            let library = libc::dlopen(c"libefa.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
            let library = NonNull::new(library)?.as_ptr();
            let find = |name: &CStr| NonNull::new(libc::dlsym(library, name.as_ptr()));
            Some(Self {
                query_device: std::mem::transmute_copy(&find(c"efadv_query_device")?),
                create_pair: std::mem::transmute_copy(&find(c"efadv_create_qp_ex")?),
            })
        }
    }

    /// Gives `None` if the device is not an EFA.
    ///
    /// # Safety
    /// The context is open.
    pub unsafe fn query_device(self, context: *mut ibv_context) -> Option<DeviceAttributes> {
        let mut attributes = DeviceAttributes::default();
        let size = size_of::<DeviceAttributes>() as u32;
        // SAFETY: the caller vouches for the context, and libefa fills no more than `size` bytes.
        let errno = unsafe { (self.query_device)(context, &mut attributes, size) };
        (errno == 0).then_some(attributes)
    }

    /// # Safety
    /// The context is open, and what the attributes point to is live.
    pub unsafe fn create_srd_pair(
        self,
        context: *mut ibv_context,
        attributes: &mut ibv_qp_init_attr_ex,
    ) -> *mut ibv_qp {
        let size = size_of::<PairAttributes>() as u32;
        // SAFETY: the caller vouches for the arguments, and libefa reads no more than `size` bytes.
        unsafe { (self.create_pair)(context, attributes, &mut PairAttributes::default(), size) }
    }
}
