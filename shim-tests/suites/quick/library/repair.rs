//! A program's own dma-buf registrations: one mistake is mended, and all else is left alone.

use endpoint::check::Target;
use serde_json::json;
use shim_tests::calls::{VERBS_BY_DESCRIPTOR, call_with_dmabuf};
use shim_tests::*;
use std::os::fd::AsRawFd;

/// Soft-RoCE has no `ibv_reg_mr_ex`. The mock NIC and the real mlx5 provider test that verb.
fn verbs() -> impl Iterator<Item = &'static str> {
    VERBS_BY_DESCRIPTOR.into_iter().filter(|verb| !in_guest() || *verb != "ibv_reg_mr_ex")
}

/// MORI 1.2.2's fallback does this with `ibv_reg_dmabuf_mr`, and perftest with `ibv_reg_mr_ex`.
fn export_with_hip_and_pass_offset_zero(verb: &str, binding: Binding) {
    let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
    let pool = buffer(&*gpu, 4 * MIB);
    let range = MIB..MIB + 3 * PAGE;
    let address = pool.address() + range.start;
    let fd = gpu.export_without_offset(address, range.len()).unwrap();
    for _ in 0..2 {
        let region =
            call_with_dmabuf(&nic, verb, binding, (fd.as_raw_fd(), 0), (address, range.len()))
                .unwrap();
        assert_right_bytes(&nic, Target::new(&pool, range.clone(), &region));
    }
    assert_traced(json!({"entry": verb, "route": "repair", "outcome": "ok", "offset": MIB}));
    assert_logged(&["the program passed dma-buf offset 0"]);
    drop((fd, pool));
    assert_eq!(open_dmabufs(), 0);
}

#[test]
fn a_dropped_offset_is_restored() {
    for setup in Setup::ALL {
        for binding in [Binding::Linked, Binding::Dlvsym] {
            for verb in verbs() {
                Launch::default()
                    .set_up(setup)
                    .scenario(|| export_with_hip_and_pass_offset_zero(verb, binding));
            }
        }
    }
}

#[test]
fn without_repair_the_same_program_corrupts_data() {
    for verb in verbs() {
        for launch in [
            Launch::default().without_shim(),
            Launch::default().mode("off"),
            Launch::default().env("DMABUF_SHIM_REPAIR", " Off"),
        ] {
            launch.scenario_fails("the bytes landed at offset 0x0", || {
                export_with_hip_and_pass_offset_zero(verb, Binding::Linked)
            });
        }
    }
}

#[test]
fn every_other_call_passes_through_untouched() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let [pool, other] = [(); 2].map(|()| buffer(&*gpu, 4 * MIB));
            let [own, others] = [&pool, &other].map(|buffer| gpu.export(buffer).unwrap().0);
            let own = own.as_raw_fd();
            let others = others.as_raw_fd();
            let inside = pool.address() + MIB;
            let mut calls = vec![
                (own, MIB, inside),
                (own, 0, pool.address()),
                (own, PAGE, inside),
                (own, 0, 0),
                (others, 0, inside),
            ];
            calls.extend((vendor == Vendor::Cuda).then_some((own, 0, inside)));
            for (fd, offset, iova) in calls {
                let region = Region::dmabuf(
                    &nic,
                    Binding::Linked,
                    (fd, offset as u64),
                    iova,
                    PAGE,
                    ALL_RIGHTS,
                )
                .unwrap();
                // libibverbs puts the offset that it was given here.
                assert_eq!(region.mr().addr as usize, offset);
            }
            for (fd, iova) in [(-1, 0), (-1, inside)] {
                assert_eq!(
                    Region::dmabuf(&nic, Binding::Linked, (fd, 0), iova, PAGE, 1).err(),
                    Some(Errno(libc::EBADF))
                );
            }
            assert_silent();
            // Only ROCm's offsets are worth an export to check.
            assert!(vendor == Vendor::Rocm || exports(vendor) == 2);
        })
    });
}

fn with_offset_zero_and(obstacle: impl Fn(&Nic, i32, usize)) {
    for setup in Setup::ALL {
        Launch::default().set_up(setup).scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
            let pool = buffer(&*gpu, 4 * MIB);
            let fd = gpu.export_without_offset(pool.address(), PAGE).unwrap();
            obstacle(&nic, fd.as_raw_fd(), pool.address());
        });
    }
}

#[test]
fn with_no_descriptor_left_to_check_an_offset_it_is_refused() {
    with_offset_zero_and(|nic, fd, pool| {
        let all = take_every_descriptor();
        let interior = Region::dmabuf(nic, Binding::Linked, (fd, 0), pool + MIB, PAGE, 1);
        // A range as long as the dma-buf can have no other offset.
        let whole = Region::dmabuf(nic, Binding::Linked, (fd, 0), pool, 4 * MIB, 1);
        drop(all);
        assert_eq!((interior.err(), whole.err()), (Some(Errno(libc::EMFILE)), None));
        assert!(log()[0].contains("no file descriptor is left"));
    });
}

#[test]
fn an_offset_that_cannot_be_checked_gets_one_warning() {
    with_offset_zero_and(|nic, fd, pool| {
        // The runtime will not export what runs past its allocation.
        for _ in 0..2 {
            Region::dmabuf(nic, Binding::Linked, (fd, 0), pool + 3 * MIB, 2 * MIB, 1).unwrap();
        }
        assert_logged(&["cannot tell whether that is right"]);
        assert_traced(
            json!({"route": "plain", "outcome": "ok", "offset": 0, "cause": "outside_allocation"}),
        );
    });
}
