//! Descriptors that the shim keeps open between calls.
//!
//! The program may close one and reuse its number, so each is checked before it is used or closed.
//! They are listed in atomics, which a forked child can read whatever locks its parent held.

use super::FileStatus;
use crate::descriptors;
use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd, RawFd};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::SeqCst};

const MOST_KEPT: usize = 256;
const VACANT: u64 = 0;

struct Slot {
    inode: AtomicU64,
    device: AtomicU64,
    fd: AtomicI32,
}

static SLOTS: [Slot; MOST_KEPT] = [const {
    Slot { inode: AtomicU64::new(VACANT), device: AtomicU64::new(0), fd: AtomicI32::new(0) }
}; _];

impl Slot {
    fn fd(&self) -> Option<RawFd> {
        let inode = self.inode.load(SeqCst);
        let device = self.device.load(SeqCst);
        let fd = self.fd.load(SeqCst);
        (inode != VACANT && FileStatus::of(fd)?.identity == (device, inode)).then_some(fd)
    }

    fn close(&self) {
        if let Some(fd) = self.fd() {
            // SAFETY: the descriptor is still the file that was kept, and no one else owns it.
            unsafe { libc::close(fd) };
        }
        self.inode.store(VACANT, SeqCst);
    }
}

/// Closes every kept descriptor, so that a forked child does not hold its parent's VRAM.
pub fn close_all() {
    SLOTS.iter().for_each(Slot::close);
}

pub struct KeptFd(&'static Slot);

fn vacant_slot(slots: &'static [Slot]) -> Option<&'static Slot> {
    slots.iter().find(|slot| slot.inode.load(SeqCst) == VACANT)
}

impl KeptFd {
    /// The shim keeps at most a quarter of the descriptors that the process may have, and leaves
    /// the program half as many free.
    pub fn has_room() -> bool {
        let limit = descriptors::limit();
        let allowance = (limit / 4).min(MOST_KEPT);
        vacant_slot(&SLOTS[..allowance]).is_some()
            && descriptors::are_mostly_free(limit - allowance..limit)
    }

    /// Keeps the descriptor, or gives it back if no slot is vacant. Only one thread may call this
    /// at a time.
    pub fn keep(fd: OwnedFd) -> Result<Self, OwnedFd> {
        let (Some(slot), Some(file)) = (vacant_slot(&SLOTS), FileStatus::of(fd.as_raw_fd())) else {
            return Err(fd);
        };
        slot.fd.store(fd.into_raw_fd(), SeqCst);
        slot.device.store(file.identity.0, SeqCst);
        slot.inode.store(file.identity.1, SeqCst);
        Ok(Self(slot))
    }

    /// The descriptor, or `None` if the program has closed it.
    pub fn get(&self) -> Option<RawFd> {
        self.0.fd()
    }
}

impl Drop for KeptFd {
    fn drop(&mut self) {
        self.0.close();
    }
}
