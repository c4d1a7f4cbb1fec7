//! The few requests of NVIDIA's kernel modules that the shim reads. No header of theirs is packaged,
//! so the conformance suite checks these against the real driver.

/// The major number of `/dev/nvidiactl` and of each GPU's node.
pub const NVIDIA_MAJOR: u32 = 195;

/// `UVM_MAP_EXTERNAL_ALLOCATION` is a bare number, which holds no size.
pub const UVM_MAP: u32 = 33;
// These two are known by their type and number.
pub const RM_FREE: u16 = 0x4629;
pub const EXPORT_TO_DMABUF: u16 = 0x46d9;

/// The start of `UVM_MAP`'s argument. A list of GPUs follows it, and then a [`MapTail`].
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct MapHead {
    pub base: usize,
    pub length: usize,
    pub offset: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct MapTail {
    pub gpu_count: u64,
    /// A descriptor of `/dev/nvidiactl`.
    pub control_fd: i32,
    pub client: u32,
    pub object: u32,
    pub status: u32,
}

/// The list has room for 32 GPUs up to driver 550.40.07, and for 256 since.
pub const GPU_LIST_LENGTHS: [u64; 2] = [32, 256];
pub const GPU_ENTRY_SIZE: u64 = 36;

/// `NVOS00_PARAMETERS`
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct RmFree {
    pub client: u32,
    pub parent: u32,
    pub object: u32,
    pub status: u32,
}

/// The start of `nv_ioctl_export_to_dma_buf_fd_t`. A large export takes several requests, and
/// `first_index` counts the objects of the earlier ones.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ExportHead {
    pub fd: i32,
    pub client: u32,
    pub total_objects: u32,
    pub objects: u32,
    pub first_index: u32,
}

/// Where an export's list of objects and its list of offsets start, for each size of the request.
/// Driver 570 put the mapping's type before them.
pub fn export_lists(request: u32) -> Option<(u64, u64)> {
    match request >> 16 & 0x3fff {
        2600 => Some((32, 544)),
        2608 => Some((36, 552)),
        _ => None,
    }
}
