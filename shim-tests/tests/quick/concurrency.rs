//! Many threads, many processes and many cycles.

use crate::loader::{Workshop, each_library_and_setup, rewritten};
use loopback::check::Target;
use shim_tests::*;
use std::process::Stdio;
use std::{fs, thread};

#[test]
fn threads_register_while_others_fork_and_load() {
    let workshop = Workshop::new();
    let (program, forks) = (workshop.program("churn"), (20 * effort()).to_string());
    each_library_and_setup(|launch, _| {
        for arguments in [&[forks.as_str()][..], &[&forks, "quiet-loader"]] {
            let finished = launch.run(&program, arguments).ok();
            assert!(finished.trace.is_none() || rewritten(&finished) >= 32);
        }
    });
}

/// Mooncake registers a batch with a thread for each region.
#[test]
fn more_threads_than_descriptors() {
    for descriptors in [16, 64] {
        each_setup_and_vendor(|launch, vendor| {
            launch.env("MOCK_NICS", "slow:mapping_ms=2").env("DMABUF_SHIM_TRACE", "").scenario(
                || {
                    let (nic, gpu) = first_nic_and_gpu(vendor);
                    let (pool, range) =
                        (buffer(&*gpu, MIB), |index: usize| index * PAGE + 8..(index + 1) * PAGE);
                    let (nic, pool, start) = (&nic, &pool, &std::sync::Barrier::new(200));
                    limit(libc::RLIMIT_NOFILE, descriptors);
                    let regions: Vec<_> = thread::scope(|scope| {
                        let register =
                            |index| move || (start.wait(), register(nic, pool, range(index))).1;
                        let threads: Vec<_> =
                            (0..200).map(|index| scope.spawn(register(index))).collect();
                        // With room for the shim's ration, the program must never find none left.
                        while descriptors == 64
                            && !threads.iter().all(|thread| thread.is_finished())
                        {
                            fs::File::open("/").unwrap();
                            thread::yield_now();
                        }
                        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
                    });
                    let pair = QueuePair::connect(nic, None, None).unwrap();
                    (0..).zip(&regions).for_each(|(index, region)| {
                        assert_right_ends(&pair, Target::new(pool, range(index), region))
                    });
                },
            )
        });
    }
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
            // Each new thread builds its own list of runtimes, and must free it.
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
    let (workshop, launch) = (Workshop::new(), Launch::default().traced());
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
