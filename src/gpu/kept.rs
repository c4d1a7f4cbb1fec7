//! Descriptors that the shim keeps between calls.
//!
//! The program may close one and reuse its number, so each is checked before it is used or closed.
//! They are listed in plain words, which a forked child can read whatever locks its parent held.

use super::FileStatus;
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
            // SAFETY: it is still the file that was put here, and no one else owns it.
            unsafe { libc::close(fd) };
        }
        self.inode.store(VACANT, SeqCst);
    }
}

/// For a forked child.
pub fn close_all() {
    SLOTS.iter().for_each(Slot::close);
}

pub struct KeptFd(&'static Slot);

/// The shim keeps at most a quarter of the descriptors that the process may have.
fn allowance() -> usize {
    (open_file_limit() / 4).min(MOST_KEPT)
}

fn open_file_limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur.min(RawFd::MAX as u64) as usize
}

fn vacant_slot() -> Option<&'static Slot> {
    SLOTS[..allowance()].iter().find(|slot| slot.inode.load(SeqCst) == VACANT)
}

/// Whether more than half the allowance is free. The kernel gives out low numbers first, so
/// looking at the highest ones is enough.
fn program_has_room() -> bool {
    let (limit, count) = (open_file_limit(), allowance());
    let probe = |fd| libc::pollfd { fd: fd as RawFd, events: 0, revents: 0 };
    let mut highest: Vec<_> = (limit.saturating_sub(count)..limit).map(probe).collect();
    // SAFETY: the list has the stated length, and the call neither waits nor changes any file.
    unsafe { libc::poll(highest.as_mut_ptr(), highest.len() as libc::nfds_t, 0) };
    highest.iter().filter(|probe| probe.revents == libc::POLLNVAL).count() > count / 2
}

impl KeptFd {
    pub fn has_room() -> bool {
        vacant_slot().is_some() && program_has_room()
    }

    /// Callers take turns. The descriptor comes back if no slot is vacant.
    pub fn keep(fd: OwnedFd) -> Result<Self, OwnedFd> {
        let (Some(slot), Some(file)) = (vacant_slot(), FileStatus::of(fd.as_raw_fd())) else {
            return Err(fd);
        };
        slot.fd.store(fd.into_raw_fd(), SeqCst);
        slot.device.store(file.identity.0, SeqCst);
        slot.inode.store(file.identity.1, SeqCst);
        Ok(Self(slot))
    }

    /// `None` if the program has closed it.
    pub fn get(&self) -> Option<RawFd> {
        self.0.fd()
    }
}

impl Drop for KeptFd {
    fn drop(&mut self) {
        self.0.close();
    }
}
