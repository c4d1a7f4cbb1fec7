//! Counts calls and injects failures, by function name. It takes no lock, so it survives a fork.

use std::ffi::{CStr, c_char};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};

struct Slot {
    name_hash: AtomicU64,
    calls: AtomicU64,
    status: AtomicU32,
    failures_left: AtomicU64,
}

static SLOTS: [Slot; 256] = [const {
    Slot {
        name_hash: AtomicU64::new(0),
        calls: AtomicU64::new(0),
        status: AtomicU32::new(0),
        failures_left: AtomicU64::new(0),
    }
}; _];

fn slot(name: &str) -> &'static Slot {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    let hash = hasher.finish() | 1;
    let mut probes = SLOTS.iter().cycle().skip((hash >> 56) as usize);
    let is_ours = |slot: &&Slot| {
        slot.name_hash
            .compare_exchange(0, hash, SeqCst, SeqCst)
            .err()
            .is_none_or(|held| held == hash)
    };
    probes.find(is_ours).expect("the probe sequence is endless")
}

fn plan(name: &str, status: u32, times: u64) {
    slot(name).status.store(status, SeqCst);
    slot(name).failures_left.store(times, SeqCst);
}

pub fn enter(name: &str) -> Result<(), u32> {
    // A `Once` would hang a child that was forked during it. Threads that race here plan the same.
    static HAS_READ_ENVIRONMENT: AtomicBool = AtomicBool::new(false);
    if !HAS_READ_ENVIRONMENT.load(SeqCst) {
        for fault in crate::setting("MOCK_FAIL").iter().flat_map(|faults| faults.split(',')) {
            let (name, status) = fault.split_once('=').expect("MOCK_FAIL is function=status,...");
            plan(name, status.parse().expect("a status is a decimal number"), u64::MAX);
        }
        HAS_READ_ENVIRONMENT.store(true, SeqCst);
    }
    let slot = slot(name);
    slot.calls.fetch_add(1, SeqCst);
    match slot.failures_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
        Ok(_) => Err(slot.status.load(SeqCst)),
        Err(_) => Ok(()),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mock_fail(name: *const c_char, status: u32, times: u64) {
    // SAFETY: the test passes a C string.
    plan(&unsafe { CStr::from_ptr(name) }.to_string_lossy(), status, times);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mock_calls(name: *const c_char) -> u64 {
    // SAFETY: the test passes a C string.
    slot(&unsafe { CStr::from_ptr(name) }.to_string_lossy()).calls.load(SeqCst)
}
