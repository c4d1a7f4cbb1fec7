//! The test harness. `docs/contributing.md` says how to run the tests and what each suite needs.

pub mod allocators;
mod bytes;
mod launch;
mod scenario;
mod witness;

pub use bytes::*;
pub use launch::*;
pub use scenario::*;
pub use witness::*;

pub use diagnosis::Errno;
pub use loopback::{ALL_RIGHTS, Binding, Nic, Operation, QueuePair, Region};
pub use probe::{Buffer, Gpu, Host, Memory, Vendor};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;
pub const PAGE: usize = 4096;
