//! What real drivers are reported to do, planted under their real providers.

use crate::rdma_core::{RdmaCore::*, assert_reaches};
use crate::regions::RIGHTS;
use libc::{EFAULT, EINVAL, EOPNOTSUPP};
use shim_tests::*;

#[test]
fn ionic_refuses_gpu_memory_with_einval_and_is_served_all_the_same() {
    CondaForge65.launch("ionic_0:plain_errno=22").scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
        let buffer = buffer(&*gpu, 4 * PAGE);
        assert_reaches(
            register(&nic, &buffer, PAGE + 8..3 * PAGE).mr().lkey,
            &buffer,
            PAGE + 8..3 * PAGE,
        );
    });
}

#[test]
fn each_refusal_by_the_kernel_gets_its_cause() {
    let cases = [
        ("mlx5_0:dmabuf_errno=93", RIGHTS, EFAULT, "kernel_too_old"),
        ("mlx5_0:dmabuf_errno=95", RIGHTS, EFAULT, "nic_unsupported"),
        ("mlx5_0:attach_errno=524", RIGHTS, EFAULT, "topology"),
        ("bnxt_re0:attach_errno=12", RIGHTS, EFAULT, "mapping_exhausted"),
        ("bnxt_re0:max_mr_size=4096", RIGHTS, EINVAL, "max_mr_size"),
    ];
    for (nic, access, errno, cause) in cases {
        CondaForge65.launch(nic).traced().scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
            assert_refused(
                register_at(&nic, buffer(&*gpu, MIB).address(), MIB, access),
                errno,
                cause,
            );
        });
    }
}

#[test]
fn a_right_that_the_nic_lacks_is_named_and_never_dropped() {
    for (nic, errno) in [("efa_0", EOPNOTSUPP), ("ionic_0:atomics_errno=22", EINVAL)] {
        CondaForge65.launch(nic).traced().scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
            let buffer = buffer(&*gpu, PAGE);
            assert_refused(
                register_at(&nic, buffer.address(), PAGE, ALL_RIGHTS),
                errno,
                "no_atomics",
            );
            register_at(&nic, buffer.address(), PAGE, RIGHTS).unwrap();
        });
    }
}

#[test]
fn libibverbs_leaves_out_a_nic_of_another_kernel_abi() {
    Debian12.launch("mlx5_0,bnxt_re0:abi=8").scenario(|| assert_eq!(Nic::names(), ["mlx5_0"]));
}
