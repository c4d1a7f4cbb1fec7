//! The GPU runtimes that the process has loaded.
//!
//! Each thread keeps its own list and pins what is on it, so a hit needs no lock and cannot race
//! with `dlclose`. A miss asks the loader whether anything has been loaded since the last look.

use super::{DeviceMemory, Runtime, VENDORS, Vendor};
use crate::loader::{self, Generation, Object};
use crate::log;
use diagnosis::{Errno, Refusal};
use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;

struct Known {
    /// By load address. `None` is a library with a runtime's name but not its functions.
    runtimes: Vec<(usize, Option<Box<dyn Runtime>>)>,
    complete_at: Option<Generation>,
}

thread_local! {
    // No destructor of Rust's, so that it still works in `atexit` and key destructors.
    static KNOWN: ManuallyDrop<RefCell<Known>> = const { ManuallyDrop::new(RefCell::new(Known::NOTHING)) };
}

extern "C" fn forget_runtimes(_: *mut c_void) {
    // It is borrowed only if a runtime calls `exit` while it is being asked.
    KNOWN.with(|known| {
        known.try_borrow_mut().map(|mut known| *known = Known::NOTHING).unwrap_or(())
    });
}

/// The device memory at `address`, if a runtime claims it. One that cannot say sets `failure`,
/// which is not in the result because copying it would slow every host registration.
pub fn classify(address: usize, failure: &mut Option<Refusal>) -> Option<Box<dyn DeviceMemory>> {
    let errno = Errno::last();
    let memory = KNOWN.with(|known| {
        let mut known = known.borrow_mut();
        match known.ask(address, failure) {
            None if known.find_new_runtimes() => known.ask(address, failure),
            answer => answer,
        }
    });
    errno.set();
    memory
}

fn resolve(vendor: &Vendor, object: &Object) -> Option<Box<dyn Runtime>> {
    if object.is_torn_by_fork() {
        return None;
    }
    (vendor.resolve)(object).inspect(|_| log::runtime_found(object.path()))
}

impl Known {
    const NOTHING: Self = Self { runtimes: Vec::new(), complete_at: None };

    fn ask(&self, address: usize, failure: &mut Option<Refusal>) -> Option<Box<dyn DeviceMemory>> {
        for runtime in self.runtimes.iter().filter_map(|(_, runtime)| runtime.as_ref()) {
            match runtime.classify(address) {
                Ok(None) => {}
                Ok(claimed) => return claimed,
                Err(refusal) => *failure = Some(refusal),
            }
        }
        None
    }

    fn find_new_runtimes(&mut self) -> bool {
        let generation = Some(loader::with_objects(|generation, _| generation));
        if self.complete_at == generation {
            return false;
        }
        let count_before = self.runtimes.len();
        for vendor in VENDORS {
            while let Some(runtime) = loader::pin_for_thread(
                |object| object.is_named(vendor.library) && !self.has(object),
                |object| (object.base(), resolve(&vendor, object)),
                forget_runtimes,
            ) {
                self.runtimes.push(runtime);
            }
        }
        self.complete_at = generation;
        self.runtimes.len() > count_before
    }

    fn has(&self, object: &Object) -> bool {
        self.runtimes.iter().any(|(base, _)| *base == object.base())
    }
}
