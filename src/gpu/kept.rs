//! Descriptors that the shim keeps open between calls.
//!
//! The program may close one and reuse its number, so each is checked before it is used or closed.
//! They are listed in atomics, which a forked child can read whatever locks its parent held.

use super::FileStatus;
use std::ops::Range;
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
        let (inode, device, fd) =
            (self.inode.load(SeqCst), self.device.load(SeqCst), self.fd.load(SeqCst));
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

fn open_file_limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur.min(RawFd::MAX as u64) as usize
}

fn vacant_slot(slots: &'static [Slot]) -> Option<&'static Slot> {
    slots.iter().find(|slot| slot.inode.load(SeqCst) == VACANT)
}

/// Whether more than half of these descriptor numbers are free, judged by a sample of them.
fn are_mostly_free(numbers: Range<usize>) -> bool {
    // The kernel polls a list this short without allocating.
    const SAMPLE_SIZE: usize = 16;
    let step = numbers.len().div_ceil(SAMPLE_SIZE).max(1);
    let probe = |fd| libc::pollfd { fd: fd as RawFd, events: 0, revents: 0 };
    let mut probes: Vec<_> = numbers.step_by(step).map(probe).collect();
    // SAFETY: the list has the stated length, and the call neither waits nor changes any file.
    unsafe { libc::poll(probes.as_mut_ptr(), probes.len() as libc::nfds_t, 0) };
    probes.iter().filter(|probe| probe.revents == libc::POLLNVAL).count() > probes.len() / 2
}

impl KeptFd {
    /// The shim keeps at most a quarter of the descriptors that the process may have, and leaves
    /// the program half as many free. The kernel gives out low numbers first, so the high ones tell.
    pub fn has_room() -> bool {
        let limit = open_file_limit();
        let allowance = (limit / 4).min(MOST_KEPT);
        vacant_slot(&SLOTS[..allowance]).is_some() && are_mostly_free(limit - allowance..limit)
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
