//! The few libibverbs structs that the shim reads. Tests check them against `ibverbs-sys`, which the
//! library cannot use because it links libibverbs.

use std::ffi::{c_char, c_int, c_uint};

#[repr(C)]
pub struct ProtectionDomain {
    pub context: *mut Context,
}

#[repr(C)]
pub struct Context {
    pub device: *const Device,
    ops: [usize; 32],
    pub cmd_fd: c_int,
    async_fd_and_vectors: [c_int; 2],
    mutex: libc::pthread_mutex_t,
    /// This is all ones when the context is the last field of a `struct verbs_context`.
    pub abi_compat: usize,
}

/// `verbs_context.create_cq_ex` lies this many words before the context.
pub const CREATE_CQ_EX_WORDS_BEFORE: usize = 15;

#[repr(C)]
pub struct Device {
    ops: [usize; 2],
    node_and_transport: [c_int; 2],
    pub name: [c_char; 64],
}

#[repr(C)]
pub struct DeviceAttr {
    firmware_and_guids: [u64; 10],
    pub max_mr_size: u64,
    queue_limits: [u32; 19],
    pub atomic_cap: u32,
    rest: [u64; 8],
}

#[repr(C)]
pub struct Mr {
    pub context: *mut Context,
    pd: *mut ProtectionDomain,
    pub addr: usize,
    length: usize,
    pub handle: u32,
    pub lkey: u32,
}

/// `struct ibv_mr_init_attr` as of rdma-core 59. Only the fields that `comp_mask` names are set.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct MrInitAttr {
    pub length: usize,
    pub access: c_uint,
    pub comp_mask: u64,
    pub iova: u64,
    pub addr: usize,
    pub fd: c_int,
    pub fd_offset: u64,
    pub dmah: usize,
}

pub const MASK_IOVA: u64 = 1;
pub const MASK_ADDR: u64 = 2;
pub const MASK_FD: u64 = 4;
pub const MASK_FD_OFFSET: u64 = 8;
pub const MASK_DMAH: u64 = 16;

impl MrInitAttr {
    /// A copy of the fields in use. `None` if the mask names a field that is newer than this struct.
    ///
    /// # Safety
    /// `theirs` is null, or valid for `ibv_reg_mr_ex`.
    pub unsafe fn read(theirs: *const Self) -> Option<Self> {
        const KNOWN: u64 = MASK_IOVA | MASK_ADDR | MASK_FD | MASK_FD_OFFSET | MASK_DMAH;
        // SAFETY: beyond the first three fields, only those that the mask names are read.
        unsafe {
            if theirs.is_null() || (*theirs).comp_mask & !KNOWN != 0 {
                return None;
            }
            let comp_mask = (*theirs).comp_mask;
            let has = |field| comp_mask & field != 0;
            let addr = if has(MASK_ADDR) { (*theirs).addr } else { 0 };
            Some(Self {
                length: (*theirs).length,
                access: (*theirs).access,
                comp_mask,
                iova: if has(MASK_IOVA) { (*theirs).iova } else { addr as u64 },
                addr,
                fd: if has(MASK_FD) { (*theirs).fd } else { -1 },
                fd_offset: if has(MASK_FD_OFFSET) { (*theirs).fd_offset } else { 0 },
                dmah: if has(MASK_DMAH) { (*theirs).dmah } else { 0 },
            })
        }
    }

    pub fn is_by_address(&self) -> bool {
        self.comp_mask & !(MASK_IOVA | MASK_DMAH) == MASK_ADDR
    }

    pub fn is_by_descriptor(&self) -> bool {
        self.comp_mask & !MASK_DMAH == MASK_FD | MASK_FD_OFFSET | MASK_IOVA
    }

    pub fn dma_handle(&self) -> Option<usize> {
        (self.comp_mask & MASK_DMAH != 0).then_some(self.dmah)
    }
}

type Pd = *mut ProtectionDomain;
pub type RegMr = unsafe extern "C" fn(Pd, usize, usize, c_uint) -> *mut Mr;
pub type RegMrIova = unsafe extern "C" fn(Pd, usize, usize, u64, c_uint) -> *mut Mr;
pub type RegMrEx = unsafe extern "C" fn(Pd, *mut MrInitAttr) -> *mut Mr;
pub type RegDmabufMr = unsafe extern "C" fn(Pd, u64, usize, u64, c_int, c_uint) -> *mut Mr;
pub type DeregMr = unsafe extern "C" fn(*mut Mr) -> c_int;
pub type QueryDevice = unsafe extern "C" fn(*mut Context, *mut DeviceAttr) -> c_int;
