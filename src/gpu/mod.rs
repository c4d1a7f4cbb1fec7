//! GPU memory: whose it is, and its dma-buf. A vendor is one file and one line in `VENDORS`.

mod cuda;
mod descriptors;
mod rocm;
mod runtimes;

pub use descriptors::{export, watch_forks};
pub use runtimes::classify;

use crate::loader::Object;
use crate::request::Range;
use diagnosis::Refusal;
use std::os::fd::OwnedFd;

const VENDORS: [Vendor; 2] = [rocm::VENDOR, cuda::VENDOR];

struct Vendor {
    /// The runtime's file name, up to its version or a wheel's hash.
    library: &'static str,
    /// Reads the runtime's symbols, and calls none of them.
    resolve: fn(&Object) -> Option<Box<dyn Runtime>>,
}

/// `None` is host memory, which includes pinned and managed memory.
type Classification = Result<Option<Box<dyn DeviceMemory>>, Refusal>;

/// One loaded copy of a GPU runtime.
trait Runtime {
    /// Must not initialise the runtime: one that is not running owns nothing.
    fn classify(&self, address: usize) -> Classification;
}

pub trait DeviceMemory {
    fn vendor(&self) -> &'static str;

    /// The GPU's name in traces.
    fn gpu(&self) -> String;

    /// Refuses if a NIC's mapping would harm the buffer.
    fn check_safe_to_map(&self) -> Result<(), Refusal> {
        Ok(())
    }

    /// Whether every export of a buffer is the same dma-buf, so that a program can drop the offset.
    fn exports_whole_buffers(&self) -> bool {
        false
    }

    /// A dma-buf that holds `range`, and the offset of the range's first byte in it.
    fn export(&self, range: &Range) -> Result<(OwnedFd, u64), Refusal>;
}
