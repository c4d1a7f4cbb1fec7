//! Rations the file descriptors that exports hold.
//!
//! Mooncake registers a batch on one thread for each region, and each thread holds a dma-buf for as
//! long as the kernel takes. Unrationed, they would use up the program's descriptors.

use super::DeviceMemory;
use crate::request::Range;
use crate::verbs::Window;
use diagnosis::{Cause, Refusal};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

const MOST_AT_ONCE: usize = 32;
const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// About a minute, after which a thread stops waiting for others that may be stuck.
const MOST_PAUSES: usize = 250;

static HELD: AtomicUsize = AtomicUsize::new(0);
static RETURNED: AtomicUsize = AtomicUsize::new(0);

pub fn watch_forks() {
    extern "C" fn in_child() {
        HELD.store(0, SeqCst);
    }
    // SAFETY: the handler stays loaded, and only stores to an atomic.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

pub struct Dmabuf {
    fd: OwnedFd,
    offset: u64,
    // Declared last, so that it is returned after the descriptor is closed.
    _ration: Ration,
}

impl Dmabuf {
    pub fn window(&self) -> Window {
        Window { fd: self.fd.as_raw_fd(), offset: self.offset }
    }
}

struct Ration;

impl Ration {
    fn take(limit: usize) -> Option<Self> {
        HELD.fetch_update(SeqCst, SeqCst, |held| (held < limit).then_some(held + 1))
            .ok()
            .map(|_| Self)
    }
}

impl Drop for Ration {
    fn drop(&mut self) {
        RETURNED.fetch_add(1, SeqCst);
        HELD.fetch_sub(1, SeqCst);
    }
}

pub fn export(memory: &dyn DeviceMemory, range: &Range) -> Result<Dmabuf, Refusal> {
    let mut pause = FIRST_PAUSE;
    let mut pauses_left = MOST_PAUSES;
    loop {
        let returned_before = RETURNED.load(SeqCst);
        if let Some(ration) = Ration::take(if pauses_left == 0 { usize::MAX } else { MOST_AT_ONCE })
        {
            match memory.export(range) {
                Ok((fd, offset)) => return Ok(Dmabuf { fd, offset, _ration: ration }),
                // No runtime says that it ran out of descriptors, so any bare failure is tried
                // again if another export may have held the last one.
                Err(refusal) if refusal.cause == Cause::ExportFailed => {
                    let was_alone =
                        HELD.load(SeqCst) == 1 && RETURNED.load(SeqCst) == returned_before;
                    if was_alone || pauses_left == 0 {
                        let cause =
                            if none_left() { Cause::NoFileDescriptors } else { refusal.cause };
                        return Err(Refusal { cause, ..refusal });
                    }
                }
                Err(refusal) => return Err(refusal),
            }
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause * 2);
        pauses_left -= 1;
    }
}

fn none_left() -> bool {
    File::open("/")
        .is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)))
}
