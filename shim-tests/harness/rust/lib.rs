//! The test harness. `shim-tests/README.md` says how to run the tests and what each suite needs.

pub mod allocators;
mod built;
mod bytes;
pub mod calls;
pub mod drivers;
mod headers;
pub mod hsa;
mod launch;
mod rocm_release;
mod scenario;
pub mod vmm;
mod witness;

pub use built::*;
pub use bytes::*;
pub use headers::*;
pub use launch::*;
pub use rocm_release::*;
pub use scenario::*;
pub use witness::*;

pub use diagnosis::Errno;
pub use endpoint::{ALL_RIGHTS, Binding, Nic, Operation, QueuePair, Region};
pub use gpu_memory::{Buffer, Gpu, Host, Memory, Vendor};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;
pub const PAGE: usize = 4096;
