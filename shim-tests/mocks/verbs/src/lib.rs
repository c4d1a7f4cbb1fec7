//! A mock `libibverbs.so.1`, with the kernel's checks and a queue pair that moves real bytes.
//! Objects start with the public struct, as a provider's do, so C callers hold pointers to them.

mod device;
mod nvidia;
mod queues;
mod region;

use std::ptr::null_mut;

/// A verb's result: a new object, or null with errno set.
fn pointer<T>(result: Result<Box<T>, i32>) -> *mut T {
    result.map(Box::into_raw).unwrap_or_else(|errno| {
        // SAFETY: the address of this thread's errno is always valid.
        unsafe { *libc::__errno_location() = errno };
        null_mut()
    })
}

fn require(condition: bool, errno: i32) -> Result<(), i32> {
    if condition { Ok(()) } else { Err(errno) }
}

fn enter(verb: &str) -> Result<(), i32> {
    mock_support::faults::enter(verb).map_err(|errno| errno as i32)
}
