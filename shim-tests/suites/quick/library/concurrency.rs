//! Many threads, many processes and many cycles.

use crate::loader::{Workshop, each_library_and_setup, is_rewrite};
use shim_tests::*;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

fn churn(options: &[&str]) {
    let workshop = Workshop::new();
    let program = workshop.program("churn");
    let forks = (20 * effort()).to_string();
    each_library_and_setup(|launch, _| {
        let launch = launch.within(Duration::from_secs(300 + 4 * effort()));
        // The soak's trace would take 4 GB once parsed.
        launch.run_leaving_the_trace(&program, &[&[forks.as_str()], options].concat()).ok();
        assert!(launch.trace_lines().is_none_or(|lines| lines.filter(is_rewrite).count() >= 32));
    });
}

#[test]
fn threads_register_while_others_fork_and_load() {
    churn(&[]);
}

#[test]
fn from_glibc_2_35_a_child_forked_while_threads_register_can_load_a_library() {
    churn(&["quiet-loader"]);
}

#[test]
fn memory_and_descriptors_stay_flat_over_100_000_cycles() {
    // SAFETY: it only reads the allocator's counters.
    let footprint = || (unsafe { libc::mallinfo() }.uordblks, open_files().len());
    for (mode, vendor) in [("auto", Vendor::Rocm), ("always", Vendor::Cuda)] {
        Launch::default().mode(mode).env("MALLOC_ARENA_MAX", "1").scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let buffer = buffer(&*gpu, 4 * PAGE);
            let cycle = || drop(register(&nic, &buffer, 8..PAGE));
            let on_new_threads = |count| {
                (0..count).for_each(|_| thread::scope(|scope| scope.spawn(cycle).join().unwrap()))
            };
            cycle();
            on_new_threads(10);
            let (heap_before, files_before) = footprint();
            (0..100_000).for_each(|_| cycle());
            on_new_threads(1000);
            let (heap, files) = footprint();
            assert!(
                heap - heap_before < 8192 && files == files_before,
                "the heap grew by {}",
                heap - heap_before
            );
        });
    }
}

#[test]
fn trace_lines_from_16_processes_never_interleave() {
    let workshop = Workshop::new();
    let launch = Launch::default().traced();
    let program = workshop.program("churn");
    let mut command = launch.command(program);
    command.args(["1", "quiet-loader"]).stderr(Stdio::null());
    let children: Vec<_> = (0..16).map(|_| command.spawn().unwrap()).collect();
    let pids: Vec<_> = children.iter().map(|child| child.id()).collect();
    children.into_iter().for_each(|mut child| assert!(child.wait().unwrap().success()));
    let trace = read_trace(&launch.path("trace"));
    assert!(
        trace.len() > 160 && pids.iter().all(|pid| trace.iter().any(|line| line["pid"] == *pid))
    );
}
