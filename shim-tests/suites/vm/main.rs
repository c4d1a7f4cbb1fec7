//! The tests that run in the VM: real soft-RoCE, libibverbs and dma-bufs, with mock GPUs.

mod cluster;
mod fabric;
mod fleet;
mod ioctl_hook;
mod kernel;
#[path = "../quick/library/repair.rs"]
mod repair;
#[path = "../quick/library/stale_endings.rs"]
mod stale_endings;
mod stale_handles;
#[path = "../quick/library/transfers.rs"]
mod transfers;
mod two_nodes;
