//! The limit on pinned host memory, as the kernel applies it to registrations.

use std::fs;

const CAP_IPC_LOCK: u32 = 14;

/// RLIMIT_MEMLOCK in bytes, or `None` if it does not limit this process.
pub fn limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY && !is_exempt()).then_some(limit.rlim_cur)
}

/// Whether CAP_IPC_LOCK lifts the limit. It counts only in the initial user namespace, and so not
/// in a rootless container.
fn is_exempt() -> bool {
    let has_every_user = |map: String| map.split_ascii_whitespace().eq(["0", "0", "4294967295"]);
    status_field("CapEff:", 16).is_some_and(|caps| caps >> CAP_IPC_LOCK & 1 == 1)
        && fs::read_to_string("/proc/self/uid_map").map_or(true, has_every_user)
}

/// The bytes already charged to the limit. Each registration counts again, even of the same memory.
pub fn pinned() -> u64 {
    status_field("VmPin:", 10).unwrap_or(0) * 1024
}

fn status_field(name: &str, radix: u32) -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name))?;
    u64::from_str_radix(value.split_ascii_whitespace().next()?, radix).ok()
}
