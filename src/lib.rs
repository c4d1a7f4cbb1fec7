//! An `LD_PRELOAD` library that registers GPU memory with RDMA NICs through dma-buf.
//!
//! Imports point one way: `entry` -> `nic`, `report` -> `policy` -> `gpu` -> `loader`. The files
//! beside this one serve them all. `docs/how-it-works.md` explains the design, and
//! `docs/guarantees.md` what it must never do.

mod allocator;
mod callers_memory;
mod descriptors;
mod entry;
mod gpu;
mod leaf_mutex;
mod loader;
mod next_ioctl;
mod nic;
mod output;
mod per_process;
mod policy;
mod report;
mod settings;
mod signals;
mod statistics;

#[used]
static VERSION: &str = concat!(diagnosis::version_label!(), env!("CARGO_PKG_VERSION"), "\0");

/// The library's only constructor, which registers its fork handler. Every hook works before it has
/// run.
#[used]
#[unsafe(link_section = ".init_array")]
static WATCH_FORKS: extern "C" fn() = {
    extern "C" fn in_child() {
        let errno = diagnosis::Errno::last();
        gpu::forget_parent();
        policy::forget_parent();
        statistics::forget_parent();
        errno.set();
    }
    extern "C" fn watch_forks() {
        // SAFETY: this library is never unloaded, and the handler neither allocates nor locks.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    watch_forks
};
