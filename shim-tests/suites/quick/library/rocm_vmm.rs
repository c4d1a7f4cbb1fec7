//! ROCm's virtual memory management. `make test-stacks` runs these on the real runtimes.

use crate::rocm::on_profiles;
use libc::EFAULT;
use shim_tests::hsa::{self, Hsa};
use shim_tests::*;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

pub const BLOCK: usize = 2 * MIB;

/// Has the GPU write a marker at each end of the range, and reads both through the NIC.
#[track_caller]
pub fn assert_region_reaches(nic: &Nic, region: &Region, range: Range<usize>) {
    for address in [range.start, range.end - 16] {
        let marker = endpoint::check::unique_bytes(16);
        hsa::write_as_the_gpu(address, &marker);
        assert_eq!(read_through(nic, region, address, 16), marker, "the NIC reaches other bytes");
    }
}

#[track_caller]
pub fn assert_served(nic: &Nic, range: Range<usize>) {
    let region = register_at(nic, range.start, range.len(), ALL_RIGHTS);
    assert_region_reaches(
        nic,
        &region.unwrap_or_else(|errno| panic!("registration failed: {errno}")),
        range,
    );
}

/// Two handles side by side. Only the start of the first is mapped, so its dma-buf is long enough
/// for any range in the second. Returns where each starts.
fn partly_mapped_and_whole(hsa: &Hsa) -> (usize, usize) {
    let first = hsa.reserve(16 * MIB, 0);
    hsa.map(first, 3 * PAGE, hsa.vram_handle(8 * MIB));
    hsa.map(first + 3 * PAGE, BLOCK, hsa.vram_handle(BLOCK));
    (first, first + 3 * PAGE)
}

#[test]
fn a_range_within_one_mapping_gets_its_own_bytes() {
    on_profiles(&Profile::ALL, |nic| {
        let (first, second) = partly_mapped_and_whole(&Hsa::start());
        for range in [
            first..second,
            first + 100..second - 100,
            second..second + BLOCK,
            second + MIB + 9..second + BLOCK,
        ] {
            assert_served(nic, range);
        }
        assert_logged(&["registered"]);
        if Profile::current() < ROCM_7_2 {
            // The owner that these give is a CPU.
            assert_traced(serde_json::json!({"gpu": "rocm:unknown"}));
        }
    });
}

#[test]
fn without_the_shim_6_0_to_6_3_register_pages_that_the_gpu_never_sees() {
    for profile in [ROCM_6_0, ROCM_6_3] {
        Launch::default().without_shim().rocm(profile).scenario_fails(
            "the NIC reaches other bytes",
            || {
                let (_, second) = partly_mapped_and_whole(&Hsa::start());
                assert_served(&first_nic(), second..second + BLOCK);
            },
        );
    }
}

#[test]
fn such_a_runtime_is_noticed_though_it_is_loaded_after_the_first_registration() {
    on_profiles(&[ROCM_6_0, ROCM_6_3], |nic| {
        register(nic, &buffer(&Host, PAGE), 0..PAGE);
        let (first, second) = partly_mapped_and_whole(&Hsa::start());
        assert_served(nic, first..second);
    });
}

#[test]
fn only_such_a_runtime_is_asked_about_memory_that_registers() {
    for profile in [ROCM_5_5].into_iter().chain(Profile::ALL) {
        Launch::default().mock_rocm(profile).scenario(|| {
            let nic = first_nic();
            let host = buffer(&Host, PAGE);
            let _hsa = Hsa::start();
            let questions =
                || (register(&nic, &host, 0..PAGE), HSA.calls("hsa_amd_pointer_info")).1;
            let before = questions();
            assert_eq!(questions() - before, u64::from([ROCM_6_0, ROCM_6_3].contains(&profile)));
        });
    }
}

#[test]
fn an_imported_handle_is_served() {
    on_profiles(&[ROCM_6_0, ROCM_6_3, ROCM_6_4, ROCM_7_0, ROCM_7_2], |nic| {
        let hsa = Hsa::start();
        let start = hsa.half_mapped(hsa.import(hsa.vram_handle(BLOCK)));
        assert_served(nic, start + PAGE + 8..start + BLOCK);
    });
}

#[test]
fn an_imported_handle_is_served_though_rocr_of_2026_will_not_export_it() {
    Launch::default().rocm(ROCM_2026).env("MOCK_ROCR_IMPORT_FIX", "1").scenario(|| {
        let hsa = Hsa::start();
        let imported = hsa.import(hsa.vram_handle(BLOCK));
        let start = hsa.half_mapped(imported);
        assert!(hsa::export_handle(imported).is_err());
        assert_served(&first_nic(), start + PAGE + 8..start + BLOCK);
    });
}

#[test]
fn a_mapping_is_served_once_any_gpu_has_access_and_whatever_becomes_of_its_handle() {
    on_profiles(&Profile::ALL, |nic| {
        let hsa = Hsa::start();
        let start = hsa.reserve(BLOCK, 0);
        let handle = hsa.vram_handle(BLOCK);
        hsa.map_without_access(start, BLOCK, handle);
        assert_refused(register_at(nic, start, PAGE, 1), EFAULT, "vmm_unseen");

        // ROCr 6.0.2 cannot move access from one GPU to another: it ends by unmapping the memory.
        let other_gpu = usize::from(Profile::current() > ROCM_6_0);
        hsa.set_access(start, BLOCK, other_gpu, hsa::READ_ONLY).unwrap();
        let earlier = register_at(nic, start + PAGE, PAGE, ALL_RIGHTS).unwrap();
        hsa.set_access(start, BLOCK, 0, hsa::READ_AND_WRITE).unwrap();
        assert_region_reaches(nic, &earlier, start + PAGE..start + 2 * PAGE);
        assert_eq!(hsa::release_all_references(handle), 1);
        assert_served(nic, start + 8..start + BLOCK);

        drop(earlier);
        hsa.unmap(start, BLOCK);
        assert!(register_at(nic, start, PAGE, 1).is_err());
        hsa.map(start, BLOCK, hsa.vram_handle(BLOCK));
        assert_served(nic, start..start + BLOCK);
    });
}

#[test]
fn a_range_that_leaves_its_mapping_is_refused_and_never_registered_plainly() {
    on_profiles(&Profile::ALL, |nic| {
        let (first, second) = partly_mapped_and_whole(&Hsa::start());
        let cases = [
            (first, 4 * PAGE, "vmm"),
            (first, second + BLOCK - first, "vmm"),
            (second, BLOCK + 1, "outside_allocation"),
            (second, BLOCK + 2, "outside_allocation"),
            (second + BLOCK, PAGE, "outside_allocation"),
        ];
        for (address, length, cause) in cases {
            assert_refused(register_at(nic, address, length, 1), EFAULT, cause);
        }
        assert_refused(register_at(nic, second, PAGE, 1 | 16), EFAULT, "mw_bind");
    });
}

#[test]
fn the_cure_names_what_made_the_handles() {
    let expandable = "max_split_size_mb:64, Expandable_Segments:True";
    let cases = [
        (
            20,
            ("PYTORCH_CUDA_ALLOC_CONF", expandable),
            "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False",
        ),
        (
            20,
            ("PYTORCH_ALLOC_CONF", expandable),
            "set PYTORCH_ALLOC_CONF=expandable_segments:False",
        ),
        (256, ("UNRELATED", ""), "vLLM's sleep mode likely made it"),
        (8, ("VLLM_ROCM_SLEEP_MEM_CHUNK_SIZE", "8"), "vLLM's sleep mode likely made it"),
        (32, ("UNRELATED", ""), "hipMallocAsync likely made it"),
        (2, ("UNRELATED", ""), "Turn off what made it"),
    ];
    let refused_with = |handle_size: usize, cure| {
        let hsa = Hsa::start();
        let start = hsa.reserve(2 * handle_size, 0);
        [start, start + handle_size]
            .into_iter()
            .for_each(|at| hsa.map(at, handle_size, hsa.vram_handle(handle_size)));
        assert_refused(register_at(&first_nic(), start, handle_size + 1, 1), EFAULT, "vmm");
        assert_logged(&[cure]);
    };
    for (mebibytes, (variable, value), cure) in cases {
        Launch::default()
            .rocm(ROCM_7_2)
            .env(variable, value)
            .scenario(|| refused_with(mebibytes * MIB, cure));
    }
    let workshop = crate::loader::Workshop::new();
    let saver = workshop.plugin("torch_memory_saver_hook_mode_preload.so", 1, &[]);
    for (rocm, cure) in
        [(ROCM_6_4, "SGLang's memory saver made it"), (ROCM_7_2, "Turn off what made it")]
    {
        let launch = Launch::default().mock_rocm(rocm).preload([product(SHIM), (&saver).into()]);
        launch.scenario(|| refused_with(BLOCK, cure));
    }
    let launch = Launch::default().rocm(ROCM_7_2).env("PYTORCH_ALLOC_CONF", expandable);
    launch.env("PYTORCH_HIP_ALLOC_CONF", expandable).scenario(|| {
        refused_with(
            BLOCK,
            "set PYTORCH_HIP_ALLOC_CONF=expandable_segments:False PYTORCH_ALLOC_CONF=expandable_segments:False.",
        )
    });
}

/// ROCr's look-up of a handle takes no lock, and can return another mapping's.
#[test]
fn rocr_is_not_asked_for_a_handle_and_a_failed_export_is_survived() {
    for profile in [ROCM_6_3, ROCM_7_2] {
        Launch::default().traced().mock_rocm(profile).scenario(|| {
            let nic = first_nic();
            let (_, second) = partly_mapped_and_whole(&Hsa::start());
            for (errno, times, cause) in
                [(libc::ENOMEM, 1, "export_failed"), (libc::EMFILE, 2, "no_file_descriptors")]
            {
                HSA.fail("PRIME_HANDLE_TO_FD", errno as u32, times);
                assert_refused(register_at(&nic, second, PAGE, 1), EFAULT, cause);
            }
            assert_served(&nic, second..second + PAGE);
            assert_eq!(HSA.calls("hsa_amd_vmem_retain_alloc_handle"), 0);
        });
    }
}

/// With too few references an unmap would free the program's memory, and with too many nothing would.
#[test]
fn threads_that_register_one_handle_leave_its_reference_count_as_it_was() {
    for profile in [ROCM_6_0, ROCM_6_3, ROCM_6_4, ROCM_7_2] {
        Launch::default().rocm(profile).scenario(|| {
            let nic = first_nic();
            let hsa = Hsa::start();
            let handle = hsa.vram_handle(BLOCK);
            let start = hsa.half_mapped(handle);
            let register_often = || {
                for _ in 0..2000 * effort() {
                    register_at(&nic, start, 16, ALL_RIGHTS).unwrap();
                }
            };
            std::thread::scope(|scope| {
                for _ in 0..4 {
                    scope.spawn(register_often);
                }
            });
            assert_served(&nic, start..start + BLOCK);
            assert_eq!(hsa::release_all_references(handle), 1);
        });
    }
}

/// Runs `work` while one thread does `disturb` again and again, and others keep every core busy.
pub fn on_busy_cores<T>(disturb: impl Fn() + Sync, work: impl FnOnce() -> T) -> T {
    let is_done = AtomicBool::new(false);
    let repeat = |step: &(dyn Fn() + Sync)| {
        while !is_done.load(SeqCst) {
            step();
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| repeat(&disturb));
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| repeat(&std::hint::spin_loop));
        }
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, SeqCst);
        result.unwrap()
    })
}

#[test]
fn the_right_bytes_and_no_refusal_while_another_thread_maps_and_unmaps() {
    let launch = Launch::default().within(Duration::from_secs(120 + 2 * effort()));
    launch.scenario(|| {
        let nic = first_nic();
        let hsa = Hsa::start();
        // The mock has only 16 GiB of addresses.
        let length = if on_real_rocm() { 16 * GIB } else { 8 * GIB };
        let reservation = hsa.reserve(length + 8 * BLOCK, 0);
        let start = reservation + 4 * BLOCK;
        let end = reservation + 4 * BLOCK + length;
        hsa.map(start, length, hsa.vram_handle(length));
        let marker = endpoint::check::unique_bytes(16);
        hsa::write_as_the_gpu(end - BLOCK, &marker);

        // Each is long enough for the region, so a wrong handle gives wrong bytes and no error.
        let neighbours =
            [reservation, end].map(|first| [0, 1, 2, 3].map(|n| first + n * BLOCK)).concat();
        let handles: Vec<_> = neighbours.iter().map(|_| hsa.vram_handle(length)).collect();
        let map_and_unmap = || {
            neighbours
                .iter()
                .zip(&handles)
                .for_each(|(&place, &handle)| hsa.map(place, BLOCK, handle));
            neighbours.iter().for_each(|&place| hsa.unmap(place, BLOCK));
        };
        on_busy_cores(map_and_unmap, || {
            for attempt in 0..2000 * effort() {
                let region = register_at(&nic, end - BLOCK, BLOCK, ALL_RIGHTS)
                    .unwrap_or_else(|errno| panic!("registration {attempt} failed: {errno}"));
                let bytes = read_through(&nic, &region, end - BLOCK, marker.len());
                assert_eq!(bytes, marker, "registration {attempt} reaches other bytes");
            }
        });
    });
}
