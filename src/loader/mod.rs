//! The loaded objects and their symbols, found without `dlopen` or `dlsym`, which would erase the
//! program's pending `dlerror` and may themselves be hooked.

mod elf;
mod fork;
mod list;
mod pin;

pub use elf::{Function, after_prefix, equals};
pub use fork::watch_forks;
pub use list::{Generation, Object, later_preloads, next_libc_function, with_objects};
pub use pin::pin_for_thread;

pub fn page_size() -> usize {
    // SAFETY: sysconf has no precondition, and cannot fail for this name.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
