//! The few requests of amdgpu and KFD that the shim reads or sends. A test checks them against the
//! kernel's headers.

pub const DRM_MAJOR: u32 = 226;

// The structs of these requests grow between releases, so each is known by its type and number.
pub const GEM_CLOSE: u16 = 0x6409;
pub const GEM_VA: u16 = 0x6448;
pub const KFD_ACQUIRE_VM: u16 = 0x4b15;
pub const KFD_ALLOCATE: u16 = 0x4b16;
pub const KFD_FREE: u16 = 0x4b17;
pub const KFD_EXPORT: u16 = 0x4b24;

pub const VERSION: u32 = 0xc040_6400;
pub const PRIME_HANDLE_TO_FD: u32 = 0xc00c_642d;

pub const VA_OP_MAP: u32 = 1;
pub const VA_OP_UNMAP: u32 = 2;
pub const VA_OP_CLEAR: u32 = 3;
pub const VA_OP_REPLACE: u32 = 4;
/// A sparse mapping, which has no buffer.
pub const VM_PAGE_PRT: u32 = 1 << 4;

/// The part of `struct drm_amdgpu_gem_va` that every release has.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct GemVa {
    pub handle: u32,
    pub padding: u32,
    pub operation: u32,
    pub flags: u32,
    pub address: usize,
    pub offset: u64,
    pub size: usize,
}

/// The start of `struct kfd_ioctl_alloc_memory_of_gpu_args`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct KfdAllocate {
    /// This is 0 for VMM memory, which gets its addresses later.
    pub address: usize,
    pub size: usize,
    pub handle: u64,
}

/// `struct kfd_ioctl_export_dmabuf_args`
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct KfdExport {
    pub handle: u64,
    pub flags: u32,
    pub fd: i32,
}

/// `struct drm_prime_handle`
#[repr(C)]
pub struct PrimeHandle {
    pub handle: u32,
    pub flags: i32,
    pub fd: i32,
}

/// `struct drm_version`
#[repr(C)]
pub struct Version {
    pub numbers: [i32; 3],
    pub name_length: usize,
    pub name: *mut u8,
    pub date_and_description: [usize; 4],
}
