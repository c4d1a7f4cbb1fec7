//! Requests that cannot be rewritten get null, plain registration's errno and one line.

use libc::{EFAULT, EINVAL, EIO};
use serde_json::json;
use shim_tests::calls::call;
use shim_tests::*;

#[test]
fn bad_ranges() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let buffer = buffer(&*gpu, 2 * MIB);
            let (memory, too_long, phrase) = match vendor {
                Vendor::Rocm => {
                    ("ROCm memory", "outside_allocation", "past the end of its allocation")
                }
                Vendor::Cuda => ("CUDA memory", "export_refused", "will not export this range"),
            };
            let cases = [
                (0, EINVAL, "empty_range"),
                (usize::MAX, EINVAL, "wrapping_range"),
                (2 * MIB + 1, EFAULT, too_long),
            ];
            for (length, errno, cause) in cases.repeat(2) {
                assert_refused(
                    register_at(&nic, buffer.address(), length, ALL_RIGHTS),
                    errno,
                    cause,
                );
            }
            assert_logged(&["the range is empty", "wraps around", phrase]);
            assert!(log().iter().all(|line| line.contains(memory)), "{:?}", log());
            assert_eq!(open_dmabufs(), 0);
            assert_trace_length(6);
        })
    });
}

#[test]
fn what_dmabuf_cannot_give() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let buffer = buffer(&*gpu, 2 * PAGE);
            let flags = [(16, "mw_bind"), (32, "zero_based"), (256, "flush"), (512, "flush")];
            for (flag, cause) in flags {
                assert_refused(
                    register_at(&nic, buffer.address(), PAGE, ALL_RIGHTS | flag),
                    EFAULT,
                    cause,
                );
            }
            assert_refused(
                register_at(&nic, buffer.address(), PAGE, 1 << 10),
                EINVAL,
                "unknown_access",
            );
            let skewed = call(
                &nic,
                "ibv_reg_mr_iova2",
                Binding::Linked,
                (buffer.address() + 8, PAGE),
                0,
                ALL_RIGHTS,
            );
            assert_refused(skewed, EINVAL, "iova_mismatch");
            assert_logged(&["MW_BIND", "ZERO_BASED", "FLUSH", "access flags", "within a page"]);
            drop(buffer);
            assert_eq!((open_dmabufs(), VERBS.calls("dmabuf")), (0, 0));
        })
    });
}

#[test]
fn always_falls_back_to_peer_memory() {
    for vendor in Vendor::ALL {
        Launch::default().mock_rocm(ROCM_7_0).set_up(Setup::TracedAlways).env("MOCK_PEER_MEMORY", "1").env("MOCK_NICS", "nic:dmabuf_errno=95:uses_write=1").scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            for _ in 0..2 {
                register_and_check(&nic, &buffer(&*gpu, 4 * PAGE), PAGE..2 * PAGE);
            }
            assert_traced(json!({"route": "plain", "outcome": "ok", "cause": "nic_unsupported", "errno": null}));
            assert_logged(&["to plain registration, which accepted it"]);
        });
    }
}

#[test]
fn a_failed_host_registration_gets_its_likely_cause_once() {
    let cases = [
        ("nic:max_mr_size=4096", EINVAL, "max_mr_size", "(EINVAL; the limit is 4 KiB)"),
        ("erdma_0:budget=4096:budget_errno=5", EIO, "erdma_budget", "huge pages"),
        ("mlx5_0:budget=4096:budget_errno=5", EIO, "plain_refused", "(EIO)"),
    ];
    for setup in Setup::ALL {
        for (nics, errno, cause, phrase) in cases {
            Launch::default().set_up(setup).env("MOCK_NICS", nics).scenario(|| {
                let nic = first_nic();
                let host = buffer(&Host, 2 * PAGE);
                register(&nic, &host, 0..PAGE);
                for _ in 0..2 {
                    assert_refused(
                        register_at(&nic, host.address(), PAGE + 1, ALL_RIGHTS),
                        errno,
                        cause,
                    );
                }
                assert_traced(json!({"gpu": null, "route": "plain"}));
                assert_logged(&[phrase]);
            });
        }
    }
}
