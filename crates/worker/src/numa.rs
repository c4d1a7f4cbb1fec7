//! Keeps the worker on the CPUs of a NIC's NUMA node.

use rustix::thread::{CpuSet, sched_setaffinity};

/// Gives `None` if sysfs does not list those CPUs, or if the process may use none of them.
pub fn move_near(nic: &str) -> Option<()> {
    let path = format!("/sys/class/infiniband/{nic}/device/local_cpulist");
    let mut cpus = CpuSet::new();
    for range in std::fs::read_to_string(path).ok()?.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let last = last.parse::<usize>().ok()?.min(CpuSet::MAX_CPU - 1);
        (first.parse().ok()?..=last).for_each(|cpu| cpus.set(cpu));
    }
    sched_setaffinity(None, &cpus).ok()
}
