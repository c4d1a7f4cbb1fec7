//! Each kind of CUDA memory, and the care of contexts.

use gpu_memory::cuda::Cuda;
use libc::EFAULT;
use serde_json::json;
use shim_tests::allocators::{Allocator, Kind, current_context, map_vmm};
use shim_tests::*;

fn in_each_setup(body: impl Fn(&Nic, Cuda)) {
    for setup in Setup::ALL {
        Launch::default().set_up(setup).scenario(|| body(&first_nic(), Cuda::open(0).unwrap()));
    }
}

#[test]
fn only_the_pages_in_use_are_exported() {
    in_each_setup(|nic, gpu| {
        let large = buffer(&gpu, 8 * MIB);
        let facts = facts(&register(nic, &large, 3 * PAGE + 5..4 * PAGE + 6));
        assert_eq!((facts.offset, facts.dmabuf_length), (5, 2 * PAGE as u64));
        let tiny = [1000, 1, 777].map(|length| buffer(&gpu, length));
        tiny.iter().for_each(|tiny| register_and_check(nic, tiny, 0..tiny.length()));
    });
}

#[test]
fn a_pool_window_starts_at_its_chunk_only_when_it_must() {
    in_each_setup(|nic, gpu| {
        let pool = Allocator(&gpu, Kind::Pool);
        let chunks = buffer(&pool, 40 * MIB);
        let pair = QueuePair::looped(nic).unwrap();
        for (range, offset) in [
            (9..PAGE, 9),
            (33 * MIB + 9..34 * MIB, MIB + 9),
            (31 * MIB + 9..33 * MIB, 31 * MIB + 9),
            (MIB + 9..34 * MIB, 9),
        ] {
            let region = register(nic, &chunks, range.clone());
            assert_traced(json!({"offset": offset}));
            assert_right_ends(&pair, endpoint::check::Target::new(&chunks, range, &region));
        }
        assert_eq!(current_context(), 0);
        assert_eq!(
            CUDA.calls("cuDevicePrimaryCtxRetain"),
            CUDA.calls("cuDevicePrimaryCtxRelease_v2") + 1
        );
    });
}

#[test]
fn a_pool_window_grows_to_the_allocation_only_if_its_chunk_starts_with_free_memory() {
    in_each_setup(|nic, gpu| {
        let pool = Allocator(&gpu, Kind::Pool);
        let [first, second] = [(); 2].map(|()| buffer(&pool, MIB + 512));
        let exported = || facts(&register(nic, &second, 8..100)).dmabuf_length as usize;
        assert_eq!(exported(), MIB + PAGE);
        drop(first);
        assert_eq!(exported(), 2 * MIB + PAGE);
        register_and_check(nic, &second, 8..100);
    });
}

#[test]
fn a_pool_range_may_span_allocations_but_never_reaches_the_driver_if_it_runs_past_them() {
    in_each_setup(|nic, gpu| {
        let pool = Allocator(&gpu, Kind::Pool);
        let neighbours = [5000, 3 * PAGE].map(|length| buffer(&pool, length));
        let start = neighbours[0].address();
        for length in [5 * PAGE + 1, 40 * MIB] {
            assert_refused(register_at(nic, start, length, 1), EFAULT, "outside_allocation");
        }
        assert_eq!(exports(Vendor::Cuda), 0);
        assert_eq!(
            facts(&register_at(nic, start, 5 * PAGE, 1).unwrap()).dmabuf_length,
            5 * PAGE as u64
        );
    });
}

#[test]
fn an_inactive_primary_context_is_not_created() {
    in_each_setup(|nic, gpu| {
        let address = map_vmm(&gpu, 2 * MIB, 2 * MIB, 2 * MIB).unwrap();
        drop(gpu);
        assert_refused(register_at(nic, address, PAGE, 1), EFAULT, "no_context");
        assert_eq!(CUDA.calls("cuDevicePrimaryCtxRetain"), 1);
    });
}

#[test]
fn the_driver_refuses_a_range_that_runs_past_a_vmm_mapping() {
    in_each_setup(|nic, gpu| {
        let address = map_vmm(&gpu, 4 * MIB, 2 * MIB, 2 * MIB).unwrap();
        for inside_or_past_the_reservation in [2 * MIB, 4 * MIB] {
            let refused = register_at(nic, address + MIB, inside_or_past_the_reservation, 1);
            assert_refused(refused, EFAULT, "export_refused");
        }
    });
}

#[test]
fn pinned_and_managed_memory_is_host_memory() {
    in_each_setup(|nic, gpu| {
        for kind in [Kind::Pinned, Kind::Managed] {
            register_and_check(nic, &buffer(&Allocator(&gpu, kind), 2 * PAGE), 8..PAGE);
        }
        assert_eq!(exports(Vendor::Cuda), 0);
        assert_silent();
    });
}

#[test]
fn an_address_that_is_reused_gets_the_new_memory() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let addresses = [(); 2].map(|()| {
                let buffer = buffer(&*gpu, 4 * PAGE);
                register_and_check(&nic, &buffer, PAGE..2 * PAGE);
                buffer.address()
            });
            assert_eq!(addresses[0], addresses[1]);
        })
    });
}

#[test]
fn a_gpu_that_cannot_export_is_named() {
    for setup in Setup::ALL {
        Launch::default()
            .set_up(setup)
            .env("MOCK_CUDA_NO_DMABUF", "1")
            .env("MOCK_FAIL", "cuMemGetHandleForAddressRange=1")
            .scenario(|| {
                let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
                assert_refused(
                    register_at(&nic, buffer(&*gpu, PAGE).address(), PAGE, 1),
                    EFAULT,
                    "export_unsupported",
                );
            });
    }
}

#[test]
fn a_driver_without_the_export_is_named() {
    Launch::default().mocks("cuda-11.6").scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let refused = register_at(&nic, buffer(&*gpu, PAGE).address(), PAGE, 1);
        assert_refused(refused, EFAULT, "runtime_too_old");
        assert_logged(&["CUDA 11.7"]);
    });
}
