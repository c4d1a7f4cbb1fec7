//! Each provider of each build, with every verb that it has.

use crate::rdma_core::{RdmaCore, RdmaCore::*, assert_reaches, told};
use shim_tests::calls::{MrInitAttr, VERBS_BY_ADDRESS, call, library_abi};
use shim_tests::*;
use std::mem::offset_of;

/// EFA has no atomics.
pub const RIGHTS: u32 = 7;

fn every_verb_reaches_the_callers_bytes(build: RdmaCore, name: &str) {
    let nic = Nic::open(name).unwrap();
    build.assert_is_loaded();
    // Only mlx5 implements the newest verb. Where libibverbs lacks it, the shim stands in.
    let has_verb =
        |verb: &&str| *verb != "ibv_reg_mr_ex" || build != CondaForge65 || name == "mlx5_0";
    for vendor in Vendor::ALL {
        let gpu = vendor.open(0).unwrap();
        // The neighbour keeps the buffer away from the start of its block.
        let [_neighbour, buffer] = [2 * PAGE, 64 * PAGE].map(|length| buffer(&*gpu, length));
        for verb in VERBS_BY_ADDRESS.into_iter().filter(has_verb) {
            for range in [16 * PAGE..24 * PAGE, 33 * PAGE + 3000..40 * PAGE + 1001] {
                let address = buffer.address() + range.start;
                let iova =
                    if verb == "ibv_reg_mr" { address } else { 0x7000_0000 + address % PAGE };
                let region =
                    call(&nic, verb, Binding::Linked, (address, range.len()), iova as u64, RIGHTS);
                let region = region.unwrap_or_else(|errno| panic!("registration failed: {errno}"));
                let told = told(region.mr().lkey);
                assert_eq!((told.is_dmabuf, told.iova, told.access), (1, iova as u64, RIGHTS));
                assert_eq!(region.mr().addr as usize, address);
                assert_reaches(region.mr().lkey, &buffer, range);
                assert_traced(serde_json::json!({"entry": verb, "nic": name, "route": "dmabuf"}));
            }
        }
    }
}

fn is_served(build: RdmaCore, nic: &str) {
    let body = || every_verb_reaches_the_callers_bytes(build, nic);
    for setup in Setup::ALL {
        build.launch(nic).set_up(setup).scenario(body);
    }
    build.launch(nic).without_shim().scenario_fails("registration failed: EFAULT", body);
    let planted = build.launch(nic).preload([planted_shim()]);
    planted.scenario_fails("the NIC reaches other bytes", body);
}

macro_rules! providers {
    ($($test:ident: $build:expr, $nic:literal;)*) => {$(
        #[test]
        fn $test() {
            is_served($build, $nic);
        }
    )*};
}

providers! {
    mlx5_of_debian_12s_rdma_core_44: Debian12, "mlx5_0";
    efa_of_debian_12s_rdma_core_44: Debian12, "efa_0";
    // These two have no dma-buf verb, and are served through the kernel.
    bnxt_re_of_debian_12s_rdma_core_44: Debian12, "bnxt_re0";
    mlx5_of_rdma_core_28: CondaForge28, "mlx5_0";
    mlx5_of_nixls_rdma_core_48: InNixl, "mlx5_0";
    mlx5_of_rdma_core_65: CondaForge65, "mlx5_0";
    efa_of_rdma_core_65: CondaForge65, "efa_0";
    bnxt_re_of_rdma_core_65: CondaForge65, "bnxt_re0";
    ionic_of_rdma_core_65: CondaForge65, "ionic_0";
}

#[test]
fn our_ibv_mr_init_attr_is_that_of_rdma_core_65() {
    let offsets = [
        ("length", offset_of!(MrInitAttr, length)),
        ("access", offset_of!(MrInitAttr, access)),
        ("comp_mask", offset_of!(MrInitAttr, comp_mask)),
        ("iova", offset_of!(MrInitAttr, iova)),
        ("addr", offset_of!(MrInitAttr, addr)),
        ("fd", offset_of!(MrInitAttr, fd)),
        ("fd_offset", offset_of!(MrInitAttr, fd_offset)),
        ("dmah", offset_of!(MrInitAttr, dmah)),
        // The first field that we do not know.
        ("buf", size_of::<MrInitAttr>()),
    ];
    let masks = [
        ("IOVA", library_abi::MASK_IOVA),
        ("ADDR", library_abi::MASK_ADDR),
        ("FD", library_abi::MASK_FD),
        ("FD_OFFSET", library_abi::MASK_FD_OFFSET),
        ("DMAH", library_abi::MASK_DMAH),
    ];
    let offsets =
        offsets.map(|(field, at)| format!("offsetof(struct ibv_mr_init_attr, {field}) == {at}"));
    let masks = masks.map(|(name, bit)| format!("IBV_REG_MR_MASK_{name} == {bit}"));
    let headers = cached("rdma-core-65", "include");
    assert_headers_agree(&headers, &["infiniband/verbs.h"], offsets.into_iter().chain(masks));
}

/// It is pool memory through HIP 6, and from 7 a heap of VMM handles of 32 MiB.
#[test]
fn hip_malloc_async_on_the_real_runtime() {
    Debian12.launch("mlx5_0").scenario(|| {
        assert!(on_real_rocm(), "the mock has no hipMallocAsync: run `make test-stacks`");
        let nic = first_nic();
        let [small, large] =
            [MIB, 40 * MIB].map(|length| buffer(&hsa::Allocator::HipAsync, length));
        assert_reaches(register(&nic, &small, PAGE + 8..MIB).mr().lkey, &small, PAGE + 8..MIB);
        let whole = register_at(&nic, large.address(), 40 * MIB, RIGHTS);
        if Profile::current() < ROCM_7_0 {
            assert_reaches(whole.unwrap().mr().lkey, &large, 0..40 * MIB);
        } else {
            assert_refused(whole, libc::EFAULT, "vmm");
            assert!(log().last().unwrap().contains("hipMallocAsync likely made it"));
        }
    });
}
