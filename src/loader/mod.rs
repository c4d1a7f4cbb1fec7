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
