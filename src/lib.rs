//! An `LD_PRELOAD` library that registers GPU memory with RDMA NICs through dma-buf.
//!
//! Imports point one way: `exports` -> `register` -> `verbs`, `gpu` -> `loader`.
//! `docs/how-it-works.md` explains the design, and `docs/guarantees.md` what it must never do.

mod access;
mod config;
mod event;
mod exports;
mod gpu;
mod hooks;
mod loader;
mod log;
mod output;
mod register;
mod repair;
mod request;
mod trace;
mod verbs;

/// The whole of the library's start-up. Nothing depends on its having run, except fork safety.
#[used]
#[unsafe(link_section = ".init_array")]
static WATCH_FORKS: extern "C" fn() = {
    extern "C" fn watch_forks() {
        loader::watch_forks();
        gpu::watch_forks();
    }
    watch_forks
};
