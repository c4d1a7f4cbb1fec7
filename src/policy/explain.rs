//! Gathers the facts about a failed call, and names its cause.

use super::{Nic, Request};
use crate::per_process::PerProcess;
use diagnosis::host_range::{self, RangeProblem};
use diagnosis::{Cause, Errno, Evidence, FailedRegistration, Refusal};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

fn facts(nic: &dyn Nic, request: &Request, errno: Errno) -> FailedRegistration {
    let limits = if FailedRegistration::needs_limits(errno) { nic.limits() } else { None };
    FailedRegistration {
        errno,
        length: request.length as u64,
        asks_for_atomics: request.access.has_atomics(),
        nic: nic.name(),
        limits,
    }
}

pub fn dmabuf_failure(nic: &dyn Nic, request: &Request, errno: Errno) -> Refusal {
    let refusal = facts(nic, request, errno).as_dmabuf();
    if errno.0 != libc::EOPNOTSUPP {
        return refusal;
    }
    // A NIC that lacks a right and one with no dma-buf support give the same errno.
    match (nic.takes_dmabufs(), refusal.cause) {
        (true, Cause::NoAtomics) => refusal,
        (true, _) => Cause::MissingRight.because(Evidence::Errno(errno)),
        (false, _) => Cause::NicUnsupported.because(Evidence::Errno(errno)),
    }
}

pub fn host_failure(nic: &dyn Nic, request: &Request, errno: Errno) -> Refusal {
    if errno.0 == libc::EINVAL && request.access.lacks_local_write() {
        return Cause::PlainRefused
            .because(Evidence::Seen { errno, seen: "remote write and atomics need local write" });
    }
    facts(nic, request, errno).as_host(|| match request.range() {
        Ok(_) => PROC_MAPS_READER
            .get()
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .examine(request, errno),
        Err(cause) => Some(cause.because(Evidence::Errno(errno))),
    })
}

static PROC_MAPS_READER: PerProcess<Mutex<ProcMapsReader>> = PerProcess::new();

pub fn forget_parent() {
    PROC_MAPS_READER.forget();
}

/// Limits the time spent reading `/proc/self/maps`, which is slow, for a client that fails
/// thousands of times. After the first few reads it pauses, and reuses its last answer meanwhile.
#[derive(Default)]
struct ProcMapsReader {
    reads: u32,
    paused_until: Option<Instant>,
    last: Option<(Errno, bool, RangeProblem)>,
}

impl ProcMapsReader {
    const UNLIMITED_READS: u32 = 8;
    const PAUSE_PER_READ_TIME: u32 = 50;
    const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

    fn examine(&mut self, request: &Request, errno: Errno) -> Option<Refusal> {
        let range = request.range().ok()?;
        let writes = request.access.writes();
        let start = Instant::now();
        if self.reads < Self::UNLIMITED_READS || self.paused_until.is_none_or(|end| start >= end) {
            self.last =
                host_range::examine(&range, writes, errno).map(|problem| (errno, writes, problem));
            self.reads = self.reads.saturating_add(1);
            self.paused_until =
                Some(start + Self::SHORTEST_PAUSE.max(start.elapsed() * Self::PAUSE_PER_READ_TIME));
        }
        let (last_errno, last_writes, RangeProblem { refusal, holds_for }) = self.last.as_ref()?;
        let overlaps = holds_for.start < range.end && range.start < holds_for.end;
        ((*last_errno, *last_writes) == (errno, writes) && overlaps).then_some(*refusal)
    }
}

#[test]
fn a_paused_reader_reuses_its_answer_only_for_the_same_failure_in_the_same_place() {
    let errno = Errno(libc::EFAULT);
    let refusal = Cause::ReadOnly.into();
    let mut reader = ProcMapsReader {
        reads: ProcMapsReader::UNLIMITED_READS,
        paused_until: Some(Instant::now() + Duration::from_secs(3600)),
        last: Some((errno, true, RangeProblem { refusal, holds_for: 100..200 })),
    };
    let mut examine = |address, access, errno| {
        reader.examine(
            &Request { address, length: 10, iova: 0, access: super::Access(access) },
            errno,
        )
    };
    let by_address = [90, 91, 199, 200].map(|address| examine(address, 1, errno));
    assert_eq!(by_address, [None, Some(refusal), Some(refusal), None]);
    assert_eq!([examine(150, 0, errno), examine(150, 1, Errno(libc::ENOMEM))], [None, None]);
}

#[test]
fn a_forked_child_does_not_share_its_parents_lock() {
    let _held_across_the_fork = PROC_MAPS_READER.get().lock();
    assert!(crate::per_process::holds_in_a_forked_child(|| PROC_MAPS_READER
        .get()
        .try_lock()
        .is_ok()));
}
