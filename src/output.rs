//! Writing from inside someone else's process, without disturbing it.

use diagnosis::Errno;
use std::ffi::c_int;
use std::{fmt, io, mem, ptr};

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// Keeps errno as it is, and defers thread cancellation, which must not unwind through Rust.
pub struct Undisturbed {
    errno: Errno,
    cancel_state: c_int,
}

impl Undisturbed {
    pub fn new() -> Self {
        let mut cancel_state = 0;
        // SAFETY: `cancel_state` is a valid place for the previous state.
        unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut cancel_state) };
        Self { errno: Errno::last(), cancel_state }
    }
}

impl Drop for Undisturbed {
    fn drop(&mut self) {
        // SAFETY: this restores the state read above, and the second argument may be null.
        unsafe { pthread_setcancelstate(self.cancel_state, ptr::null_mut()) };
        self.errno.set();
    }
}

/// One line on standard error, if that can be written.
pub fn say(message: fmt::Arguments) {
    let _undisturbed = Undisturbed::new();
    let line = format!("dmabuf-shim[{}]: {message}\n", std::process::id());
    let _nowhere_left_to_complain = write_once(libc::STDERR_FILENO, line.as_bytes());
}

/// A single `write`, so that lines never interleave, whose failure raises no signal.
pub fn write_once(fd: c_int, bytes: &[u8]) -> io::Result<()> {
    // SAFETY: all three sets are initialised before they are read, `bytes` is readable, and the
    // thread's signal mask is put back.
    unsafe {
        let mut old_mask = mem::zeroed();
        let mut already_pending = mem::zeroed();
        libc::pthread_sigmask(
            libc::SIG_BLOCK,
            &signal_set(&[libc::SIGPIPE, libc::SIGXFSZ]),
            &mut old_mask,
        );
        libc::sigpending(&mut already_pending);
        let result = match usize::try_from(libc::write(fd, bytes.as_ptr().cast(), bytes.len())) {
            Ok(written) if written == bytes.len() => Ok(()),
            Ok(_) => Err(io::ErrorKind::WriteZero.into()),
            Err(_) => Err(io::Error::last_os_error()),
        };
        let raised = match result.as_ref().map_err(io::Error::raw_os_error) {
            Err(Some(libc::EPIPE)) => Some(libc::SIGPIPE),
            Err(Some(libc::EFBIG)) => Some(libc::SIGXFSZ),
            _ => None,
        };
        if let Some(signal) =
            raised.filter(|&signal| libc::sigismember(&already_pending, signal) == 0)
        {
            libc::sigtimedwait(
                &signal_set(&[signal]),
                ptr::null_mut(),
                &libc::timespec { tv_sec: 0, tv_nsec: 0 },
            );
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &old_mask, ptr::null_mut());
        result
    }
}

fn signal_set(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: a zeroed set is a valid empty one.
    unsafe {
        let mut set = mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}
