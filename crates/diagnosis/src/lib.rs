//! What the library and the command both know: the settings, the trace, and why a registration fails.

pub mod amdgpu;
mod awaited;
mod cause;
pub mod cures;
mod errno;
mod failed;
pub mod host_range;
pub mod kernel;
pub mod mapping;
pub mod memlock;
mod nic_driver;
pub mod p2pdma;
pub mod pci;
pub mod settings;
mod size;
pub mod statistics;
pub mod trace;
mod vmm_allocator;
mod warning;

pub use awaited::AwaitedRanges;
pub use cause::{Cause, Evidence, Refusal};
pub use errno::Errno;
pub use failed::{FailedRegistration, NicLimits};
pub use nic_driver::NicDriver;
pub use size::Size;
pub use vmm_allocator::VmmAllocator;
pub use warning::Warning;

/// The text that precedes the version in the library's file, so that `dmabuf-shim status` can find
/// it.
#[macro_export]
macro_rules! version_label {
    () => {
        "@(#)dmabuf-shim "
    };
}

pub fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is one byte longer than is stated, so it stays terminated.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    std::ffi::CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into()
}

pub fn page_size() -> usize {
    // SAFETY: sysconf has no precondition, and cannot fail for this name.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
