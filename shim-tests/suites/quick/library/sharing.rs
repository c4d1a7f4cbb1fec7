//! One export of a large CUDA range serves all NICs, and goes with its last region.

use endpoint::check::Target;
use gpu_memory::cuda::Cuda;
use shim_tests::allocators::{Allocator, Kind, map_vmm, remap_vmm};
use shim_tests::*;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::thread;
use std::time::Duration;

const LARGE: usize = 64 * MIB;

fn on_nics(count: usize) -> Launch {
    let names: Vec<_> = (0..count).map(|index| format!("nic{index}")).collect();
    Launch::default().env("MOCK_NICS", names.join(",")).env("MOCK_BAR1", (1024 * GIB).to_string())
}

fn all_nics() -> Vec<Nic> {
    Nic::names().iter().map(|name| Nic::open(name).unwrap()).collect()
}

fn assert_reaches(nic: &Nic, buffer: &Buffer, range: std::ops::Range<usize>, region: &Region) {
    assert_right_ends(&QueuePair::looped(nic).unwrap(), Target::new(buffer, range, region));
}

#[test]
fn a_kv_cache_of_160_regions_on_8_nics_takes_its_own_size_of_bar1() {
    for setup in Setup::ALL {
        on_nics(8).set_up(setup).scenario(|| {
            limit(libc::RLIMIT_NOFILE, 1024);
            let nics = all_nics();
            let gpu = Cuda::open(0).unwrap();
            let range =
                |layer: usize| layer * (LARGE + PAGE) + 512..layer * (LARGE + PAGE) + 512 + LARGE;
            let cache = &buffer(&gpu, range(160).start);
            let regions: Vec<_> = thread::scope(|scope| {
                let pairs = (0..160).flat_map(|layer| nics.iter().map(move |nic| (layer, nic)));
                let threads: Vec<_> = pairs
                    .map(|(layer, nic)| {
                        scope.spawn(move || (layer, nic, register(nic, cache, range(layer))))
                    })
                    .collect();
                threads.into_iter().map(|thread| thread.join().unwrap()).collect()
            });
            assert!(bar1_used() <= 160 * LARGE / 4 * 5, "BAR1 holds {} MiB", bar1_used() / MIB);
            for (layer, nic, region) in &regions {
                assert_reaches(nic, cache, range(*layer), region);
            }
            drop(regions);
            assert_eq!((open_dmabufs(), bar1_used()), (0, 0));
        });
    }
}

#[test]
fn it_is_kept_until_the_last_region_goes_and_only_for_large_cuda_ranges() {
    for (vendor, length, is_shared) in [
        (Vendor::Cuda, LARGE, true),
        (Vendor::Cuda, LARGE - 1, false),
        (Vendor::Rocm, LARGE, false),
    ] {
        on_nics(2).scenario(|| {
            let nics = all_nics();
            let gpu = vendor.open(0).unwrap();
            let buffer = buffer(&*gpu, length);
            let [first, second] = [0, 1].map(|index| register(&nics[index], &buffer, 0..length));
            assert_eq!(exports(vendor), if is_shared { 1 } else { 2 });
            drop(first);
            assert!(!is_shared || open_dmabufs() == 1);
            drop((second, buffer));
            assert_eq!(open_dmabufs(), 0);
        });
    }
}

#[test]
fn a_failed_registration_and_a_closed_device_keep_nothing() {
    on_nics(1).scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let buffer = buffer(&*gpu, LARGE);
        VERBS.fail("dmabuf", libc::EBUSY as u32, 1);
        assert_refused(
            register_at(&nic, buffer.address(), LARGE, 1),
            libc::EFAULT,
            "dmabuf_rejected",
        );
        assert_eq!(open_dmabufs(), 0);

        std::mem::forget(register(&nic, &buffer, 0..LARGE));
        // SAFETY: the NIC is not used or dropped after this.
        let status =
            unsafe { ibverbs_sys::ibv_close_device(std::mem::ManuallyDrop::new(nic).context) };
        assert_eq!(status, 0);
        assert_eq!(open_dmabufs(), 0);
    });
}

/// A stale region that is not ended keeps its export, which must then not be taken for the new memory's.
fn whether_or_not_regions_end(body: impl Fn()) {
    on_nics(2).scenario(&body);
    on_nics(2).env("DMABUF_SHIM_STALE", "warn").scenario(&body);
}

#[test]
fn an_address_that_is_reused_under_a_live_region_gets_the_new_memory() {
    whether_or_not_regions_end(|| {
        let nics = all_nics();
        let gpu = Cuda::open(0).unwrap();
        for memory in [&gpu as &dyn Memory, &Allocator(&gpu, Kind::Pool)] {
            let old = buffer(memory, LARGE);
            let address = old.address();
            let _stale = register(&nics[0], &old, 0..LARGE);
            drop(old);
            let new = buffer(memory, LARGE);
            assert_eq!(new.address(), address);
            assert_reaches(&nics[1], &new, 0..LARGE, &register(&nics[1], &new, 0..LARGE));
        }
    });
}

#[test]
fn so_does_one_vmm_handle_that_is_remapped_in_the_middle() {
    whether_or_not_regions_end(|| {
        let nics = all_nics();
        let gpu = Cuda::open(0).unwrap();
        let start = map_vmm(&gpu, LARGE, LARGE, 2 * MIB).unwrap();
        let _stale = register_at(&nics[0], start, LARGE, ALL_RIGHTS).unwrap();
        remap_vmm(&gpu, start + 30 * MIB, 2 * MIB).unwrap();
        // SAFETY: the range is mapped.
        unsafe { gpu.write(start + 30 * MIB, b"the new bytes") }.unwrap();
        let region = register_at(&nics[1], start, LARGE, ALL_RIGHTS).unwrap();
        assert_eq!(read_through(&nics[1], &region, start + 30 * MIB, 13), b"the new bytes");
        assert_logged(&["registered", "stale region: 64 MiB"]);
    });
}

#[test]
fn at_most_a_quarter_of_the_descriptors_are_kept_and_the_newest_ranges_still_share() {
    on_nics(2).scenario(|| {
        limit(libc::RLIMIT_NOFILE, 64);
        let nics = all_nics();
        let gpu = Cuda::open(0).unwrap();
        let cache = buffer(&gpu, 2 * LARGE);
        let mut regions = Vec::new();
        for start in (0..100).map(|page| page * PAGE) {
            regions.extend(nics.iter().map(|nic| register(nic, &cache, start..start + LARGE)));
        }
        assert_eq!((open_dmabufs(), exports(Vendor::Cuda)), (16, 100));
        assert_reaches(&nics[0], &cache, 0..LARGE, &regions[0]);
    });
}

/// The range with this number, of as many overlapping ones as a test needs.
fn slice(number: usize) -> std::ops::Range<usize> {
    number * PAGE..number * PAGE + LARGE
}

#[test]
fn nic_by_nic_only_the_ranges_in_excess_take_exports_of_their_own() {
    for excess in [0, 1, 40] {
        on_nics(8).scenario(|| {
            limit(libc::RLIMIT_NOFILE, 4096);
            let nics = all_nics();
            let gpu = Cuda::open(0).unwrap();
            let cache = buffer(&gpu, 2 * LARGE);
            let mut regions = Vec::new();
            for nic in &nics {
                regions
                    .extend((0..256 + excess).map(|number| register(nic, &cache, slice(number))));
            }
            assert_eq!(exports(Vendor::Cuda), 256 + 8 * excess as u64);
            for (number, region) in regions[7 * (256 + excess)..].iter().enumerate() {
                assert_reaches(&nics[7], &cache, slice(number), region);
            }
        });
    }
}

#[test]
fn an_export_is_not_given_up_before_it_has_served_a_second_region() {
    on_nics(2).scenario(|| {
        limit(libc::RLIMIT_NOFILE, 64);
        let nics = all_nics();
        let gpu = Cuda::open(0).unwrap();
        let cache = buffer(&gpu, 2 * LARGE);
        let _regions: Vec<_> =
            (0..20).map(|number| register(&nics[0], &cache, slice(number))).collect();
        assert_reaches(&nics[1], &cache, slice(0), &register(&nics[1], &cache, slice(0)));
        assert_eq!(exports(Vendor::Cuda), 20);
    });
}

#[test]
fn kept_descriptors_leave_the_program_room() {
    for free_numbers_are_low in [false, true] {
        on_nics(1).scenario(|| {
            limit(libc::RLIMIT_NOFILE, 1024);
            let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
            let cache = buffer(&*gpu, 2 * LARGE);
            let open_all = || std::iter::from_fn(|| File::open("/").ok()).collect::<Vec<_>>();
            let mut programs_own = open_all();
            if free_numbers_are_low {
                programs_own.reverse();
            }
            programs_own.truncate(800);

            let regions: Vec<_> =
                (0..250).map(|number| register(&nic, &cache, slice(number))).collect();
            assert!(open_all().len() >= 128);
            assert_reaches(&nic, &cache, slice(249), &regions[249]);
        });
    }
}

#[test]
fn kept_descriptors_are_given_up_before_anything_is_refused() {
    for (vendor, length) in [(Vendor::Cuda, LARGE), (Vendor::Cuda, PAGE), (Vendor::Rocm, PAGE)] {
        on_nics(1).scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
            let other_gpu = vendor.open(0).unwrap();
            let cache = buffer(&*gpu, 2 * LARGE);
            let other = buffer(&*other_gpu, length);
            let kept: Vec<_> = (0..4).map(|number| register(&nic, &cache, slice(number))).collect();
            let all = take_every_descriptor();
            let region = register(&nic, &other, 0..length);
            drop(all);
            assert_reaches(&nic, &other, 0..length, &region);
            assert_reaches(&nic, &cache, slice(0), &kept[0]);
        });
    }
}

#[test]
fn deregistration_does_not_wait_for_registrations_that_are_queued() {
    let launch = Launch::default().env("MOCK_NICS", "slow:gated=1");
    launch.within(Duration::from_secs(30)).scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let nic = &nic;
        let cache = &buffer(&*gpu, 2 * LARGE);
        let host = buffer(&Host, PAGE);
        let host_region = register(nic, &host, 0..PAGE);
        thread::scope(|scope| {
            for number in 0..976 {
                scope.spawn(move || register(nic, cache, slice(number)));
            }
            while VERBS.calls("plain") <= 976 || VERBS.calls("dmabuf") < 32 {
                thread::yield_now();
            }
            thread::sleep(Duration::from_millis(100));
            // The NIC finishes nothing until afterwards, so a deregistration that waited would hang.
            drop(host_region);
            open_gate(976);
        });
    });
}

#[test]
fn a_forked_child_holds_none_of_it() {
    on_nics(2).scenario(|| {
        let nics = all_nics();
        let gpu = Cuda::open(0).unwrap();
        let buffer = buffer(&gpu, LARGE);
        let _first = register(&nics[0], &buffer, 0..LARGE);
        assert!(holds_in_a_forked_child(|| open_dmabufs() == 0));
        let _second = register(&nics[1], &buffer, 0..LARGE);
        assert_eq!(exports(Vendor::Cuda), 1);
    });
}

#[test]
fn a_program_may_close_the_descriptor_and_reuse_its_number() {
    on_nics(2).scenario(|| {
        let nics = all_nics();
        let gpu = Cuda::open(0).unwrap();
        let [buffer, other] = [(); 2].map(|()| buffer(&gpu, LARGE));
        let (programs_own, _) = gpu.export(&other).unwrap();
        let number = File::open("/").unwrap().as_raw_fd();
        let first = register(&nics[0], &buffer, 0..LARGE);
        assert!(open_files()[number as usize].contains("dmabuf"));
        // SAFETY: only the shim's descriptor is replaced, which is the hazard under test.
        unsafe { libc::dup2(programs_own.as_raw_fd(), number) };

        assert!(holds_in_a_forked_child(|| open_dmabufs() == 2));
        assert_reaches(&nics[1], &buffer, 0..LARGE, &register(&nics[1], &buffer, 0..LARGE));
        drop(first);
        assert_eq!(open_dmabufs(), 2);
    });
}
