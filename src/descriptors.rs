//! How many file descriptors the program has left.

use std::ops::Range;
use std::os::fd::RawFd;

pub fn limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur.min(RawFd::MAX as u64) as usize
}

/// Whether more than half of these descriptor numbers are free, judged by a sample of them. The kernel
/// gives out low numbers first, so those just below the limit tell whether any are to spare.
pub fn are_mostly_free(numbers: Range<usize>) -> bool {
    // The kernel polls a list this short without allocating.
    const SAMPLE_SIZE: usize = 16;
    let step = numbers.len().div_ceil(SAMPLE_SIZE).max(1);
    let probe = |fd| libc::pollfd { fd: fd as RawFd, events: 0, revents: 0 };
    let mut probes: Vec<_> = numbers.step_by(step).map(probe).collect();
    // SAFETY: the list has the stated length, and the call neither waits nor changes any file.
    unsafe { libc::poll(probes.as_mut_ptr(), probes.len() as libc::nfds_t, 0) };
    probes.iter().filter(|probe| probe.revents == libc::POLLNVAL).count() > probes.len() / 2
}
