//! Blocks signals where a handler would do harm.

use std::ffi::c_int;
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

/// The kernel kills a thread that raises one of these while it is blocked.
const RAISED_BY_FAULTS: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS];

pub fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: a zeroed set is a valid empty one.
    unsafe {
        let mut set = mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// Signals stay blocked on this thread until the value is dropped.
pub struct Blocked {
    earlier_mask: libc::sigset_t,
}

impl Blocked {
    pub fn these(signals: &libc::sigset_t) -> Self {
        let mut earlier_mask = set_of(&[]);
        // SAFETY: both sets are valid.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, signals, &mut earlier_mask) };
        Self { earlier_mask }
    }

    pub fn all_but_faults() -> Self {
        let mut signals = set_of(&[]);
        // SAFETY: the set is valid.
        unsafe {
            libc::sigfillset(&mut signals);
            for signal in RAISED_BY_FAULTS {
                libc::sigdelset(&mut signals, signal);
            }
        }
        Self::these(&signals)
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: the set is valid, and the last argument may be null.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.earlier_mask, ptr::null_mut()) };
    }
}

/// A mutex for state that the `ioctl` hook uses. A signal handler may call `ioctl`, and would wait
/// for ever for a lock that its own thread holds, so no handler runs while this one is held.
#[derive(Default)]
pub struct SignalSafeMutex<T>(Mutex<T>);

impl<T> SignalSafeMutex<T> {
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let _blocked = Blocked::all_but_faults();
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut state)
    }
}
