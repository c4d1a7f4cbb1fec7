//! The C++ library in MORI's released wheels, on the real mlx5 provider and a mock GPU.

use crate::rdma_core::RdmaCore::Debian12;
use shim_tests::*;
use std::os::unix::process::ExitStatusExt;

/// Compiles a program of `fixtures/programs`, and runs it on this wheel's library.
fn run_on(wheel: &str, launch: Launch, source: &str, options: &[&str]) -> Finished {
    let library = cached(&format!("wheels/{wheel}"), "mori/libmori_application.so");
    make(&format!("target/mocks/clients/{wheel}/linked"));
    let program = launch.compile(source, source, options);
    let launch = launch.mocks(&format!("clients/{wheel}")).env("MORI_RDMA_DEVICES", "mlx5_0");
    launch.run(program, &[library.to_str().unwrap()])
}

#[test]
fn mori_1_2_0_and_1_2_2_make_their_gpu_resident_endpoint_and_abort_without_the_shim() {
    for (wheel, layout) in
        [("amd-mori-1.2.0", "-UHAS_INLINE_SIZE"), ("amd-mori-1.2.2", "-DHAS_INLINE_SIZE")]
    {
        let run = |launch| run_on(wheel, launch, "mori_endpoint", &[layout]);
        let served = run(Debian12.launch("mlx5_0").traced()).ok();
        let umems = served
            .trace
            .iter()
            .flatten()
            .filter(|line| line["entry"] == "ioctl_devx_umem" && line["outcome"] == "ok");
        assert!(served.stdout.contains("made an endpoint") && umems.count() >= 2, "{served:?}");
        let unserved = run(Debian12.launch("mlx5_0").without_shim());
        assert!(
            unserved.status.signal() == Some(libc::SIGABRT) && unserved.stderr.contains("Umem"),
            "{unserved:?}"
        );
    }
}

#[test]
fn mori_1_2_2s_own_dmabuf_path_reaches_wrong_bytes_until_the_shim_repairs_it() {
    let run = |launch: Launch| {
        run_on("amd-mori-1.2.2", launch.env("MORI_ENABLE_DMABUF_REG", "1"), "mori_region", &[]).ok()
    };
    let alone = run(Debian12.launch("mlx5_0").without_shim());
    assert!(alone.stdout.contains("DATA_MISMATCH"), "{alone:?}");
    let repaired = run(Debian12.launch("mlx5_0").traced());
    assert!(repaired.stdout.contains("DATA_OK"), "{repaired:?}");
    assert_eq!(repaired.trace.unwrap().last().unwrap()["route"], "repair");
}
