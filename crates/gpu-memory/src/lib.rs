//! Uses GPUs as an application does, for the diagnostics and the tests. Unlike the library, it
//! loads and initialises their runtimes.

pub mod cuda;
mod error;
mod memory;
pub mod rocm;

pub use error::{means_busy, status_of};
pub use memory::{Buffer, Gpu, Host, Memory, Usage, Vendor};
