//! Tells GPU memory from host memory, and exports it as a dma-buf. Each vendor has a module here,
//! and an entry in `LIBRARIES`.

mod backing;
mod budget;
mod cuda;
mod dmabuf;
mod file;
mod kept;
mod mapping_change;
pub mod regions;
mod rocm;
mod runtimes;
mod shared;

pub use backing::{Extent, MemoryId};
pub use budget::with_permit;
pub use dmabuf::export;
pub use file::{FileId, FileStatus};
pub use mapping_change::MappingChange;
pub use regions::{KernelRegion, RegionKey};
pub use runtimes::LoadedRuntimes;
pub use shared::SharedExport;

use crate::loader::Object;
use diagnosis::mapping::Mapping;
use diagnosis::{Cause, Refusal};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};

static LIBRARIES: [RuntimeLibrary; 2] = [rocm::LIBRARY, cuda::LIBRARY];

/// Addresses that are known to be neither empty nor wrapping.
pub type Range = std::ops::Range<usize>;

/// The GPU memory at an address, or `None` for host memory, which includes pinned and managed
/// memory.
pub type Classification = Result<Option<Box<dyn DeviceMemory>>, Refusal>;

/// GPU memory that a dma-buf holds, with the address at which it is mapped.
pub type Located = (usize, Box<dyn DeviceMemory>);

struct RuntimeLibrary {
    /// The library's file name, up to its version or a wheel's hash.
    stem: &'static str,
    /// Finds the runtime's functions in the loaded library, without calling any.
    resolve: fn(&Object) -> Option<Box<dyn Runtime>>,
}

/// One loaded copy of a GPU runtime. Nothing here may initialise it.
trait Runtime: Send + Sync {
    /// Whether the program has initialised this runtime. Until then it owns no memory.
    fn has_started(&self) -> bool;
    /// Whether any of its memory can have [`Properties::has_host_alias`].
    fn can_have_host_aliases(&self) -> bool {
        false
    }
    fn classify(&self, address: usize) -> Classification;
    /// The memory that a program's own dma-buf holds at `location`. `at_iova` is where it lies if the
    /// program has given the pointer as the iova, as most do.
    fn find_behind(&self, at_iova: &Range, location: DmabufLocation) -> Option<Located>;
}

/// All of the process's GPU runtimes, asked as one.
pub trait Runtimes {
    fn classify(&self, address: usize) -> Classification;
    /// Finds memory with [`Properties::has_host_alias`]. Most processes load no runtime that has
    /// any, and then none is asked.
    fn find_memory_with_host_alias(&self, address: usize) -> Option<Box<dyn DeviceMemory>>;
    fn find_behind(&self, at_iova: &Range, location: DmabufLocation) -> Option<Located>;
}

pub struct Export {
    pub fd: OwnedFd,
    /// Where in the dma-buf the range starts.
    pub offset: u64,
}

impl Export {
    fn location(&self) -> DmabufLocation {
        DmabufLocation { fd: self.fd.as_raw_fd(), offset: self.offset }
    }
}

/// A place in a dma-buf. The descriptor is borrowed, and may be invalid if it is the program's.
#[derive(Clone, Copy, Debug)]
pub struct DmabufLocation {
    pub fd: RawFd,
    pub offset: u64,
}

impl DmabufLocation {
    /// An invalid location, which a NIC that supports dma-buf answers with EBADF.
    pub const PROBE: Self = Self { fd: -1, offset: 0 };
}

#[derive(Clone, Copy, Default)]
pub struct Properties {
    pub vendor: &'static str,
    /// The program can unmap this memory, and map other memory at the same address.
    pub is_vmm: bool,
    /// Host pages lie at the same addresses, so plain registration succeeds on bytes that the GPU
    /// never sees.
    pub has_host_alias: bool,
    /// Every export is the whole kernel buffer, so a program that drops the offset reaches the
    /// wrong bytes.
    pub exports_whole_buffers: bool,
    /// The memory is amdgpu's, which may move it to system RAM when a NIC maps it.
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

    /// A number that changes if any of the range is freed or remapped. Exports are shared between
    /// NICs only where the vendor gives one.
    fn allocation_id(&self, _range: &Range) -> Option<u64> {
        None
    }

    /// The memory under each part of `range`, which the dma-buf holds at `location`.
    fn backing(&self, range: &Range, location: DmabufLocation) -> Vec<Extent>;

    /// Exports a dma-buf that holds `range`.
    fn export(&self, range: &Range, mapping: Mapping) -> Result<Export, Refusal>;
}

/// Drops the state that a forked child must not inherit.
pub fn forget_parent() {
    budget::forget_parent();
    cuda::forget_parent();
    regions::forget_parent();
    rocm::forget_parent();
    shared::forget_parent();
}
