//! Keeps `fork` and the lock inside `dl_iterate_phdr` apart.
//!
//! glibc does not reset that lock in a child. If another thread held it at the fork, the child
//! hangs in its next `dl_iterate_phdr` or `dlopen`. So the shim never holds it across a fork, and a
//! child does not take it until a change to the list has proved that it is free.

use super::list;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

static FORKS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
static LOCK_HOLDERS: AtomicUsize = AtomicUsize::new(0);
/// The list's fingerprint at the fork that made this process, or 0 once the lock is trusted.
static LIST_AT_FORK: AtomicUsize = AtomicUsize::new(0);
static IS_CHILD: AtomicBool = AtomicBool::new(false);

pub fn watch_forks() {
    extern "C" fn before() {
        FORKS_UNDER_WAY.fetch_add(1, SeqCst);
        wait_for_zero(&LOCK_HOLDERS);
    }
    extern "C" fn in_parent() {
        FORKS_UNDER_WAY.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        IS_CHILD.store(true, SeqCst);
        FORKS_UNDER_WAY.store(0, SeqCst);
        LOCK_HOLDERS.store(0, SeqCst);
        LIST_AT_FORK.store(fingerprint(), SeqCst);
    }
    // SAFETY: the handlers stay loaded, and neither allocate nor lock.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

pub(super) fn is_child() -> bool {
    IS_CHILD.load(SeqCst)
}

pub(super) fn lock_may_be_orphaned() -> bool {
    let at_fork = LIST_AT_FORK.load(SeqCst);
    if at_fork == 0 {
        return false;
    }
    let unchanged = fingerprint() == at_fork;
    if !unchanged {
        LIST_AT_FORK.store(0, SeqCst);
    }
    unchanged
}

fn fingerprint() -> usize {
    // SAFETY: this runs in a child that has one thread, or in whose list no change has been seen.
    // Only a first unload at this very moment could race with it: see docs/guarantees.md.
    let objects = unsafe { list::objects() };
    objects.fold(0usize, |hash, object| hash.wrapping_mul(31).wrapping_add(object.anchor())) | 1
}

pub(super) struct NoFork(());

/// Makes a fork in another thread wait until the guard is dropped.
pub(super) fn hold_off() -> NoFork {
    loop {
        LOCK_HOLDERS.fetch_add(1, SeqCst);
        let guard = NoFork(());
        if FORKS_UNDER_WAY.load(SeqCst) == 0 {
            return guard;
        }
        drop(guard);
        if !wait_for_zero(&FORKS_UNDER_WAY) {
            LOCK_HOLDERS.fetch_add(1, SeqCst);
            return NoFork(());
        }
    }
}

impl Drop for NoFork {
    fn drop(&mut self) {
        LOCK_HOLDERS.fetch_sub(1, SeqCst);
    }
}

/// Gives up in the end, so that it can never be part of a deadlock.
fn wait_for_zero(counter: &AtomicUsize) -> bool {
    const PATIENCE: Duration = Duration::from_secs(2);
    let mut start = None;
    while counter.load(SeqCst) != 0 {
        if start.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return false;
        }
        std::thread::yield_now();
    }
    true
}
