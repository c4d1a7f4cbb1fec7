//! A mutex for the tables that the `ioctl` hook consults at every GPU allocation.

use std::cell::Cell;
use std::sync::{Mutex, PoisonError};

thread_local!(static HOLDS_ONE: Cell<bool> = const { Cell::new(false) });

/// No other lock is taken, and no hook is called, while one of these is held. So a thread that comes
/// back for one is in a signal handler, and would wait for ever. It does without the table instead.
///
/// Blocking signals would cost two system calls each time, and no GPU runtime may be called from a
/// handler anyway.
#[derive(Default)]
pub struct LeafMutex<T>(Mutex<T>);

impl<T> LeafMutex<T> {
    /// Runs `work` under the lock, or gives the default in a handler that has interrupted a holder.
    pub fn with<R: Default>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        struct Holding;
        impl Drop for Holding {
            fn drop(&mut self) {
                HOLDS_ONE.set(false);
            }
        }
        if HOLDS_ONE.replace(true) {
            return R::default();
        }
        let _holding = Holding;
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut state)
    }
}

#[test]
fn a_thread_that_holds_one_does_without_any_other_until_it_lets_go() {
    let first = LeafMutex(Mutex::new(1));
    let second = LeafMutex(Mutex::new(2));
    assert_eq!(first.with(|_| [&first, &second].map(|again| again.with(|value| *value))), [0, 0]);
    assert_eq!(second.with(|value| *value), 2);
}
