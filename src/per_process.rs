//! State that a forked child must not inherit, because the threads that hold its locks are gone.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

pub struct PerProcess<T>(AtomicPtr<T>);

impl<T: Default + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(null_mut()))
    }

    pub fn get(&self) -> &T {
        let mut current = self.0.load(SeqCst);
        if current.is_null() {
            let new = Box::into_raw(Box::default());
            current = match self.0.compare_exchange(null_mut(), new, SeqCst, SeqCst) {
                Ok(_) => new,
                Err(another_threads) => {
                    // SAFETY: the box was made above, and no one else has seen it.
                    drop(unsafe { Box::from_raw(new) });
                    another_threads
                }
            };
        }
        // SAFETY: a value that has been stored is never freed.
        unsafe { &*current }
    }

    pub fn if_used(&self) -> Option<&T> {
        // SAFETY: a value that has been stored is never freed.
        unsafe { self.0.load(SeqCst).as_ref() }
    }

    /// Makes the next use start with a new value. The old one is leaked, since a call in progress
    /// may still hold it.
    pub fn forget(&self) {
        self.0.store(null_mut(), SeqCst);
    }
}

#[cfg(test)]
pub fn holds_in_a_forked_child(condition: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: the child may allocate, which glibc allows after a fork, and then it exits.
    unsafe {
        match libc::fork() {
            0 => libc::_exit((!condition()).into()),
            child => libc::waitpid(child, &mut status, 0),
        }
    };
    status == 0
}
