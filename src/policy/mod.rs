//! Which registrations are rewritten, and in what order things are tried. It returns what happened,
//! and neither logs nor traces.
#![forbid(unsafe_code)]

mod register;
mod repair;
mod rights;
#[cfg(test)]
mod tests;

pub use crate::gpu::Window;
pub use rights::Access;

use crate::gpu::{self, DeviceMemory, Range, Runtimes};
use crate::settings;
use diagnosis::settings::Settings;
use diagnosis::{Cause, Errno, Failed, Refusal};

/// One call to register memory, whichever way it came in.
#[derive(Clone, Copy)]
pub struct Request {
    pub address: usize,
    pub length: usize,
    pub iova: u64,
    pub access: Access,
}

impl Request {
    /// The implicit on-demand form, which names the whole address space and no buffer.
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
    fn max_mr_size(&self) -> Option<u64>;
}

/// A way to register the memory of one request.
pub trait Door {
    type Region;

    fn nic(&self) -> &dyn Nic;
    /// By its address, as the program asked.
    fn plain(&self, access: Access) -> Result<Self::Region, Errno>;
    fn check_dmabuf_support(&self) -> Result<(), Cause>;
    fn dmabuf(&self, window: Window, access: Access) -> Result<Self::Region, Errno>;
}

type Gpu = Box<dyn DeviceMemory>;

/// What became of a call. `R` is its door's region.
pub enum Outcome<R> {
    /// It was none of the shim's business.
    PassedThrough(Result<R, Errno>),
    /// It registered as it was, and no one asked whose memory it is.
    Plain(R),
    Host(R),
    HostFailed {
        errno: Errno,
        refusal: Refusal,
    },
    Rewritten {
        region: R,
        memory: Gpu,
        offset: u64,
    },
    /// The rewrite was refused, and plain registration then accepted it.
    FellBack {
        region: R,
        memory: Gpu,
        refusal: Refusal,
    },
    /// It failed both ways. The errno is plain registration's.
    Refused {
        errno: Errno,
        memory: Gpu,
        refusal: Refusal,
    },
    /// The program's own dma-buf was registered at the right offset, not at the one that it gave.
    Repaired {
        region: R,
        memory: Gpu,
        offset: u64,
    },
    RepairFailed {
        errno: Errno,
        memory: Gpu,
        offset: u64,
        refusal: Refusal,
    },
}

impl<R> Outcome<R> {
    /// What the program gets.
    pub fn into_result(self) -> Result<R, Errno> {
        match self {
            Self::PassedThrough(result) => result,
            Self::Plain(region)
            | Self::Host(region)
            | Self::Rewritten { region, .. }
            | Self::FellBack { region, .. }
            | Self::Repaired { region, .. } => Ok(region),
            Self::HostFailed { errno, .. }
            | Self::Refused { errno, .. }
            | Self::RepairFailed { errno, .. } => Err(errno),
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

/// Gathers the facts about a failed call.
fn failed(nic: &dyn Nic, request: &Request, errno: Errno) -> Failed {
    // Asking takes a system call, and only this errno can mean it.
    let max_mr_size = if errno.0 == libc::EINVAL { nic.max_mr_size() } else { None };
    Failed { errno, length: request.length as u64, nic: nic.name(), max_mr_size }
}
