//! Regions that are ended, or taken back at once, under each real provider.

use crate::rdma_core::RdmaCore::*;
use crate::regions::RIGHTS;
use libloading::Library;
use shim_tests::*;
use std::os::fd::AsRawFd;

const LARGE: usize = 32 * MIB;

pub fn kernel_has(key: u32) -> bool {
    // SAFETY: this is the function's type.
    unsafe { emulator_function::<extern "C" fn(u32) -> bool>("emulated_has_region")(key) }
}

#[test]
fn each_provider_deregisters_an_ended_region_by_either_hook() {
    for name in ["mlx5_0", "efa_0", "bnxt_re0", "ionic_0"] {
        CondaForge65.launch(name).scenario(|| {
            let nic = Nic::open(name).unwrap();
            for vendor in Vendor::ALL {
                for binding in [Binding::Linked, Binding::Dlsym] {
                    let gpu = vendor.open(0).unwrap();
                    let memory = buffer(&*gpu, LARGE);
                    let region =
                        Region::plain(&nic, binding, memory.address(), MIB, RIGHTS).unwrap();
                    assert!(kernel_has(region.mr().lkey));
                    drop(memory);
                    assert!(!kernel_has(region.mr().lkey));
                    assert_eq!(deregister(region, binding), 0);
                }
            }
        });
    }
}

#[test]
fn a_region_from_mlx5dv_is_ended_too() {
    const DATA_DIRECT: i32 = 1;
    type Verb = unsafe extern "C" fn(
        *mut ibverbs_sys::ibv_pd,
        u64,
        usize,
        usize,
        i32,
        u32,
        i32,
    ) -> *mut ibverbs_sys::ibv_mr;
    CondaForge65.launch("mlx5_0").scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let memory = buffer(&*gpu, LARGE);
        let (dmabuf, offset) = gpu.export(&memory).unwrap();
        // SAFETY: the type is the verb's own, and libibverbs keeps its provider loaded.
        let region = unsafe {
            let verb =
                *Library::new("libmlx5.so.1").unwrap().get::<Verb>("mlx5dv_reg_dmabuf_mr").unwrap();
            Region::returned(verb(
                nic.pd,
                offset,
                MIB,
                memory.address(),
                dmabuf.as_raw_fd(),
                RIGHTS,
                DATA_DIRECT,
            ))
        };
        let region = region.unwrap();
        assert!(kernel_has(region.mr().lkey));
        drop(memory);
        assert!(!kernel_has(region.mr().lkey));
        assert_eq!(deregister(region, Binding::Linked), 0);
    });
}

#[test]
fn a_region_whose_mapping_is_a_guess_does_not_stay_in_the_kernel() {
    for binding in [Binding::Linked, Binding::Dlsym] {
        CondaForge65.launch("mlx5_0").env("MOCK_GRACE", "580").scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
            let memory = buffer(&*gpu, PAGE);
            let host = buffer(&Host, PAGE);
            let before = register_at(&nic, host.address(), PAGE, RIGHTS).unwrap();
            let refused = Region::plain(&nic, binding, memory.address(), PAGE, RIGHTS);
            assert_refused(refused, libc::EFAULT, "mapping_unsettled");
            let after = register_at(&nic, host.address(), PAGE, RIGHTS).unwrap();
            // The emulator counts its keys up.
            let between = before.mr().lkey + 1..after.mr().lkey;
            assert!(!between.is_empty() && !between.into_iter().any(kernel_has));
        });
    }
}
