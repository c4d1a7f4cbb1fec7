//! What only a real kernel can show.

use shim_tests::*;
use std::fs;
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
    Launch::default().env("DMABUF_SHIM_TRACE", "/dev/shm/memlock-trace").scenario(|| {
        let (nic, host) = (first_nic(), buffer(&Host, MIB));
        limit(libc::RLIMIT_MEMLOCK, MIB as u64);
        // SAFETY: it only drops root's exemption from the limit.
        assert_eq!(unsafe { libc::seteuid(NOBODY) }, 0);
        let _first = register(&nic, &host, 0..600 * KIB);
        let second = register_at(&nic, host.address(), 600 * KIB, 1);
        // SAFETY: the log is root's to read.
        assert_eq!(unsafe { libc::seteuid(0) }, 0);
        assert_refused(second, libc::ENOMEM, "memlock");
        assert_logged(&["RLIMIT_MEMLOCK (ENOMEM; the limit is 1 MiB)"]);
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
