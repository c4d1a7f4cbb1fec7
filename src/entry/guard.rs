//! The guard that keeps a hook from disturbing its caller's errno, unwinding or cancellation.

use diagnosis::Errno;
use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// Whether a hook was called by the program, or from within another hooked call. libibverbs and
/// other preloads call one verb from another, and so enter the shim again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Outermost,
    Nested,
}

/// Runs a hook's body. Afterwards errno holds the body's error, or else its earlier value. A panic
/// becomes EIO. Thread cancellation is put off meanwhile, because it must not unwind through Rust.
pub fn guarded<T>(body: impl FnOnce(Depth) -> Result<T, Errno>) -> Result<T, Errno> {
    // This thread-local has no destructor, so it works at any point in a thread's life.
    thread_local!(static NEXT_CALL: Cell<Depth> = const { Cell::new(Depth::Outermost) });
    let errno_before = Errno::last();
    let mut cancel_state = 0;
    // SAFETY: `cancel_state` is a valid place for the previous state.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut cancel_state) };
    let depth = NEXT_CALL.replace(Depth::Nested);

    let result = catch_unwind(AssertUnwindSafe(|| body(depth))).unwrap_or(Err(Errno(libc::EIO)));

    NEXT_CALL.set(depth);
    // SAFETY: this restores the state read above, and the second argument may be null.
    unsafe { pthread_setcancelstate(cancel_state, null_mut()) };
    result.as_ref().err().unwrap_or(&errno_before).set();
    result
}
