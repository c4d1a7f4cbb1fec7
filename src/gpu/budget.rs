//! Limits how many file descriptors registrations hold at once.
//!
//! Mooncake registers a batch with one thread for each region, and each thread holds a dma-buf for
//! as long as the kernel takes. With no limit, they would use up the program's descriptors.

use super::regions;
use crate::per_process::PerProcess;
use diagnosis::{Cause, Refusal};
use std::sync::{Condvar, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

const MOST_AT_ONCE: u64 = 32;
/// Waiting threads are spread over this many condition variables, so that one turn does not wake
/// them all.
const WAKEUP_GROUPS: usize = 32;

static BUDGET: PerProcess<Budget> = PerProcess::new();

pub fn forget_parent() {
    BUDGET.forget();
}

#[derive(Default)]
struct Budget {
    tickets: Mutex<Tickets>,
    wakeups: [Condvar; WAKEUP_GROUPS],
    /// Each registration holds this for reading. One that finds no descriptor left takes it for
    /// writing, so that it retries when all the others have closed theirs.
    in_flight: RwLock<()>,
}

/// A ticket queue: threads proceed in order, and at most `MOST_AT_ONCE` at a time.
#[derive(Default)]
struct Tickets {
    issued: u64,
    returned: u64,
}

struct Turn(&'static Budget);

impl Turn {
    fn wait_for(budget: &'static Budget) -> Self {
        let mut tickets = budget.tickets.lock().unwrap_or_else(PoisonError::into_inner);
        let ours = tickets.issued;
        tickets.issued += 1;
        let is_too_early = |tickets: &mut Tickets| ours >= tickets.returned + MOST_AT_ONCE;
        drop(budget.wakeups[ours as usize % WAKEUP_GROUPS].wait_while(tickets, is_too_early));
        Self(budget)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // In a child that was forked during this call, one of the parent's threads may hold the
        // lock.
        if !std::ptr::eq(self.0, BUDGET.get()) {
            return;
        }
        let mut tickets = self.0.tickets.lock().unwrap_or_else(PoisonError::into_inner);
        let next = tickets.returned + MOST_AT_ONCE;
        tickets.returned += 1;
        if next < tickets.issued {
            self.0.wakeups[next as usize % WAKEUP_GROUPS].notify_all();
        }
    }
}

#[expect(dead_code, reason = "the guards are only held")]
enum InFlightGuard {
    Shared(RwLockReadGuard<'static, ()>),
    Alone(RwLockWriteGuard<'static, ()>),
}

struct Permit {
    _in_flight: InFlightGuard,
    _turn: Turn,
}

/// A value that holds a descriptor, with its permit. The fields drop in order, so the descriptor is
/// closed before the permit is returned.
pub struct WithPermit<T> {
    pub value: T,
    _permit: Permit,
}

/// Waits for a permit, and calls `open`. If descriptors have run out, it tries once more when no
/// other registration holds one, and none is kept for sharing.
pub fn with_permit<T>(open: impl Fn() -> Result<T, Refusal>) -> Result<WithPermit<T>, Refusal> {
    let budget = BUDGET.get();
    let turn = Turn::wait_for(budget);
    let with_others = budget.in_flight.read().unwrap_or_else(PoisonError::into_inner);
    let (value, in_flight) = match open() {
        Err(refusal) if refusal.cause == Cause::NoFileDescriptors => {
            drop(with_others);
            let alone = budget.in_flight.write().unwrap_or_else(PoisonError::into_inner);
            regions::give_up_exports(|_| true);
            (open()?, InFlightGuard::Alone(alone))
        }
        result => (result?, InFlightGuard::Shared(with_others)),
    };
    Ok(WithPermit { value, _permit: Permit { _in_flight: in_flight, _turn: turn } })
}
