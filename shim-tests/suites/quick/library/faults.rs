//! Everything that the shim depends on, failing in turn.

use crate::loader::each_library_and_setup;
use gpu_memory::cuda::Cuda;
use libc::{EFAULT, EINVAL};
use shim_tests::allocators::{Allocator, Kind, current_context};
use shim_tests::*;
use std::os::fd::AsRawFd;

fn fails_once_and_recovers(
    memory: &dyn Memory,
    (mock, call, status, cause): (Mock, &str, u32, &str),
) {
    let nic = first_nic();
    let buffer = buffer(memory, 8 * PAGE);
    register(&nic, &buffer, 0..PAGE);
    let files = open_files_but_statistics();
    mock.fail(call, status, u64::MAX);
    assert_refused(register_at(&nic, buffer.address(), PAGE, ALL_RIGHTS), EFAULT, cause);
    assert_logged(&["registered", "cannot register 4 KiB of"]);
    assert!(!log()[1].contains("host memory"));
    assert_eq!(open_files_but_statistics(), files);
    mock.fail(call, status, 0);
    register_and_check(&nic, &buffer, PAGE + 8..3 * PAGE);
}

const SUCCESS_WITH_NO_FD: u32 = 0;

const VERBS_FAULTS: [(Mock, &str, u32, &str); 5] = [
    (VERBS, "dmabuf", 12, "mapping_exhausted"),
    (VERBS, "dmabuf", 16, "dmabuf_rejected"),
    (VERBS, "dmabuf", 22, "dmabuf_rejected"),
    (VERBS, "dmabuf", 25, "kernel_too_old"),
    (VERBS, "dmabuf", 524, "topology"),
];

#[test]
fn each_call_for_rocm_memory() {
    let faults = [
        (HSA, "hsa_amd_pointer_info", 0x1000, "runtime_failed"),
        (HSA, "hsa_agent_get_info", 0x1004, "runtime_failed"),
        (HSA, "hsa_amd_portable_export_dmabuf", SUCCESS_WITH_NO_FD, "export_failed"),
        (HSA, "hsa_amd_portable_export_dmabuf", 0x1000, "export_failed"),
        (HSA, "hsa_amd_portable_export_dmabuf", 0x1008, "export_failed"),
    ];
    for fault in faults.into_iter().chain(VERBS_FAULTS) {
        each_library_and_setup(|launch, _| {
            launch.scenario(|| fails_once_and_recovers(&*Vendor::Rocm.open(0).unwrap(), fault))
        });
    }
}

#[test]
fn each_call_for_cuda_memory() {
    let calls = [
        "cuPointerGetAttributes",
        "cuDeviceGet",
        "cuDevicePrimaryCtxGetState",
        "cuDevicePrimaryCtxRetain",
        "cuCtxPushCurrent_v2",
    ];
    let exports = [
        (SUCCESS_WITH_NO_FD, "export_failed"),
        (1, "export_refused"),
        (2, "export_failed"),
        (201, "no_context"),
        (801, "export_unsupported"),
    ];
    let faults = (calls.map(|call| (CUDA, call, 999, "runtime_failed")).into_iter()).chain(
        exports.map(|(status, cause)| (CUDA, "cuMemGetHandleForAddressRange", status, cause)),
    );
    for fault in faults.chain(VERBS_FAULTS) {
        each_library_and_setup(|launch, _| {
            launch.scenario(|| {
                // Pool memory has no context, so it takes every call that the shim can make.
                let gpu = Cuda::open(0).unwrap();
                fails_once_and_recovers(&Allocator(&gpu, Kind::Pool), fault);
                let failed_retains = u64::from(fault.1 == "cuDevicePrimaryCtxRetain");
                assert_eq!(
                    CUDA.calls("cuDevicePrimaryCtxRetain") - failed_retains,
                    CUDA.calls("cuDevicePrimaryCtxRelease_v2") + 1
                );
                assert_eq!(current_context(), 0);
            })
        });
    }
}

#[test]
fn a_failure_while_tidying_up_or_explaining_changes_no_result() {
    for call in ["cuCtxPopCurrent_v2", "cuDevicePrimaryCtxRelease_v2", "cuDeviceGetAttribute"] {
        each_library_and_setup(|launch, _| {
            launch
                .env("MOCK_FAIL", "ibv_query_device=5")
                .env("MOCK_NICS", "nic:max_mr_size=8192")
                .scenario(|| {
                    let nic = first_nic();
                    let gpu = Cuda::open(0).unwrap();
                    let pool = Allocator(&gpu, Kind::Pool);
                    let buffer = buffer(&pool, 4 * PAGE);
                    CUDA.fail(call, 999, 1);
                    assert_eq!(facts(&register(&nic, &buffer, 8..PAGE)).offset, 8);
                    assert_refused(
                        register_at(&nic, buffer.address(), 3 * PAGE, 1),
                        EINVAL,
                        "dmabuf_rejected",
                    );
                    assert_refused(
                        register_at(&nic, buffer.address(), 33 * MIB, 1),
                        EINVAL,
                        "outside_allocation",
                    );
                })
        });
    }
}

#[test]
fn no_descriptor_left() {
    each_setup_and_vendor(|launch, vendor| {
        launch.traced().scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let buffer = buffer(&*gpu, 4 * PAGE);
            let all = take_every_descriptor();
            assert_eq!(register_at(&nic, buffer.address(), PAGE, 1).err(), Some(Errno(EFAULT)));
            drop(all);
            assert_logged(&["no file descriptor is left", "cannot write the trace"]);
            register_and_check(&nic, &buffer, PAGE..2 * PAGE);
        })
    });
}

fn a_rewrite_and_a_refusal(vendor: Vendor) {
    let (nic, gpu) = first_nic_and_gpu(vendor);
    let buffer = buffer(&*gpu, 4 * PAGE);
    register_and_check(&nic, &buffer, PAGE..2 * PAGE);
    assert_eq!(register_at(&nic, buffer.address(), 0, 1).err(), Some(Errno(EINVAL)));
}

#[test]
fn standard_error_is_closed_or_broken() {
    for is_broken in [false, true] {
        each_library_and_setup(|launch, _| {
            launch.scenario(|| {
                // The runtime opens its own files first, so that none of them becomes number 2.
                let _gpu = Vendor::Cuda.open(0).unwrap();
                let (reader, writer) = std::io::pipe().unwrap();
                drop(reader);
                // SAFETY: nothing else in this process uses standard error or handles SIGPIPE.
                unsafe {
                    libc::signal(libc::SIGPIPE, libc::SIG_DFL);
                    if is_broken {
                        libc::dup2(writer.as_raw_fd(), 2)
                    } else {
                        libc::close(2)
                    };
                }
                a_rewrite_and_a_refusal(Vendor::Cuda);
                assert_trace_length(2);
            })
        });
    }
}

#[test]
fn the_trace_cannot_be_written() {
    for path in ["/dev/full", "/", "no/such/folder", "fifo"] {
        each_library_and_setup(|launch, _| {
            launch.env("DMABUF_SHIM_TRACE", path).scenario(|| {
                // SAFETY: the name is a C string.
                unsafe { libc::mkfifo(c"fifo".as_ptr(), 0o600) };
                a_rewrite_and_a_refusal(Vendor::Rocm);
                assert_logged(&["registered", "cannot write the trace", "the range is empty"]);
            })
        });
    }
}

#[test]
fn the_limit_on_file_size_raises_no_signal() {
    Launch::default().traced().scenario(|| {
        let nic = first_nic();
        limit(libc::RLIMIT_FSIZE, 0);
        assert_eq!(register_at(&nic, PAGE, PAGE, 1).err(), Some(Errno(EFAULT)));
        assert_silent();
    });
}

#[test]
fn a_program_closes_every_descriptor_and_reuses_the_numbers() {
    each_library_and_setup(|launch, _| {
        launch.scenario(|| {
            assert_refused(register_at(&first_nic(), PAGE, PAGE, 1), EFAULT, "plain_refused");
            for fd in 3..64 {
                // SAFETY: this process holds no descriptor above 2 that it will use again.
                unsafe { libc::close(fd) };
            }
            let precious: Vec<_> = (0..8).map(|_| tempfile::tempfile().unwrap()).collect();
            a_rewrite_and_a_refusal(Vendor::Rocm);
            assert_trace_length(3);
            assert!(precious.iter().all(|file| file.metadata().unwrap().len() == 0));
        })
    });
}
