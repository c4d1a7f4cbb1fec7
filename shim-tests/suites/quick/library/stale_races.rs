//! Threads that register, free, remap, deregister and fork at once. `make test-soak` raises the
//! rounds to a million on the mocks, and to 50,000 on the real ROCr.

use crate::rocm_vmm::{BLOCK, on_busy_cores};
use endpoint::check::unique_bytes;
use shim_tests::vmm::Reservation;
use shim_tests::*;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

const THREADS: u64 = 4;
const ROUTES: [Binding; 2] = [Binding::Linked, Binding::Dlsym];

/// Either kind of memory that can be replaced at its address.
enum Replaceable<'a> {
    Ordinary(&'a dyn Memory, Option<Buffer<'a>>),
    Vmm(Reservation),
}

impl Replaceable<'_> {
    /// Releases the memory, and returns the address of new memory that starts with these bytes.
    fn replace(&mut self, bytes: &[u8]) -> usize {
        match self {
            Self::Ordinary(gpu, current) => {
                *current = None;
                let new = current.insert(buffer(*gpu, 2 * BLOCK));
                new.write(0, bytes).unwrap();
                new.address()
            }
            Self::Vmm(memory) => {
                memory.unmap(0, BLOCK);
                memory.wake(0, BLOCK);
                memory.write(0, bytes);
                memory.start
            }
        }
    }
}

/// Each region goes to another thread to be deregistered: half of them while their memory is being
/// released, and the rest after their key has been tried.
fn churn<'a>(nic: &'a Nic, mut memory: Replaceable, rounds: u64, reaper: &SyncSender<Region<'a>>) {
    let mut previous: Option<(Region, usize, Vec<u8>)> = None;
    for round in 0..rounds {
        let bytes = unique_bytes(16);
        if round % 2 == 0
            && let Some((region, ..)) = previous.take()
        {
            reaper.send(region).unwrap();
        }
        let address = memory.replace(&bytes);
        if let Some((region, old_address, old_bytes)) = previous.take() {
            // The key may be another thread's by now, and then reaches what is at that address.
            let read = try_to_read_through(nic, &region, old_address, 16).ok();
            let is_stale = read == Some(old_bytes) || (old_address == address && read.is_some());
            assert!(!is_stale, "the old key reads wrong bytes");
            reaper.send(region).unwrap();
        }
        let region = register_at(nic, address, MIB, ALL_RIGHTS).unwrap();
        assert_eq!(read_through(nic, &region, address, 16), bytes);
        previous = Some((region, address, bytes));
    }
}

fn race(nic: &Nic, vendor: Vendor, rounds: u64) {
    let (reaper, regions) = sync_channel(4);
    thread::scope(|scope| {
        for thread in 0..THREADS {
            let reaper = reaper.clone();
            scope.spawn(move || {
                let gpu = vendor.open(0).unwrap();
                let memory = if thread % 2 == 0 {
                    Replaceable::Ordinary(&*gpu, None)
                } else {
                    let reservation = Reservation::new(vendor, BLOCK);
                    reservation.wake(0, BLOCK);
                    Replaceable::Vmm(reservation)
                };
                churn(nic, memory, rounds / THREADS, &reaper);
            });
        }
        drop(reaper);
        for (region, route) in regions.into_iter().zip(ROUTES.into_iter().cycle()) {
            assert_eq!(deregister(region, route), 0);
        }
    });
}

#[test]
fn threads_that_register_free_remap_deregister_and_fork_get_no_wrong_byte_hang_or_leak() {
    // SAFETY: it only reads the allocator's counters.
    let footprint = || (unsafe { libc::mallinfo() }.uordblks, open_dmabufs());
    let fork = || {
        assert!(holds_in_a_forked_child(|| true));
        thread::sleep(Duration::from_millis(5));
    };
    let launch = || {
        let quiet = Launch::default().env("DMABUF_SHIM_LOG", "off").env("MALLOC_ARENA_MAX", "1");
        quiet.within(Duration::from_secs(120 + 8 * effort()))
    };
    for vendor in Vendor::ALL {
        let body = || {
            let nic = first_nic();
            race(&nic, vendor, 200);
            let (heap_before, dmabufs_before) = footprint();
            on_busy_cores(fork, || race(&nic, vendor, 2000 * effort()));
            let (heap, dmabufs) = footprint();
            // Each reservation of the second race keeps its last mapping, whose dma-buf amdgpu holds.
            assert!(dmabufs <= dmabufs_before + THREADS as usize);
            // The real ROCr 6.0 leaks with each VMM handle.
            let is_leaky = on_real_rocm() && Profile::current() == ROCM_6_0;
            assert!(
                is_leaky || heap - heap_before < 64 << 10,
                "the heap grew by {}",
                heap - heap_before
            );
            assert_closes(nic);
        };
        launch().env("MOCK_ZERO_FREED_VRAM", "1").scenario(body);
        let control = launch().mock_rocm(ROCM_7_2).env("DMABUF_SHIM_STALE", "warn");
        control.scenario_fails("the old key reads wrong bytes", body);
    }
}
