//! The policy decides which registrations are rewritten, and in what order things are tried. It
//! returns what happened, and neither logs nor traces.
#![forbid(unsafe_code)]

mod explain;
mod large_blocks;
mod mapping;
mod placement;
mod register;
mod repair;
mod rewrite;
mod rights;
mod stale;
#[cfg(test)]
mod tests;

pub use crate::gpu::DmabufLocation;
pub use rewrite::Rewrite;
pub use rights::Access;
pub use stale::{Fate, MappingOutcome, change_mapping};

use crate::gpu::{self, DeviceMemory, KernelRegion, Range, Runtimes};
use crate::settings;
use crate::statistics::Pair;
use diagnosis::settings::Settings;
use diagnosis::{Cause, Errno, NicLimits, Refusal};
use std::os::fd::RawFd;

/// One call to register memory, whichever hook it came through.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub address: usize,
    pub length: usize,
    pub iova: u64,
    pub access: Access,
}

impl Request {
    /// The request that goes with [`DmabufLocation::PROBE`], to ask whether a NIC supports dma-buf.
    pub const PROBE: Self = Self { address: 0, length: 4096, iova: 0, access: Access::LOCAL_WRITE };

    /// A program's own dma-buf registration has no address, but its iova is usually the pointer.
    pub fn at_iova(iova: u64, length: usize, access: Access) -> Self {
        Self { address: iova as usize, length, iova, access }
    }

    /// Whether this is an implicit on-demand region, which names the whole address space and no
    /// buffer.
    fn is_implicit(&self) -> bool {
        self.address == 0 && self.length == usize::MAX
    }

    fn range(&self) -> Result<Range, Cause> {
        match self.address.checked_add(self.length) {
            _ if self.length == 0 => Err(Cause::EmptyRange),
            None => Err(Cause::WrappingRange),
            Some(end) => Ok(self.address..end),
        }
    }
}

/// The NIC that a request is for.
pub trait Nic {
    fn name(&self) -> String;
    /// The descriptor of the NIC's open context.
    fn descriptor(&self) -> RawFd;
    /// Whether the NIC pins a dma-buf, or `None` if that is unknown.
    fn pins(&self) -> Option<bool>;
    fn limits(&self) -> Option<NicLimits>;
    fn takes_dmabufs(&self) -> bool;
}

/// A region that has been registered, in a call that has not returned to the program yet.
pub trait MadeRegion {
    fn in_kernel(&self) -> KernelRegion;
    /// Changes the handle that the program gets.
    fn set_handle(&self, handle: u32);
}

/// Registers the memory of one request, through either libibverbs or the kernel's ioctl.
pub trait Registrar {
    type Region: MadeRegion;

    fn nic(&self) -> &dyn Nic;
    /// Registers the memory by its address, as the program asked.
    fn plain(&self, access: Access) -> Result<Self::Region, Errno>;
    fn check_dmabuf_support(&self) -> Result<(), Cause>;
    fn dmabuf(&self, location: DmabufLocation, access: Access) -> Result<Self::Region, Rejection>;
    /// Deregisters a region that `dmabuf` has made, and that the program must not get.
    fn discard(&self, region: Self::Region);
}

pub enum Rejection {
    Errno(Errno),
    /// The registrar knows the cause better than the errno would tell.
    Explained(Refusal),
}

type GpuMemory = Box<dyn DeviceMemory>;

/// What became of a registration. `R` is its registrar's type of region.
pub enum Outcome<R> {
    /// The call was passed on unchanged, and is not reported.
    PassedThrough(Result<R, Errno>),
    /// Plain registration succeeded, and no GPU runtime was asked about the memory.
    Plain(R),
    Host(R),
    HostFailed {
        errno: Errno,
        refusal: Refusal,
    },
    Rewritten {
        rewrite: Rewrite<R>,
        memory: GpuMemory,
        /// The row of the statistics that the region is in.
        pair: Pair,
    },
    /// The rewrite was refused, and plain registration then accepted it.
    FellBack {
        region: R,
        memory: GpuMemory,
        refusal: Refusal,
    },
    /// Both the rewrite and plain registration failed. The errno is plain registration's.
    Refused {
        errno: Errno,
        memory: GpuMemory,
        refusal: Refusal,
    },

    /// The program's own dma-buf was registered as it asked.
    OwnDmabuf(R),
    /// The program's own dma-buf was registered at the right offset, not at the one that it gave.
    Repaired {
        rewrite: Rewrite<R>,
        memory: GpuMemory,
    },
    RepairFailed {
        errno: Errno,
        memory: GpuMemory,
        offset: Option<u64>,
        refusal: Refusal,
    },
    /// The program's own dma-buf was registered at its offset 0, which the shim could not check.
    Unproven {
        region: R,
        memory: Option<GpuMemory>,
        refusal: Refusal,
    },
    OwnDmabufFailed {
        errno: Errno,
        memory: Option<GpuMemory>,
        offset: u64,
        refusal: Refusal,
    },
}

impl<R> Outcome<R> {
    /// The result that the program gets.
    pub fn into_result(self) -> Result<R, Errno> {
        match self {
            Self::PassedThrough(result) => result,
            Self::Plain(region)
            | Self::Host(region)
            | Self::OwnDmabuf(region)
            | Self::FellBack { region, .. }
            | Self::Unproven { region, .. } => Ok(region),
            Self::Rewritten { rewrite, .. } | Self::Repaired { rewrite, .. } => Ok(rewrite.region),
            Self::HostFailed { errno, .. }
            | Self::Refused { errno, .. }
            | Self::RepairFailed { errno, .. }
            | Self::OwnDmabufFailed { errno, .. } => Err(errno),
        }
    }
}

pub struct Policy<'a> {
    settings: &'a Settings,
    runtimes: &'a dyn Runtimes,
}

impl Policy<'_> {
    pub fn of_this_process() -> Self {
        Self { settings: settings::get(), runtimes: &gpu::LoadedRuntimes }
    }
}

/// Drops the state that a forked child must not inherit.
pub fn forget_parent() {
    explain::forget_parent();
    placement::forget_parent();
}
