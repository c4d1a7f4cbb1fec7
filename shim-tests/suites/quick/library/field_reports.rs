//! Inputs that public bug reports turned on. Each runs in every setup, for both vendors.

use endpoint::check::Target;
use gpu_memory::cuda::Cuda;
use serde_json::json;
use shim_tests::allocators::{Allocator, Kind, current_context};
use shim_tests::*;
use std::thread;

/// MORI 481 and 509
#[test]
fn half_a_gibibyte_inside_a_pool_where_plain_gives_einval() {
    each_setup_and_vendor(|launch, vendor| {
        launch.env("MOCK_NICS", "ionic_0:plain_errno=22").scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let pool = buffer(&*gpu, GIB);
            let range = 300 * MIB + 0x8000..812 * MIB + 0x8000;
            let region = register(&nic, &pool, range.clone());
            assert_right_ends(
                &QueuePair::looped(&nic).unwrap(),
                Target::new(&pool, range, &region),
            );
            assert_logged(&["registered 512 MiB of"]);
        })
    });
}

/// UCX 11417, and UCX 9282: the peer is sent `mr->addr`.
#[test]
fn the_middle_page_of_three_addressed_by_mr_addr() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let pages = buffer(&*gpu, 3 * PAGE);
            let region = register(&nic, &pages, PAGE..2 * PAGE);
            assert_right_bytes(
                &nic,
                Target {
                    iova: region.mr().addr as usize,
                    ..Target::new(&pages, PAGE..2 * PAGE, &region)
                },
            );
        })
    });
}

/// Mooncake 351 and 2035
#[test]
fn tensors_on_512_byte_boundaries_in_one_block() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let block = buffer(&*gpu, 20 * MIB);
            let pair = QueuePair::looped(&nic).unwrap();
            let tensors = [0..512, 512..1536, 1536..3 * MIB + 512, 3 * MIB + 512..20 * MIB];
            let regions = tensors.clone().map(|tensor| register(&nic, &block, tensor));
            for (tensor, region) in tensors.into_iter().zip(&regions) {
                assert_right_ends(&pair, Target::new(&block, tensor, region));
            }
        })
    });
}

/// Mooncake 3538
#[test]
fn a_range_over_many_vmm_handles_from_the_middle_of_one() {
    for setup in Setup::ALL {
        Launch::default().set_up(setup).scenario(|| {
            let nic = first_nic();
            let gpu = Cuda::open(0).unwrap();
            let vmm = Allocator(&gpu, Kind::Vmm(20 * MIB));
            let segment = buffer(&vmm, 200 * MIB);
            let range = 27 * MIB + 512..171 * MIB + 9;
            let region = register(&nic, &segment, range.clone());
            let pair = QueuePair::looped(&nic).unwrap();
            assert_eq!(region.mr().length, range.len());
            let seams = (2..9).map(|handle| handle * 20 * MIB - 32..handle * 20 * MIB + 32);
            for part in seams.chain([range]) {
                assert_right_ends(&pair, Target::new(&segment, part, &region));
            }
        });
    }
}

/// Mooncake 3243 and 2034
#[test]
fn four_chunks_from_four_new_threads() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let whole = buffer(&*gpu, 256 * MIB);
            let chunk = |index: usize| index * 64 * MIB..(index + 1) * 64 * MIB;
            let nic = &nic;
            let whole = &whole;
            let regions = thread::scope(|scope| {
                [0, 1, 2, 3]
                    .map(|index| scope.spawn(move || register(nic, whole, chunk(index))))
                    .map(|thread| thread.join().unwrap())
            });
            let pair = QueuePair::looped(nic).unwrap();
            for (index, region) in regions.iter().enumerate() {
                assert_right_ends(&pair, Target::new(whole, chunk(index), region));
            }
        })
    });
}

/// Mooncake 3177
#[test]
fn one_thread_alternating_between_two_gpus() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            let nic = first_nic();
            let gpus = [0, 1].map(|index| vendor.open(index).unwrap());
            let buffers = gpus.each_ref().map(|gpu| buffer(&**gpu, 8 * PAGE));
            let names = match vendor {
                Vendor::Rocm => ["rocm:0000:00:10.0", "rocm:0000:00:11.0"],
                Vendor::Cuda => ["cuda:0", "cuda:1"],
            };
            let alternate = || {
                let context = current_context();
                for index in [0, 1, 0, 1] {
                    register_and_check(&nic, &buffers[index], PAGE + 8..3 * PAGE);
                    assert_traced(json!({"gpu": names[index]}));
                    assert_eq!(current_context(), context);
                }
                Ok(())
            };
            Cuda::open(0).unwrap().in_context(alternate).unwrap();
            alternate().unwrap();
        })
    });
}

/// SGLang 23971
#[test]
fn an_odd_length_halfway_into_a_64_kib_page() {
    each_setup_and_vendor(|launch, vendor| {
        launch.env("MOCK_PAGE_SIZE", "65536").scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            register_and_check(&nic, &buffer(&*gpu, 512 * KIB), 96 * KIB..196 * KIB + 1);
            assert_traced(
                json!({"offset": if vendor == Vendor::Cuda { 32 * KIB } else { 96 * KIB }}),
            );
        })
    });
}

/// libfabric 12828
#[test]
fn more_cycles_than_open_files() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            limit(libc::RLIMIT_NOFILE, 1024);
            let (nic, gpu) = first_nic_and_gpu(vendor);
            for _ in 0..2048 {
                register(&nic, &buffer(&*gpu, 4 * PAGE), PAGE..2 * PAGE);
            }
            // An open dma-buf is all that could keep freed VRAM taken.
            assert_eq!(open_dmabufs(), 0);
            register_and_check(&nic, &buffer(&*gpu, 4 * PAGE), PAGE..2 * PAGE);
        })
    });
}

/// NCCL 778
#[test]
fn one_nic_lacks_dmabuf_and_the_next_has_it() {
    each_setup_and_vendor(|launch, vendor| {
        launch.env("MOCK_NICS", "erdma_0:dmabuf_errno=95,old_0:dmabuf_errno=93,mlx5_0").scenario(
            || {
                let gpu = vendor.open(0).unwrap();
                let buffer = buffer(&*gpu, 4 * PAGE);
                for (name, cause) in [("erdma_0", "nic_unsupported"), ("old_0", "kernel_too_old")] {
                    assert_refused(
                        register_at(&Nic::open(name).unwrap(), buffer.address(), PAGE, ALL_RIGHTS),
                        libc::EFAULT,
                        cause,
                    );
                }
                register_and_check(&Nic::open("mlx5_0").unwrap(), &buffer, PAGE..2 * PAGE);
                assert_logged(&[
                    "on erdma_0: this NIC's driver has no dma-buf support (EOPNOTSUPP)",
                    "EPROTONOSUPPORT",
                    "on mlx5_0",
                ]);
            },
        )
    });
}

/// MORI 453. `always` exports by definition.
#[test]
fn working_peer_memory_is_left_alone() {
    for (setup, (route, expected_exports)) in
        Setup::ALL.into_iter().zip([("plain", 0), ("plain", 0), ("dmabuf", 1)])
    {
        for vendor in Vendor::ALL {
            Launch::default().set_up(setup).env("MOCK_PEER_MEMORY", "1").scenario(|| {
                let (nic, gpu) = first_nic_and_gpu(vendor);
                register_and_check(&nic, &buffer(&*gpu, 4 * PAGE), PAGE..2 * PAGE);
                assert_eq!(exports(vendor), expected_exports);
                assert_traced(json!({"route": route, "outcome": "ok"}));
            });
        }
    }
}
