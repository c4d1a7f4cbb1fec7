//! What keeps a hooked call from disturbing its caller.

use diagnosis::Errno;
use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
}

/// libibverbs and other preloads call one verb from another, and so come back here.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Outermost,
    Nested,
}

/// Runs a hook's body. errno then holds its error, or else is as it was before. A panic is EIO.
/// A cancellation waits until afterwards, because it must not unwind through Rust.
pub fn guarded<T>(body: impl FnOnce(Depth) -> Result<T, Errno>) -> Result<T, Errno> {
    // It has no destructor, so it works at any point in a thread's life.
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
