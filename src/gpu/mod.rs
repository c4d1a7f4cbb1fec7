//! GPU memory: whose it is, and its dma-buf. A vendor is one module and one line in `LIBRARIES`.

mod budget;
mod cuda;
mod dmabuf;
mod file;
mod kept;
mod mapping_change;
mod rocm;
mod runtimes;
mod shared;
mod vmm_regions;

pub use budget::with_permit;
pub use dmabuf::export;
pub use file::FileStatus;
pub use mapping_change::{Doubt, MappingChange, StaleRegion};
pub use runtimes::LoadedRuntimes;
pub use vmm_regions::{VmmRegion, watch};

use crate::loader::Object;
use diagnosis::mapping::Mapping;
use diagnosis::{Cause, Errno, Refusal};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

static LIBRARIES: [RuntimeLibrary; 2] = [rocm::LIBRARY, cuda::LIBRARY];

/// Addresses that are known to be neither empty nor wrapping.
pub type Range = std::ops::Range<usize>;

/// `None` is host memory, which includes pinned and managed memory.
pub type Classification = Result<Option<Box<dyn DeviceMemory>>, Refusal>;

struct RuntimeLibrary {
    /// Its file name, up to its version or a wheel's hash.
    stem: &'static str,
    /// Reads its symbols, and calls none of them.
    resolve: fn(&Object) -> Option<Box<dyn Runtime>>,
}

/// One loaded copy of a GPU runtime. Nothing here may initialise it.
trait Runtime: Send + Sync {
    /// One that the program has not started owns nothing.
    fn has_started(&self) -> bool;
    /// Whether any of its memory can have [`Properties::has_host_alias`].
    fn can_have_host_aliases(&self) -> bool {
        false
    }
    fn classify(&self, address: usize) -> Classification;
    /// The VMM memory at `range`, if a program's own dma-buf is that memory as far as can be told.
    fn find_vmm_behind(
        &self,
        range: &Range,
        location: DmabufLocation,
    ) -> Option<Box<dyn DeviceMemory>>;
}

/// All of them together.
pub trait Runtimes {
    fn classify(&self, address: usize) -> Classification;
    /// Asks only the runtimes that have such memory, which most processes do not load.
    fn find_memory_with_host_alias(&self, address: usize) -> Option<Box<dyn DeviceMemory>>;
    fn find_vmm_behind(
        &self,
        range: &Range,
        location: DmabufLocation,
    ) -> Option<Box<dyn DeviceMemory>>;
}

pub struct Export {
    pub fd: OwnedFd,
    /// Of the range's first byte.
    pub offset: u64,
}

impl Export {
    fn location(&self) -> DmabufLocation {
        DmabufLocation { fd: self.fd.as_raw_fd(), offset: self.offset }
    }
}

/// A region as the kernel knows it, and so the same by whichever route it is deregistered.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RegionKey {
    /// The descriptor of its NIC's context.
    pub device: RawFd,
    pub handle: u32,
}

/// A place in a dma-buf. The descriptor is borrowed, and may be invalid if it is the program's.
#[derive(Clone, Copy, Debug)]
pub struct DmabufLocation {
    pub fd: RawFd,
    pub offset: u64,
}

impl DmabufLocation {
    /// A NIC that takes dma-bufs answers this one with EBADF.
    pub const PROBE: Self = Self { fd: -1, offset: 0 };
}

#[derive(Clone, Copy, Default)]
pub struct Properties {
    pub vendor: &'static str,
    /// The program can unmap it, and map other memory at the same address.
    pub is_vmm: bool,
    /// Its addresses are also host pages, which the GPU never sees.
    pub has_host_alias: bool,
    /// Every export of a buffer is the same dma-buf, so that a program can drop the offset.
    pub exports_whole_buffers: bool,
    /// That driver may move it to system RAM when a NIC maps it.
    pub is_amdgpus: bool,
}

pub trait DeviceMemory {
    fn properties(&self) -> Properties;

    /// The GPU's name in traces.
    fn gpu(&self) -> String;

    fn pci_address(&self) -> Option<String>;

    /// Whether the GPU is also reached through the CPU, and so has two mappings.
    fn is_coherent(&self) -> bool {
        false
    }

    /// Refuses memory that this runtime can never export.
    fn check_exportable(&self) -> Result<(), Cause>;

    /// A number that changes if any of the range is freed or remapped. Only a vendor that gives
    /// one has its exports shared.
    fn memory_id(&self, _range: &Range) -> Option<u64> {
        None
    }

    /// A dma-buf that holds `range`.
    fn export(&self, range: &Range, mapping: Mapping) -> Result<Export, Refusal>;
}

/// Drops what is kept for a region, if `call` succeeds in deregistering it.
pub fn deregister<T>(
    region: RegionKey,
    call: impl FnOnce() -> Result<T, Errno>,
) -> Result<T, Errno> {
    // This comes first because the kernel may give the handle to another thread's region at once.
    let watched = vmm_regions::stop_watching(region);
    let result = call();
    if result.is_ok() {
        shared::region_is_gone(region);
    } else if let Some(watched) = watched {
        watch(watched);
    }
    result
}

/// Closing a context takes its regions with it.
pub fn device_is_closed(device: RawFd) {
    shared::device_is_closed(device);
    vmm_regions::device_is_closed(device);
}

/// For a forked child.
pub fn forget_parent() {
    budget::forget_parent();
    rocm::forget_parent();
    shared::forget_parent();
    vmm_regions::forget_parent();
}
