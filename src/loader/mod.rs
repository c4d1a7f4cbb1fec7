//! The loaded objects and their symbols, found without `dlopen` or `dlsym`, which would erase the
//! program's pending `dlerror`, wait for any constructor that is running, and may be hooked.

mod elf;
mod list;
mod object;

pub use elf::{Function, after_prefix, equals};
pub use list::{ListEnd, later_preloads, next_libc_function, with_object_at, with_objects};
pub use object::Object;
