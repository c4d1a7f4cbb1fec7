//! The part of `cuda.h` that the shim uses. Tests check it against `cudarc`, which the library
//! cannot use because it loads libcuda.

use std::ffi::{c_int, c_uint, c_void};

pub type Status = u32;
pub type Context = *mut c_void;
pub type Device = c_int;

pub const SUCCESS: Status = 0;
pub const ERROR_INVALID_VALUE: Status = 1;
pub const ERROR_NOT_INITIALIZED: Status = 3;
pub const ERROR_DEINITIALIZED: Status = 4;
pub const ERROR_STUB_LIBRARY: Status = 34;
pub const ERROR_NO_DEVICE: Status = 100;
pub const ERROR_INVALID_CONTEXT: Status = 201;
pub const ERROR_NOT_SUPPORTED: Status = 801;

pub const POINTER_CONTEXT: u32 = 1;
pub const POINTER_MEMORY_TYPE: u32 = 2;
pub const POINTER_BUFFER_ID: u32 = 7;
pub const POINTER_IS_MANAGED: u32 = 8;
pub const POINTER_DEVICE_ORDINAL: u32 = 9;
pub const POINTER_RANGE_START_ADDR: u32 = 11;
pub const POINTER_RANGE_SIZE: u32 = 12;
pub const POINTER_MEMPOOL_HANDLE: u32 = 17;
pub const POINTER_MAPPING_SIZE: u32 = 18;
pub const POINTER_MAPPING_BASE_ADDR: u32 = 19;
pub const MEMORY_TYPE_DEVICE: u32 = 2;
pub const DEVICE_INTEGRATED: u32 = 18;
pub const DEVICE_PCI_BUS: u32 = 33;
pub const DEVICE_PCI_SLOT: u32 = 34;
pub const DEVICE_PCI_DOMAIN: u32 = 50;
pub const DEVICE_USES_HOST_PAGE_TABLES: u32 = 100;
pub const DEVICE_DMA_BUF_SUPPORTED: u32 = 124;
pub const HANDLE_TYPE_DMA_BUF_FD: u32 = 1;
pub const MAPPING_TYPE_PCIE: u32 = 1;

pub type PointerGetAttributes =
    unsafe extern "C" fn(c_uint, *const u32, *const *mut c_void, usize) -> Status;
pub type CtxPushCurrent = unsafe extern "C" fn(Context) -> Status;
pub type CtxPopCurrent = unsafe extern "C" fn(*mut Context) -> Status;
pub type DeviceGet = unsafe extern "C" fn(*mut Device, c_int) -> Status;
pub type DeviceGetAttribute = unsafe extern "C" fn(*mut c_int, u32, Device) -> Status;
pub type PrimaryCtxGetState = unsafe extern "C" fn(Device, *mut c_uint, *mut c_int) -> Status;
pub type PrimaryCtxRetain = unsafe extern "C" fn(*mut Context, Device) -> Status;
pub type PrimaryCtxRelease = unsafe extern "C" fn(Device) -> Status;
pub type GetHandleForAddressRange =
    unsafe extern "C" fn(*mut c_int, usize, usize, u32, u64) -> Status;
