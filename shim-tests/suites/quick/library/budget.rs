//! The limit on descriptors, when a client registers a batch with a thread for each region.

use endpoint::check::Target;
use shim_tests::*;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

const MOST_AT_ONCE: u64 = 32;

/// Runs `work` on this many threads at once, and `meanwhile` again and again until they end.
fn batch<T: Send>(
    threads: usize,
    work: impl Fn(usize) -> T + Sync,
    mut meanwhile: impl FnMut(),
) -> Vec<T> {
    let start = &Barrier::new(threads);
    let work = &work;
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..threads).map(|index| scope.spawn(move || (start.wait(), work(index)).1)).collect();
        while !threads.iter().all(|thread| thread.is_finished()) {
            meanwhile();
            thread::yield_now();
        }
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// The mock NIC holds each dma-buf registration until it is told to let one go. A test that
/// fails leaves threads waiting there, so it ends only at its time limit.
fn gated() -> Launch {
    Launch::default().env("MOCK_NICS", "slow:gated=1").within(Duration::from_secs(30))
}

fn wait_until_nic_has_had(calls: u64) {
    while VERBS.calls("dmabuf") < calls {
        thread::yield_now();
    }
}

#[test]
fn more_threads_than_descriptors() {
    for descriptors in [16, 64] {
        for vendor in Vendor::ALL {
            Launch::default().env("MOCK_NICS", "slow:mapping_ms=2").scenario(|| {
                let (nic, gpu) = first_nic_and_gpu(vendor);
                let pool = buffer(&*gpu, MIB);
                let range = |index: usize| index * PAGE + 8..(index + 1) * PAGE;
                limit(libc::RLIMIT_NOFILE, descriptors);
                // With room for the shim's 32, the program must never find none left.
                let open_a_file = || assert!(descriptors < 64 || fs::File::open("/").is_ok());
                let regions = batch(200, |index| register(&nic, &pool, range(index)), open_a_file);
                let pair = QueuePair::looped(&nic).unwrap();
                for (index, region) in regions.iter().enumerate() {
                    assert_right_ends(&pair, Target::new(&pool, range(index), region));
                }
            });
        }
    }
}

#[test]
fn exactly_32_are_open_however_long_the_nic_takes_and_waiters_go_in_turn() {
    gated().scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let nic = &nic;
        let pool = &buffer(&*gpu, MIB);
        let finished = &AtomicUsize::new(0);
        thread::scope(|scope| {
            // The mock NIC numbers regions in the order in which they reach it.
            let register_one =
                move || (register(nic, pool, 0..PAGE).mr().lkey, finished.fetch_add(1, SeqCst)).0;
            for _ in 0..MOST_AT_ONCE {
                scope.spawn(register_one);
            }
            wait_until_nic_has_had(MOST_AT_ONCE);
            let join_the_queue =
                |_| (scope.spawn(register_one), thread::sleep(Duration::from_millis(100))).0;
            let waiters: Vec<_> = (0..16).map(join_the_queue).collect();
            assert_eq!(
                (open_dmabufs() as u64, exports(Vendor::Cuda)),
                (MOST_AT_ONCE, MOST_AT_ONCE)
            );

            for released in 1..=MOST_AT_ONCE + 16 {
                open_gate(1);
                while finished.load(SeqCst) < released as usize {
                    thread::yield_now();
                }
                wait_until_nic_has_had(MOST_AT_ONCE + released.min(16));
            }
            assert!(waiters.into_iter().map(|waiter| waiter.join().unwrap()).is_sorted());
        });
    });
}

#[test]
fn an_export_that_fails_for_another_reason_is_not_retried() {
    for (vendor, status) in [(Vendor::Cuda, 2), (Vendor::Rocm, 0x1008)] {
        gated().scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let pool = buffer(&*gpu, MIB);
            let (mock, export) = exporter(vendor);
            thread::scope(|scope| {
                // Another registration is under way throughout.
                scope.spawn(|| register(&nic, &pool, 0..PAGE));
                wait_until_nic_has_had(1);
                mock.fail(export, status, u64::MAX);
                let errors = batch(64, |_| register_at(&nic, pool.address(), PAGE, 1).err(), || ());
                assert_eq!(
                    (errors, exports(vendor)),
                    (vec![Some(Errno(libc::EFAULT)); 64], 1 + 64)
                );
                open_gate(1);
            });
        });
    }
}

#[test]
fn with_no_descriptor_left_an_export_is_tried_twice() {
    Launch::default().scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let pool = buffer(&*gpu, MIB);
        let _all = take_every_descriptor();
        let errors = batch(64, |_| register_at(&nic, pool.address(), PAGE, 1).err(), || ());
        assert_eq!((errors, exports(Vendor::Cuda)), (vec![Some(Errno(libc::EFAULT)); 64], 2 * 64));
    });
}

#[test]
fn a_child_that_is_forked_with_every_permit_taken_has_its_own() {
    gated().scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
        let pool = buffer(&*gpu, MIB);
        thread::scope(|scope| {
            for _ in 0..MOST_AT_ONCE {
                scope.spawn(|| register(&nic, &pool, 0..PAGE));
            }
            wait_until_nic_has_had(MOST_AT_ONCE);
            assert!(holds_in_a_forked_child(|| {
                open_gate(MOST_AT_ONCE + 1);
                register_and_check(&nic, &pool, PAGE + 8..2 * PAGE);
                true
            }));
            open_gate(MOST_AT_ONCE);
        });
    });
}
