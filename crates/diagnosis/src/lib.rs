//! What the library and the command both know: the settings, the trace, and why a registration fails.

mod cause;
mod errno;
mod failed;
pub mod kernel;
pub mod memlock;
pub mod settings;
mod size;
pub mod trace;

pub use cause::{Cause, Evidence, Refusal};
pub use errno::Errno;
pub use failed::Failed;
pub use size::Size;

pub fn page_size() -> usize {
    // SAFETY: sysconf has no precondition, and cannot fail for this name.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
