//! The part of ROCm's HSA interface that this project uses. It links nothing: callers find the
//! functions at run time. A test checks every constant and layout against the real headers.
//!
//! C enums are plain integers here, because runtimes return values that their headers lack.
#![no_std]

use core::ffi::{c_int, c_void};

pub type Status = u32;

/// Declares constants, and lists them for the test that compares them with the headers.
macro_rules! header_constants {
    ($($name:ident = $value:expr;)*) => {
        $(pub const $name: u32 = $value;)*
        #[doc(hidden)]
        pub const HEADER_CONSTANTS: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

header_constants! {
    HSA_STATUS_SUCCESS = 0;
    HSA_STATUS_ERROR = 0x1000;
    HSA_STATUS_ERROR_INVALID_ARGUMENT = 0x1001;
    HSA_STATUS_ERROR_INVALID_ALLOCATION = 0x1003;
    HSA_STATUS_ERROR_INVALID_AGENT = 0x1004;
    HSA_STATUS_ERROR_OUT_OF_RESOURCES = 0x1008;
    HSA_STATUS_ERROR_NOT_INITIALIZED = 0x100B;

    HSA_EXT_POINTER_TYPE_UNKNOWN = 0;
    HSA_EXT_POINTER_TYPE_HSA = 1;
    HSA_EXT_POINTER_TYPE_LOCKED = 2;
    HSA_EXT_POINTER_TYPE_GRAPHICS = 3;
    HSA_EXT_POINTER_TYPE_IPC = 4;

    HSA_AGENT_INFO_DEVICE = 17;
    HSA_AMD_AGENT_INFO_BDFID = 0xA006;
    HSA_AMD_AGENT_INFO_DOMAIN = 0xA00F;

    HSA_DEVICE_TYPE_CPU = 0;
    HSA_DEVICE_TYPE_GPU = 1;
}

// ROCr has returned this one since 2022, though the 6.3 headers lack it.
pub const HSA_EXT_POINTER_TYPE_RESERVED_ADDR: u32 = 5;
// Added after ROCm 7.0.
pub const HSA_EXT_POINTER_TYPE_HSA_VMEM: u32 = 6;

/// `hsa_agent_t`. It is valid only with the copy of the runtime that returned it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Agent {
    pub handle: u64,
}

/// `hsa_amd_pointer_info_t`. The runtime writes no more than `size` bytes of it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct PointerInfo {
    pub size: u32,
    pub kind: u32,
    pub agent_base_address: usize,
    pub host_base_address: usize,
    pub size_in_bytes: usize,
    pub user_data: usize,
    pub agent_owner: Agent,
    pub global_flags: u32,
    /// Padding through ROCm 7.0, where it reads 0.
    pub registered: u8,
}

/// `hsa_amd_pointer_info`
pub type GetPointerInfo = unsafe extern "C" fn(
    pointer: *const c_void,
    info: *mut PointerInfo,
    allocate: Option<unsafe extern "C" fn(usize) -> *mut c_void>,
    accessible_count: *mut u32,
    accessible: *mut *mut Agent,
) -> Status;

/// `hsa_agent_get_info`
pub type GetAgentInfo =
    unsafe extern "C" fn(agent: Agent, attribute: u32, value: *mut c_void) -> Status;

/// `hsa_amd_portable_export_dmabuf`, in ROCm 5.6 and later.
pub type ExportDmabuf = unsafe extern "C" fn(
    pointer: *const c_void,
    size: usize,
    fd: *mut c_int,
    offset: *mut u64,
) -> Status;

/// `hsa_amd_vmem_get_access`, in ROCm 6.0 and later.
pub type VmemGetAccess =
    unsafe extern "C" fn(address: *mut c_void, permissions: *mut u32, agent: Agent) -> Status;
