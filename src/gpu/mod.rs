//! GPU memory: whose it is, and its dma-buf. A vendor is one module and one line in `LIBRARIES`.

mod budget;
mod cuda;
mod dmabuf;
mod rocm;
mod runtimes;

pub use dmabuf::{FileIdentity, Window, export};
pub use runtimes::LoadedRuntimes;

use crate::loader::Object;
use diagnosis::{Cause, Refusal};
use std::os::fd::OwnedFd;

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
    fn classify(&self, address: usize) -> Classification;
}

/// All of them together.
pub trait Runtimes {
    fn classify(&self, address: usize) -> Classification;
}

pub struct Export {
    pub fd: OwnedFd,
    /// Of the range's first byte.
    pub offset: u64,
}

pub trait DeviceMemory {
    fn vendor(&self) -> &'static str;

    /// The GPU's name in traces.
    fn gpu(&self) -> String;

    /// Refuses memory that this runtime can never export.
    fn check_exportable(&self) -> Result<(), Cause>;

    /// Refuses if a NIC's mapping would move the buffer to system RAM.
    fn check_stays_in_vram(&self) -> Result<(), Refusal> {
        Ok(())
    }

    /// Whether every export of a buffer is the same dma-buf, so that a program can drop the offset.
    fn exports_whole_buffers(&self) -> bool {
        false
    }

    /// A dma-buf that holds `range`.
    fn export(&self, range: &Range) -> Result<Export, Refusal>;
}

/// For a forked child.
pub fn forget_parent() {
    budget::forget_parent();
}
