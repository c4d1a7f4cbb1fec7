//! The real libibverbs and NIC providers, over the emulated uverbs. This shows what they ask of a
//! kernel. The kernel's answers are ours, and data moves only on EFA.

mod devx;
mod doctor;
mod efa;
mod ioctl_hook;
mod mori;
mod quirks;
mod rdma_core;
mod regions;
mod stale;
