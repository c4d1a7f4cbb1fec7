//! Each verb, however it is reached, and what it keeps of the caller's request.

use endpoint::check::Target;
use serde_json::json;
use shim_tests::calls::{MrInitAttr, VERBS_BY_ADDRESS, call, register_ex};
use shim_tests::*;

const ON_DEMAND: u32 = 64;
const RELAXED_ORDERING: u32 = 1 << 20;

fn every_verb_works(vendor: Vendor, binding: Binding) {
    let (nic, gpu) = first_nic_and_gpu(vendor);
    let buffer = buffer(&*gpu, 16 * PAGE);
    let range = 5 * PAGE + 100..9 * PAGE;
    let address = buffer.address() + range.start;
    for (count, verb) in (1..).zip(VERBS_BY_ADDRESS) {
        let iova = if verb == "ibv_reg_mr" { address } else { 0x7000_0000 + 100 };
        let plain_before = VERBS.calls("plain");
        Errno(libc::ENOTTY).set();
        let region = call(&nic, verb, binding, (address, range.len()), iova as u64, ALL_RIGHTS);
        assert_eq!(Errno::last(), Errno(libc::ENOTTY), "registration failed, or changed errno");
        let region = region.unwrap();
        assert_eq!(VERBS.calls("plain") - plain_before, u64::from(!mode_is_always()));
        assert_eq!(exports(vendor), count);
        assert_trace_length(count as usize);
        assert_traced(json!({"entry": verb, "address": format!("{address:#x}")}));
        assert_eq!(region.mr().addr as usize, address);
        assert_right_bytes(&nic, Target { iova, ..Target::new(&buffer, range.clone(), &region) });
    }
}

#[test]
fn every_verb_makes_one_attempt_and_one_trace_line() {
    for binding in [Binding::Linked, Binding::Dlvsym] {
        for verbs in ["verbs", "verbs-ubuntu"] {
            each_setup_and_vendor(|launch, vendor| {
                launch.mocks(verbs).scenario(|| every_verb_works(vendor, binding))
            });
        }
    }
}

#[test]
fn dlsym_on_ubuntus_libibverbs_needs_the_second_library() {
    each_setup_and_vendor(|launch, vendor| {
        launch
            .mocks("verbs-ubuntu")
            .preload([product(DLSYM_SHIM)])
            .scenario(|| every_verb_works(vendor, Binding::Dlsym))
    });
    each_setup_and_vendor(|launch, vendor| {
        launch
            .mocks("verbs-ubuntu")
            .scenario_fails("registration failed", || every_verb_works(vendor, Binding::Dlsym))
    });
}

#[test]
fn reg_mr_ex_keeps_its_dma_handle_and_reads_only_the_masked_fields() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let buffer = buffer(&*gpu, 4 * PAGE);
            let addr = buffer.address() + PAGE + 8;
            let junk = MrInitAttr {
                length: PAGE,
                access: ALL_RIGHTS,
                comp_mask: 0,
                iova: 1,
                addr,
                fd: 99,
                fd_offset: 5,
                dmah: 77,
            };
            for (comp_mask, dmah) in [(2, 0), (2 | 16, 77)] {
                let region =
                    register_ex(&nic, Binding::Linked, MrInitAttr { comp_mask, ..junk }).unwrap();
                assert_eq!((facts(&region).dmah, region.mr().addr as usize), (dmah, addr));
                assert_right_bytes(&nic, Target::new(&buffer, PAGE + 8..2 * PAGE + 8, &region));
            }
        })
    });
}

#[test]
fn reg_mr_ex_by_descriptor_or_with_unknown_fields_passes_through() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let buffer = buffer(&*gpu, PAGE);
            let attributes =
                MrInitAttr { length: PAGE, addr: buffer.address(), fd: -1, ..Default::default() };
            for (comp_mask, errno) in
                [(1 | 4 | 8, libc::EBADF), (2 | 4, libc::EINVAL), (2 | 32, libc::EFAULT)]
            {
                assert_eq!(
                    register_ex(&nic, Binding::Linked, MrInitAttr { comp_mask, ..attributes })
                        .err(),
                    Some(Errno(errno))
                );
            }
            assert_eq!(exports(vendor), 0);
            assert_trace_length(0);
        })
    });
}

#[test]
fn rights_are_kept_and_only_hints_are_dropped() {
    each_setup_and_vendor(|launch, vendor| {
        launch.scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let buffer = buffer(&*gpu, PAGE);
            for kept in [0, 1, 4, 1 | 2, 1 | 8, ALL_RIGHTS | RELAXED_ORDERING] {
                for hint in [0, ON_DEMAND, 128, 1 << 21, 1 << 29] {
                    let facts =
                        facts(&register_at(&nic, buffer.address(), PAGE, kept | hint).unwrap());
                    assert_eq!(
                        (facts.access, facts.dmabuf_length > 0),
                        (kept, true),
                        "hint {hint:#x}"
                    );
                }
            }
        })
    });
}

#[test]
fn on_demand_never_yields_a_region_that_reaches_nothing() {
    each_setup_and_vendor(|launch, vendor| {
        launch.env("MOCK_NICS", "mlx5_0:dmabuf_errno=95").scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let device = buffer(&*gpu, PAGE);
            let host = buffer(&Host, PAGE);
            assert_refused(
                register_at(&nic, device.address(), PAGE, 1 | ON_DEMAND),
                libc::EFAULT,
                "nic_unsupported",
            );
            assert_eq!(
                facts(&register_at(&nic, host.address(), PAGE, 1 | ON_DEMAND).unwrap()).access,
                1 | ON_DEMAND
            );
        })
    });
}

#[test]
fn implicit_on_demand_passes_through_unasked() {
    for setup in Setup::ALL {
        Launch::default().set_up(setup).scenario(|| {
            let (nic, _gpu) = first_nic_and_gpu(Vendor::Cuda);
            assert_eq!(
                facts(&register_at(&nic, 0, usize::MAX, 1 | ON_DEMAND).unwrap()).length,
                u64::MAX
            );
            assert_eq!(CUDA.calls("cuPointerGetAttributes"), 0);
        });
    }
}

#[test]
fn an_old_libibverbs_serves_host_memory_by_every_verb_and_warns_once_about_gpus() {
    each_setup_and_vendor(|launch, vendor| {
        launch.mocks("verbs-28").env("MOCK_NICS", "mock0:uses_write=1").scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(vendor);
            let device = buffer(&*gpu, PAGE);
            let host = buffer(&Host, PAGE);
            for verb in VERBS_BY_ADDRESS {
                let register = |address: usize| {
                    call(&nic, verb, Binding::Linked, (address, PAGE), address as u64, ALL_RIGHTS)
                };
                assert_right_bytes(
                    &nic,
                    Target::new(&host, 0..PAGE, &register(host.address()).unwrap()),
                );
                assert_refused(register(device.address()), libc::EFAULT, "verbs_too_old");
            }
            assert_logged(&["this libibverbs is too old for dma-buf"]);
            assert_eq!(exports(vendor), 0);
        })
    });
}
