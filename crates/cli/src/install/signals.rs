//! The command needs SIGPIPE ignored, as Rust has it, and SIGCHLD not, or it could not wait for
//! its children. A program under `run` must instead get what `run` was given: systemd, for one,
//! starts services with SIGPIPE ignored. These calls go to libc, because rustix has no `signal`.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const OURS: [(i32, libc::sighandler_t); 2] =
    [(libc::SIGPIPE, libc::SIG_IGN), (libc::SIGCHLD, libc::SIG_DFL)];
static AT_START: [AtomicUsize; 2] = [const { AtomicUsize::new(libc::SIG_DFL) }; _];

/// It runs before Rust's own start-up changes SIGPIPE.
#[used]
#[unsafe(link_section = ".init_array")]
static TAKE_OVER: extern "C" fn() = {
    extern "C" fn take_over() {
        for ((signal, action), at_start) in OURS.into_iter().zip(&AT_START) {
            // SAFETY: neither action is a handler.
            at_start.store(unsafe { libc::signal(signal, action) }, Relaxed);
        }
    }
    take_over
};

pub fn restore_signals(command: &mut Command) {
    // SAFETY: the closure makes one kind of call, which is safe at any time, with what that call returned.
    unsafe {
        command.pre_exec(|| {
            for ((signal, _), at_start) in OURS.into_iter().zip(&AT_START) {
                libc::signal(signal, at_start.load(Relaxed));
            }
            Ok(())
        })
    };
}
