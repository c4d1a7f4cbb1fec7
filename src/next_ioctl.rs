//! The `ioctl` that this library's own export hides.

use crate::loader;
use diagnosis::Errno;
use std::ffi::{c_int, c_ulong};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// The type of `ioctl`. It may unwind, because a thread can be cancelled inside another preload's
/// wrapper.
type Ioctl = unsafe extern "C-unwind" fn(c_int, c_ulong, u64) -> c_int;

static NEXT_IOCTL: AtomicPtr<()> = AtomicPtr::new(find_and_call as *mut ());

/// The `ioctl` that ours hides. Finding it needs no constructor, lock, allocation or libc call.
#[inline(always)]
pub fn next_ioctl() -> Ioctl {
    // SAFETY: only functions of this type are stored there.
    unsafe { std::mem::transmute::<*mut (), Ioctl>(NEXT_IOCTL.load(Relaxed)) }
}

unsafe extern "C-unwind" fn find_and_call(fd: c_int, request: c_ulong, argument: u64) -> c_int {
    let Some(next) = loader::next_libc_function("ioctl") else {
        // SAFETY: these are the program's own arguments.
        return unsafe { libc::syscall(libc::SYS_ioctl, fd, request, argument) as c_int };
    };
    NEXT_IOCTL.store(next.0.get() as *mut (), Relaxed);
    // SAFETY: these are the program's own arguments.
    unsafe { next_ioctl()(fd, request, argument) }
}

/// Calls the next `ioctl`, and turns its failure into an `Err`.
///
/// # Safety
/// The argument is what the device takes for this request.
pub unsafe fn call(fd: c_int, request: c_ulong, argument: u64) -> Result<c_int, Errno> {
    // SAFETY: the caller vouches for the argument.
    match unsafe { next_ioctl()(fd, request, argument) } {
        -1 => Err(Errno::last()),
        result => Ok(result),
    }
}

/// Sends a request of the shim's own.
///
/// # Safety
/// `T` is the struct that the device takes for this request.
pub unsafe fn send<T>(fd: c_int, request: u32, argument: &mut T) -> Result<c_int, Errno> {
    // SAFETY: the caller vouches for the argument.
    unsafe { call(fd, request.into(), std::ptr::from_mut(argument).expose_provenance() as u64) }
}
