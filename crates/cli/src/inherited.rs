//! Rust ignores SIGPIPE before `main`, and sets it to the default in what it runs. A command under
//! `run` must instead get what `run` was given: systemd, for one, starts services with it ignored.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static SIGPIPE_AT_START: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: this only ignores the signal, as Rust is about to.
        SIGPIPE_AT_START.store(unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) }, Relaxed);
    }
    note
};

pub fn restore_sigpipe(command: &mut Command) {
    // SAFETY: the closure makes one call, which is safe at any time, with what that call returned.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGPIPE, SIGPIPE_AT_START.load(Relaxed));
            Ok(())
        })
    };
}
