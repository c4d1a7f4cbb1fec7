//! Writes to standard error and the trace, without raising a signal in the host process.

use crate::signals::{Blocked, set_of};
use std::ffi::c_int;
use std::{fmt, io, ptr};

/// Writes one line to standard error, and ignores a failure.
pub fn say(message: fmt::Arguments) {
    let line = format!("dmabuf-shim[{}]: {message}\n", std::process::id());
    let _nowhere_left_to_complain = write_once(libc::STDERR_FILENO, line.as_bytes());
}

/// Writes with a single call, so that lines never interleave. A failure raises no SIGPIPE or
/// SIGXFSZ.
pub fn write_once(fd: c_int, bytes: &[u8]) -> io::Result<()> {
    let _blocked = Blocked::these(&set_of(&[libc::SIGPIPE, libc::SIGXFSZ]));
    let mut already_pending = set_of(&[]);
    // SAFETY: the sets are valid, and `bytes` is readable.
    unsafe {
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
                &set_of(&[signal]),
                ptr::null_mut(),
                &libc::timespec { tv_sec: 0, tv_nsec: 0 },
            );
        }
        result
    }
}
