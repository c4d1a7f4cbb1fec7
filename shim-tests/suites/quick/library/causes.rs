//! A failure gets its real cause, and a cure that works where the process runs.

use libc::{EFAULT, EINVAL, ENOMEM, EOPNOTSUPP};
use serde_json::json;
use shim_tests::*;
use std::fs::File;
use std::os::fd::AsRawFd;

fn map(access: i32, flags: i32, fd: i32) -> usize {
    // SAFETY: a new mapping disturbs nothing.
    let address = unsafe { libc::mmap(std::ptr::null_mut(), 2 * PAGE, access, flags, fd, 0) };
    assert_ne!(address, libc::MAP_FAILED);
    address as usize
}

fn anonymous(access: i32) -> usize {
    map(access, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)
}

/// perftest 280
#[test]
fn a_programs_own_failed_dmabuf_call_is_logged_and_traced_but_its_probe_is_not() {
    each_setup_and_vendor(|launch, vendor| {
        launch.env("MOCK_NICS", "old_0:dmabuf_errno=93").scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let buffer = buffer(&*gpu, 4 * MIB);
            let (fd, _) = gpu.export(&buffer).unwrap();
            let call = |fd| {
                Region::dmabuf(
                    &nic,
                    Binding::Linked,
                    (fd, PAGE as u64),
                    buffer.address() + PAGE,
                    PAGE,
                    1,
                )
            };
            assert_eq!(call(-1).err(), Some(Errno(93)));
            assert_silent();
            for _ in 0..2 {
                assert_refused(call(fd.as_raw_fd()), 93, "kernel_too_old");
            }
            assert_logged(&["the program's own dma-buf registration of 4 KiB of"]);
            assert_traced(json!({"entry": "ibv_reg_dmabuf_mr", "route": "dmabuf", "offset": PAGE}));
        })
    });
}

/// MORI 682
#[test]
fn a_right_that_the_nic_lacks_is_named_for_gpu_and_host_memory() {
    for errno in [EINVAL, EOPNOTSUPP] {
        each_setup_and_vendor(|launch, vendor| {
            launch.env("MOCK_NICS", format!("nic:atomics_errno={errno}")).scenario(|| {
                let (nic, gpu) = first_nic_and_gpu(vendor);
                for buffer in [buffer(&*gpu, PAGE), buffer(&Host, PAGE)] {
                    assert_refused(
                        register_at(&nic, buffer.address(), PAGE, ALL_RIGHTS),
                        errno,
                        "no_atomics",
                    );
                    register_at(&nic, buffer.address(), PAGE, 7).unwrap();
                }
            })
        });
    }
    // Dropping the right would not help this one.
    Launch::default().env("MOCK_NICS", "nic:atomics_errno=95:dmabuf_errno=95").scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        assert_refused(
            register_at(&nic, buffer(&*gpu, PAGE).address(), PAGE, ALL_RIGHTS),
            EOPNOTSUPP,
            "nic_unsupported",
        );
    });
}

#[test]
fn host_memory_is_looked_at() {
    Launch::default().traced().env("DMABUF_SHIM_LOG", "info").scenario(|| {
        let nic = first_nic();
        let file = File::options().read(true).write(true).create_new(true).open("data").unwrap();
        file.set_len(2 * PAGE as u64).unwrap();
        let shared_file =
            map(libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED, file.as_raw_fd());
        let read_write = libc::PROT_READ | libc::PROT_WRITE;
        let cases = [
            (PAGE, PAGE, 1, EFAULT, "plain_refused", "not all of it is mapped"),
            (
                anonymous(libc::PROT_NONE),
                PAGE,
                1,
                EFAULT,
                "plain_refused",
                "reserved with no access",
            ),
            (anonymous(libc::PROT_READ), PAGE, 1, EFAULT, "read_only", "Map it writable"),
            (shared_file, PAGE, 1, EFAULT, "shared_file", "/dev/shm"),
            (anonymous(read_write), PAGE, 2, EINVAL, "plain_refused", "need local write"),
            (anonymous(read_write), 0, 1, EINVAL, "empty_range", "Check the address and length"),
        ];
        for (address, length, access, errno, cause, phrase) in cases {
            // The mock pins whatever can be read, which the kernel does not.
            VERBS.fail("plain", errno as u32, 1);
            assert_refused(register_at(&nic, address, length, access), errno, cause);
            assert!(log().last().unwrap().contains(phrase), "{:?}", log().last());
        }
    });
}

#[test]
fn memory_of_a_gpu_that_we_do_not_serve_is_named() {
    let workshop = crate::loader::Workshop::new();
    let level_zero = workshop.plugin("libze_loader.so.1", 1, &[]);
    Launch::default().preload([product(SHIM), level_zero.into()]).scenario(|| {
        assert_refused(register_at(&first_nic(), 0xff00 << 48, PAGE, 1), EFAULT, "unserved_device");
        assert_logged(&["of unidentified memory"]);
    });
}

/// Mooncake 3639
#[test]
fn a_used_up_mapping_count_is_named_each_time_and_cheaply() {
    let host = [("/proc/sys/vm/max_map_count", "20000\n")];
    Launch::default().traced().host(host).env("MOCK_NICS", "nic:budget=0").scenario(|| {
        let nic = first_nic();
        let buffer = buffer(&Host, 64 * KIB);
        let fail = || register_at(&nic, buffer.address(), 64 * KIB, 1);
        assert_refused(fail(), ENOMEM, "pinning_exhausted");
        // Neighbours with different rights do not merge.
        for access in [libc::PROT_NONE, libc::PROT_READ].repeat(10_000) {
            anonymous(access);
        }
        let one_look = std::fs::read("/proc/self/maps").unwrap().len();
        let start = bytes_read();
        (0..5000).for_each(|_| assert_eq!(fail().err(), Some(Errno(ENOMEM))));
        assert!(
            bytes_read() - start < 50 * one_look,
            "the mappings were read {} times",
            (bytes_read() - start) / one_look
        );
        assert!(trace()[1..].iter().all(|line| line["cause"] == "map_count"));
    });
}

fn bytes_read() -> usize {
    let counters = std::fs::read_to_string("/proc/self/io").unwrap();
    counters.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// NVIDIA's forum, and Tencent hpn 36
#[test]
fn a_gpu_that_cannot_export_gets_the_cure_for_its_kind() {
    let cases = [
        ("MOCK_CUDA_INTEGRATED", "integrated_gpu", "pinned host memory"),
        ("MOCK_CUDA_NO_DMABUF", "export_unsupported", "load nvidia-peermem"),
    ];
    for (kind, cause, cure) in cases {
        Launch::default().env(kind, "1").scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
            let attempt = || register_at(&nic, buffer(&*gpu, PAGE).address(), PAGE, 1);
            assert_refused(attempt(), EFAULT, cause);
            // The kind decides, whichever status the driver gives.
            let (driver, export) = exporter(Vendor::Cuda);
            driver.fail(export, 1, 1);
            assert_refused(attempt(), EFAULT, cause);
            assert_logged(&[cure]);
        });
    }
}

#[test]
fn the_cure_for_the_iommu_is_this_architectures() {
    Launch::default().env("MOCK_NICS", "nic:attach_errno=12").scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        assert_refused(
            register_at(&nic, buffer(&*gpu, PAGE).address(), PAGE, 1),
            EFAULT,
            "mapping_exhausted",
        );
        assert_logged(&[if cfg!(target_arch = "aarch64") {
            "iommu.passthrough=1"
        } else {
            "iommu=pt"
        }]);
    });
}
