//! Calls that go round the shim's exports, and providers that are too old for dma-buf.

use crate::rdma_core::{RdmaCore::*, assert_reaches, told};
use crate::regions::RIGHTS;
use ibverbs_sys::ibv_mr;
use serde_json::json;
use shim_tests::calls::{call, call_with_dmabuf};
use shim_tests::*;
use std::os::fd::AsRawFd;

#[allow(dead_code)]
#[path = "../../../../src/nic/kernel/abi.rs"]
mod kernel_abi;

const ON_DEMAND: u32 = 64;
const RELAXED_ORDERING: u32 = 1 << 20;

fn a_verb_found_with_dlsym_is_served(verb: &str, name: &str) {
    let nic = Nic::open(name).unwrap();
    let mut lines = 0;
    for vendor in Vendor::ALL {
        let gpu = vendor.open(0).unwrap();
        let buffer = buffer(&*gpu, 64 * PAGE);
        let range = 33 * PAGE + 3000..40 * PAGE + 1001;
        let address = buffer.address() + range.start;
        let iova = 0x7000_0000 + 3000;
        for hint in [0, ON_DEMAND] {
            let region = call(
                &nic,
                verb,
                Binding::Dlsym,
                (address, range.len()),
                iova,
                RIGHTS | RELAXED_ORDERING | hint,
            );
            let region = region.unwrap_or_else(|errno| panic!("registration failed: {errno}"));
            let ibv_mr { addr, lkey, rkey, handle, .. } = *region.mr();
            assert_eq!((addr as usize, rkey, handle), (address, lkey, lkey));
            assert_eq!((told(lkey).iova, told(lkey).access), (iova, RIGHTS | RELAXED_ORDERING));
            assert_reaches(lkey, &buffer, range.clone());
            lines += 1;
            assert_traced(
                json!({"entry": "ioctl", "nic": name, "route": "dmabuf", "outcome": "ok"}),
            );
        }
    }
    let host = buffer(&Host, PAGE);
    let region =
        call(&nic, verb, Binding::Dlsym, (host.address(), PAGE), host.address() as u64, RIGHTS)
            .unwrap();
    assert_eq!(told(region.mr().lkey).is_dmabuf, 0);
    assert_trace_length(lines);
}

#[test]
fn both_of_the_kernels_encodings_on_each_provider() {
    let cases = [
        (Debian12, "ibv_reg_mr_iova2", "mlx5_0"),
        (Debian12, "ibv_reg_mr_iova2", "bnxt_re0"),
        (CondaForge65, "ibv_reg_mr_iova2", "efa_0"),
        (CondaForge65, "ibv_reg_mr_iova2", "ionic_0"),
        (CondaForge65, "ibv_reg_mr_ex", "mlx5_0"),
    ];
    for (build, verb, nic) in cases {
        let body = || a_verb_found_with_dlsym_is_served(verb, nic);
        for setup in Setup::ALL {
            build.launch(nic).set_up(setup).scenario(body);
        }
        build.launch(nic).mode("off").scenario_fails("registration failed: EFAULT", body);
        let planted = build.launch(nic).preload([planted_shim()]);
        // It is not at a page's start, so the kernel notices.
        planted.scenario_fails("registration failed", body);
    }
}

#[test]
fn a_refusal_has_plain_registrations_errno_and_its_cause() {
    let cases = [
        ("mlx5_0:dmabuf_errno=95", RIGHTS, libc::EFAULT, "nic_unsupported"),
        ("mlx5_0:dmabuf_errno=93", RIGHTS | ON_DEMAND, libc::EFAULT, "kernel_too_old"),
        ("efa_0", ALL_RIGHTS, libc::EOPNOTSUPP, "no_atomics"),
        ("bnxt_re0:max_mr_size=4096", RIGHTS, libc::EINVAL, "max_mr_size"),
        ("bnxt_re0", RIGHTS | 16, libc::EFAULT, "mw_bind"),
    ];
    for (nic, access, errno, cause) in cases {
        for binding in [Binding::Dlsym, Binding::Linked] {
            Debian12.launch(nic).traced().scenario(|| {
                let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
                assert_refused(
                    Region::plain(&nic, binding, buffer(&*gpu, MIB).address(), MIB, access),
                    errno,
                    cause,
                );
                assert_eq!((trace().len(), open_dmabufs()), (1, 0));
            });
        }
    }
}

#[test]
fn a_dropped_offset_is_restored() {
    let cases = [
        (Debian12, "ibv_reg_dmabuf_mr", Binding::Dlsym, "ioctl"),
        (CondaForge65, "ibv_reg_mr_ex", Binding::Dlsym, "ioctl"),
        (CondaForge65, "ibv_reg_mr_ex", Binding::Linked, "ibv_reg_mr_ex"),
    ];
    for (build, verb, binding, entry) in cases {
        let body = || {
            let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
            let pool = buffer(&*gpu, 4 * MIB);
            let range = MIB..MIB + 3 * PAGE;
            let address = pool.address() + MIB;
            let length = range.len();
            let fd = gpu.export_without_offset(address, length).unwrap();
            // The second call has the right offset already, and must be left alone.
            for offset in [0, MIB as u64] {
                let window = (fd.as_raw_fd(), offset);
                let region = call_with_dmabuf(&nic, verb, binding, window, (address, length));
                assert_reaches(region.as_ref().unwrap().mr().lkey, &pool, range.clone());
            }
            assert_traced(json!({"entry": entry, "route": "repair", "offset": MIB}));
            assert_trace_length(1);
        };
        build.launch("mlx5_0").traced().scenario(body);
        build.launch("mlx5_0").without_shim().scenario_fails("the NIC reaches other bytes", body);
    }
}

#[test]
fn regions_that_reach_only_the_ioctl_hook_are_watched_until_they_go() {
    const BLOCK: usize = 2 * MIB;
    for (build, verb) in [(Debian12, "ibv_reg_dmabuf_mr"), (CondaForge65, "ibv_reg_mr_ex")] {
        for vendor in Vendor::ALL {
            build.launch("mlx5_0").scenario(|| {
                let nic = first_nic();
                let memory = vmm::Reservation::new(vendor, BLOCK);
                let register_both_ways = |handle| {
                    let dmabuf = memory.export(handle, BLOCK);
                    let range = (memory.start, BLOCK);
                    let own = call_with_dmabuf(
                        &nic,
                        verb,
                        Binding::Dlsym,
                        (dmabuf.as_raw_fd(), 0),
                        range,
                    );
                    [own, Region::plain(&nic, Binding::Dlsym, memory.start, MIB, RIGHTS)]
                        .map(Result::unwrap)
                };
                for region in register_both_ways(memory.map(0, BLOCK).unwrap()) {
                    assert_eq!(deregister(region, Binding::Dlsym), 0);
                }
                let handle = memory.remap(0, BLOCK).unwrap();
                assert_logged(&["registered"]);

                let _live = register_both_ways(handle);
                memory.remap(0, BLOCK).unwrap();
                assert_logged(&["registered", "stale region: 1 MiB", "stale region: 2 MiB"]);
            });
        }
    }
}

#[test]
fn a_shared_export_goes_by_whichever_route_its_regions_do() {
    Debian12.launch("mlx5_0,bnxt_re0").scenario(|| {
        let gpu = Vendor::Cuda.open(0).unwrap();
        let nics = ["mlx5_0", "bnxt_re0"].map(|name| Nic::open(name).unwrap());
        let cache = buffer(&*gpu, 64 * MIB);
        for (made_by, ended_by) in [
            (Binding::Linked, Binding::Dlsym),
            (Binding::Dlsym, Binding::Linked),
            (Binding::Dlsym, Binding::Dlsym),
        ] {
            let exports_before = exports(Vendor::Cuda);
            let regions = nics
                .each_ref()
                .map(|nic| Region::plain(nic, made_by, cache.address(), 64 * MIB, RIGHTS).unwrap());
            assert_eq!(exports(Vendor::Cuda) - exports_before, 1);
            for region in regions {
                assert_eq!(open_dmabufs(), 1);
                assert_reaches(region.mr().lkey, &cache, 0..64 * MIB);
                assert_eq!(deregister(region, ended_by), 0);
            }
            assert_eq!(open_dmabufs(), 0);
        }
    });
}

#[test]
fn our_declarations_are_those_of_the_kernels_headers() {
    let claims =
        kernel_abi::HEADER_CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}"));
    let headers = [
        "stddef.h",
        "rdma/ib_user_ioctl_cmds.h",
        "rdma/ib_user_ioctl_verbs.h",
        "rdma/ib_user_verbs.h",
        "rdma/mlx5_user_ioctl_cmds.h",
        "rdma/rdma_user_ioctl_cmds.h",
    ];
    assert_headers_agree("/usr/include".as_ref(), &headers, claims);
    assert_eq!(
        (size_of::<kernel_abi::Header>(), size_of::<kernel_abi::Attribute>()),
        (kernel_abi::HEADER_SIZE, kernel_abi::ATTRIBUTE_SIZE)
    );
}
