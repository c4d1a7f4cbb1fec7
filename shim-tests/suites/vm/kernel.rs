//! What only a real kernel can show.

use shim_tests::*;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, chown};

const NOBODY: u32 = 65534;

fn dmabufs_in_the_kernel() -> usize {
    fs::read_to_string("/sys/kernel/debug/dma_buf/bufinfo")
        .unwrap()
        .lines()
        .filter(|line| line.contains("udmabuf"))
        .count()
}

#[test]
fn a_region_outlives_its_descriptor_and_leaves_no_dmabuf() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            limit(libc::RLIMIT_NOFILE, 64);
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let buffer = buffer(&*gpu, MIB);
            let regions: Vec<_> = (0..128)
                .map(|index| register(&nic, &buffer, index * PAGE + 8..(index + 2) * PAGE))
                .collect();
            assert!(dmabufs_in_the_kernel() > 0);
            assert_right_bytes(
                &nic,
                endpoint::check::Target::new(&buffer, 99 * PAGE + 8..101 * PAGE, &regions[99]),
            );
            drop((regions, buffer));
            assert_eq!(dmabufs_in_the_kernel(), 0);
        })
    });
}

#[test]
fn debians_kernel_is_known_to_migrate() {
    Launch::default().traced().env("DMABUF_SHIM_ALLOW_MIGRATION", "").scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
        assert_refused(
            register_at(&nic, buffer(&*gpu, PAGE).address(), PAGE, 1),
            libc::EFAULT,
            "would_migrate",
        );
    });
}

#[test]
fn the_memlock_limit_is_named() {
    let in_a_pod = Launch::default().env("KUBERNETES_SERVICE_HOST", "192.0.2.1");
    in_a_pod.env("DMABUF_SHIM_TRACE", "/dev/shm/memlock-trace").scenario(|| {
        let nic = first_nic();
        let host = buffer(&Host, MIB);
        limit(libc::RLIMIT_MEMLOCK, MIB as u64);
        // SAFETY: it only drops root's exemption from the limit.
        assert_eq!(unsafe { libc::seteuid(NOBODY) }, 0);
        let _first = register(&nic, &host, 0..600 * KIB);
        let second = register_at(&nic, host.address(), 600 * KIB, 1);
        // SAFETY: the log is root's to read.
        assert_eq!(unsafe { libc::seteuid(0) }, 0);
        assert_refused(second, libc::ENOMEM, "memlock");
        assert_logged(&["RLIMIT_MEMLOCK (ENOMEM; the limit is 1 MiB). In a pod, set LimitMEMLOCK"]);
    });
}

#[test]
fn variables_are_ignored_in_a_set_uid_program() {
    // Linked, since the loader itself ignores LD_PRELOAD there.
    let launch = Launch::bare().traced().mode("nonsense");
    let shim = launch.path(SHIM);
    fs::copy(product(SHIM), &shim).unwrap();
    let program =
        launch.compile("refused", "refused", &["-Wl,--no-as-needed", shim.to_str().unwrap()]);
    let ordinary = launch.run(&program, &[]).ok();
    assert!(
        ordinary.stderr.contains("is not one of") && ordinary.trace.as_ref().unwrap().len() == 1,
        "{ordinary:?}"
    );

    chown(&program, Some(NOBODY), None).unwrap();
    for (path, mode) in [(&program, 0o4755), (&launch.path(""), 0o777)] {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }
    let set_uid = launch.run(&program, &[]).ok();
    assert!(
        set_uid.stderr.contains("cannot register") && !set_uid.stderr.contains("is not one of"),
        "{set_uid:?}"
    );
    assert!(set_uid.trace.unwrap().is_empty());
}

fn map(length: usize, access: i32, flags: i32, fd: i32) -> usize {
    // SAFETY: a new mapping disturbs nothing.
    let address = unsafe { libc::mmap(std::ptr::null_mut(), length, access, flags, fd, 0) };
    assert_ne!(address, libc::MAP_FAILED);
    address as usize
}

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

#[test]
fn what_the_kernel_will_not_pin_is_named() {
    Launch::default().traced().scenario(|| {
        let device = fs::File::options().read(true).write(true).open("/dev/mem").unwrap();
        let cases = [
            (map(PAGE, libc::PROT_READ, ANONYMOUS, -1), "read_only"),
            (map(PAGE, READ_WRITE, libc::MAP_SHARED, device.as_raw_fd()), "unserved_device"),
        ];
        for (address, cause) in cases {
            assert_refused(register_at(&first_nic(), address, PAGE, 1), libc::EFAULT, cause);
        }
    });
}

/// Mooncake 3845
#[test]
fn a_range_that_ends_inside_a_huge_page_is_named() {
    fs::write("/proc/sys/vm/nr_hugepages", "2").unwrap();
    Launch::default().traced().env("RDMAV_FORK_SAFE", "1").scenario(|| {
        let nic = first_nic();
        let address = map(4 * MIB, READ_WRITE, ANONYMOUS | libc::MAP_HUGETLB, -1);
        assert_refused(register_at(&nic, address, 3 * MIB, 1), libc::EINVAL, "huge_page_alignment");
        assert_logged(&["its pages are 2 MiB"]);
        register_at(&nic, address, 4 * MIB, 1).unwrap();
    });
}

/// Mooncake 3639
#[test]
fn a_used_up_mapping_count_is_named() {
    fs::write("/proc/sys/vm/max_map_count", "1000").unwrap();
    Launch::default().traced().env("RDMAV_FORK_SAFE", "1").scenario(|| {
        let nic = first_nic();
        let pool = map(8 * MIB, READ_WRITE, ANONYMOUS, -1);
        // Fork protection makes a mapping of each region.
        let results: Vec<_> =
            (0..1000).map(|index| register_at(&nic, pool + 2 * index * PAGE, PAGE, 1)).collect();
        let failures = results.into_iter().filter(Result::is_err).count();
        assert!(failures > 0);
        let causes: Vec<_> = trace().iter().map(|line| line["cause"].clone()).collect();
        assert_eq!(causes, vec!["map_count"; failures]);
    });
    fs::write("/proc/sys/vm/max_map_count", "65530").unwrap();
}
