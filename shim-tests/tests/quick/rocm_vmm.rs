//! ROCm's virtual memory management. `make test-stacks` runs these on the real runtimes.

use crate::rocm::on_profiles;
use libc::EFAULT;
use shim_tests::hsa::{self, Hsa};
use shim_tests::*;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const BLOCK: usize = 2 * MIB;
const MISS: (&str, u32) = ("look-up of a live mapping", 0x1003);

/// Has the GPU write a marker at each end of the range, and reads both through the NIC.
#[track_caller]
fn assert_region_reaches(nic: &Nic, region: &Region, range: Range<usize>) {
    for address in [range.start, range.end - 16] {
        let marker = endpoint::check::unique_bytes(16);
        hsa::write_as_the_gpu(address, &marker);
        assert_eq!(read_through(nic, region, address, 16), marker, "the NIC reaches other bytes");
    }
}

#[track_caller]
fn assert_served(nic: &Nic, range: Range<usize>) {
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
        assert_logged(&["registered", "deregistered before its memory is unmapped"]);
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
            let (nic, host, _hsa) = (first_nic(), buffer(&Host, PAGE), Hsa::start());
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
fn a_range_that_leaves_its_mapping_is_refused_and_never_registered_plainly() {
    on_profiles(&Profile::ALL, |nic| {
        let (first, second) = partly_mapped_and_whole(&Hsa::start());
        let cases = [
            (first, 4 * PAGE, "vmm"),
            (second, BLOCK + 1, "outside_allocation"),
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
    Launch::default()
        .rocm(ROCM_7_2)
        .preload([product(SHIM), saver.into()])
        .scenario(|| refused_with(BLOCK, "SGLang's memory saver made it"));
}

#[test]
fn a_look_up_that_misses_never_leads_to_the_handle_below() {
    for profile in [ROCM_6_3, ROCM_6_4, ROCM_7_2] {
        Launch::default().mock_rocm(profile).scenario(|| {
            let (nic, (_, second)) = (first_nic(), partly_mapped_and_whole(&Hsa::start()));
            HSA.fail(MISS.0, MISS.1, 1);
            assert_served(&nic, second + PAGE..second + 2 * PAGE);
            HSA.fail(MISS.0, MISS.1, u64::MAX);
            assert_refused(register_at(&nic, second, PAGE, 1), EFAULT, "vmm_unsettled");
        });
    }
}

/// One that stayed retained would keep its VRAM after the program had freed it.
#[test]
fn every_handle_that_is_looked_up_is_released_whatever_the_export_does() {
    for profile in [ROCM_6_3, ROCM_7_2] {
        Launch::default().traced().mock_rocm(profile).scenario(|| {
            let (nic, (_, second)) = (first_nic(), partly_mapped_and_whole(&Hsa::start()));
            assert_served(&nic, second..second + PAGE);
            // A failure, and a success that gives no descriptor.
            for status in [0x1000, 0] {
                HSA.fail("hsa_amd_vmem_export_shareable_handle", status, 1);
                assert_refused(register_at(&nic, second, PAGE, 1), EFAULT, "export_failed");
            }
            assert_eq!(HSA.calls("hsa_amd_vmem_handle_release"), HSA.calls(MISS.0));
        });
    }
}

/// With too few references an unmap would free the program's memory, and with too many nothing would.
#[test]
fn threads_that_register_one_handle_leave_its_reference_count_as_it_was() {
    for profile in [ROCM_6_0, ROCM_6_3, ROCM_6_4, ROCM_7_2] {
        Launch::default().rocm(profile).scenario(|| {
            let (nic, hsa) = (first_nic(), Hsa::start());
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

#[test]
fn the_right_bytes_or_a_refusal_while_another_thread_maps_and_unmaps() {
    for profile in Profile::ALL {
        Launch::default().rocm(profile).scenario(|| {
            let (nic, hsa, is_done) = (first_nic(), Hsa::start(), AtomicBool::new(false));
            let (below, (_, second), above) =
                (hsa.reserve(BLOCK, 0), partly_mapped_and_whole(&hsa), hsa.reserve(BLOCK, 0));
            let (marker, handles) =
                (endpoint::check::unique_bytes(16), [(); 8].map(|()| hsa.vram_handle(BLOCK)));
            hsa::write_as_the_gpu(second, &marker);
            let places =
                [below, above].map(|start| [0, 1, 2, 3].map(|page| start + page * PAGE)).concat();
            let answers: Vec<_> = std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_done.load(SeqCst) {
                        places
                            .iter()
                            .zip(handles)
                            .for_each(|(&place, handle)| hsa.map(place, PAGE, handle));
                        places.iter().for_each(|&place| hsa.unmap(place, PAGE));
                    }
                });
                let attempts =
                    (0..2000 * effort()).map(|_| register_at(&nic, second, 16, ALL_RIGHTS));
                let answers = attempts
                    .flatten()
                    .map(|region| read_through(&nic, &region, second, 16))
                    .collect();
                is_done.store(true, SeqCst);
                answers
            });
            assert!(
                answers.len() as u64 >= 1990 * effort()
                    && answers.iter().all(|bytes| *bytes == marker)
            );
        });
    }
}
