//! Registers a dma-buf for a hooked verb, where libibverbs or its provider is too old to.
//!
//! The verb's hook makes the plain call once more, and the ioctl hook replaces the address in the
//! resulting request with the dma-buf. libibverbs takes the result for a plain region.

use super::{CallersIoctl, Encoding, Operation, send};
use crate::gpu::regions::is_stand_in;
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

/// Whether libibverbs' ioctls pass through the hook. Opening a NIC sends some, so if none has come,
/// libibverbs reaches the kernel in some other way.
pub fn is_possible() -> bool {
    HAS_SEEN_AN_IOCTL.load(Relaxed)
}

/// Makes the call, and also says whether it sent an ioctl to the kernel.
pub fn watch<T>(call: impl FnOnce() -> T) -> (T, bool) {
    let before = NESTED_IOCTLS.get();
    (call(), NESTED_IOCTLS.get() != before)
}

/// Makes the plain call, and also says whether its ioctl was sent with the dma-buf in place of the
/// address.
pub fn substitute<T>(
    request: Request,
    location: DmabufLocation,
    plain_call: impl FnOnce() -> T,
) -> (T, bool) {
    WAITING.set(Some((request, location)));
    (plain_call(), WAITING.take().is_none())
}

/// Sends an ioctl that libibverbs makes while a hooked verb is being served.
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
        return call.register_dmabuf(encoding, &wanted, location).map(|()| 0);
    }
    // The verb's hook leaves a stand-in in a deregistration only if the region has been ended.
    send(fd, address).or_else(|errno| match CallersIoctl::parse(fd, address) {
        Some((_, Operation::Deregistration(handle))) if is_stand_in(handle.value) => Ok(0),
        _ => Err(errno),
    })
}
