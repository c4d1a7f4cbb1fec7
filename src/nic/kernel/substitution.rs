//! Serves the verbs door where libibverbs or its provider is too old for dma-buf.
//!
//! The verbs door makes the plain call once more, and the ioctl that this leads to is sent with a
//! window in place of its address. libibverbs takes the result for a plain region.

use super::{CallersIoctl, Encoding, Operation, send};
use crate::policy::{DmabufLocation, Request};
use diagnosis::Errno;
use std::cell::Cell;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

thread_local! {
    static WAITING: Cell<Option<(Request, DmabufLocation)>> = const { Cell::new(None) };
    static NESTED_IOCTLS: Cell<u64> = const { Cell::new(0) };
}
static HAS_SEEN_AN_IOCTL: AtomicBool = AtomicBool::new(false);

pub fn note_ioctl() {
    HAS_SEEN_AN_IOCTL.store(true, Relaxed);
}

/// Opening a NIC takes ioctls. If none has come here, libibverbs reaches the kernel some other way.
pub fn is_possible() -> bool {
    HAS_SEEN_AN_IOCTL.load(Relaxed)
}

/// Also says whether `call` went as far as the kernel.
pub fn watch<T>(call: impl FnOnce() -> T) -> (T, bool) {
    let before = NESTED_IOCTLS.get();
    (call(), NESTED_IOCTLS.get() != before)
}

/// Also says whether the window took the address's place.
pub fn substitute<T>(
    request: Request,
    location: DmabufLocation,
    plain_call: impl FnOnce() -> T,
) -> (T, bool) {
    WAITING.set(Some((request, location)));
    (plain_call(), WAITING.take().is_none())
}

/// An ioctl that is made while the verbs door serves a call.
pub fn send_nested(fd: c_int, address: u64) -> Result<c_int, Errno> {
    NESTED_IOCTLS.set(NESTED_IOCTLS.get() + 1);
    if let Some((wanted, location)) = WAITING.get()
        && let Some((call, Operation::ByAddress(encoding, theirs))) =
            CallersIoctl::parse(fd, address)
        && encoding != Encoding::DevxUmem
        && (theirs.address, theirs.length, theirs.iova)
            == (wanted.address, wanted.length, wanted.iova)
    {
        WAITING.set(None);
        return call.register_dmabuf(encoding, &wanted, location).map(|_| 0);
    }
    send(fd, address)
}
