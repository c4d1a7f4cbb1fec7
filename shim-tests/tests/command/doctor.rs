//! `dmabuf-shim doctor`, on a healthy node and with each fault that it must name.

use crate::{BRIDGE_CONFIG, GPU, KERNEL_CONFIG, assert_says, node, shim};
use serde_json::Value;
use shim_tests::*;
use std::os::unix::process::CommandExt;

/// Runs `prepare` in the new process, to change what it is allowed.
#[track_caller]
fn assert_finds_after(launch: Launch, prepare: fn(), name: &str, status: &str, phrase: &str) {
    let mut command = launch.command(product("dmabuf-shim"));
    let prepare = move || {
        prepare();
        Ok(())
    };
    // SAFETY: `prepare` makes only system calls.
    let output = unsafe { command.args(["doctor", "--json"]).pre_exec(prepare) }.output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let check = checks
        .iter()
        .find(|check| check["name"] == name)
        .unwrap_or_else(|| panic!("no {name} in {report:#}"));
    assert_eq!(
        (check["status"].as_str(), check["cure"].is_string()),
        (Some(status), status != "ok"),
        "{check:#}"
    );
    assert_says(check, phrase);
    assert_eq!(
        output.status.code(),
        Some(checks.iter().any(|check| check["status"] == "failure").into())
    );
}

#[track_caller]
fn assert_finds(launch: Launch, name: &str, status: &str, phrase: &str) {
    assert_finds_after(launch, || (), name, status, phrase);
}

#[test]
fn a_healthy_node() {
    for vendor in Vendor::ALL {
        let text = shim(&node(vendor), &["doctor"]).stdout;
        // These three lines describe the machine that runs the test.
        let is_real = |line: &&str| {
            ["memlock", "open files", "pidfd_getfd"].iter().any(|name| line.contains(name))
        };
        let lines: Vec<_> =
            text.lines().filter(|line| !line.starts_with(' ') && !is_real(line)).collect();
        assert!(lines.len() == 11 && lines.iter().all(|line| line.starts_with("ok ")), "{text}");
    }
}

#[test]
fn libraries_and_nics() {
    let nics = |nics| node(Vendor::Cuda).env("MOCK_NICS", nics);
    assert_finds(node(Vendor::Cuda).mocks("verbs-28"), "libibverbs", "failure", "rdma-core 34");
    assert_finds(nics("a:max_mr_size=68719476736"), "NIC a", "ok", "max_mr_size 64 GiB");
    assert_finds(nics("a:down=1"), "NIC a", "failure", "no active port");
    assert_finds(nics("a:dmabuf_errno=93"), "NIC a", "failure", "Linux 5.12");
    assert_finds(nics("a,erdma_0:dmabuf_errno=95"), "NIC erdma_0", "warning", "no dma-buf support");
    assert_finds(nics("erdma_0"), "NIC erdma_0 budget", "warning", "EIO");
    assert_finds(
        nics("a").env("MOCK_FAIL", "ibv_open_device=13"),
        "NIC a",
        "failure",
        "Permission denied",
    );
}

#[test]
fn gpus() {
    assert_finds(
        node(Vendor::Cuda).env("MOCK_CUDA_NO_DMABUF", "1"),
        "GPU cuda:0",
        "failure",
        "cannot export a dma-buf",
    );
    assert_finds(node(Vendor::Rocm).mocks("rocm-5.5"), "GPU rocm:0", "failure", "ROCm 5.6");
    assert_finds(
        node(Vendor::Cuda).env("MOCK_IMEX", ""),
        "IMEX channels",
        "warning",
        "800 for a fabric handle: there is no IMEX channel",
    );
    let peermem = node(Vendor::Cuda).host([("/sys/module/nvidia_peermem/version", "1")]);
    assert_finds(peermem, "peer memory", "ok", "nvidia_peermem is loaded");
}

#[test]
fn the_kernels_config() {
    let off = [(KERNEL_CONFIG, "# CONFIG_PCI_P2PDMA is not set\n")];
    assert_finds(node(Vendor::Rocm).host(off), "CONFIG_PCI_P2PDMA", "failure", "system RAM");
    assert_finds(node(Vendor::Cuda).host(off), "CONFIG_PCI_P2PDMA", "ok", "only to AMD");
    // Newer kernels have dropped the option, and always do what it asked for.
    assert_finds(node(Vendor::Rocm).host(off), "CONFIG_DMABUF_MOVE_NOTIFY", "ok", "on");
    let compressed =
        node(Vendor::Rocm).host([(KERNEL_CONFIG, "-> nowhere"), ("/proc/config.gz", "\x1f")]);
    assert_finds(compressed, "CONFIG_PCI_P2PDMA", "unknown", "live test");
}

#[test]
fn the_pcie_path() {
    let with = |path: &str, text: &str| node(Vendor::Cuda).host([(path, text)]);
    // An error-reporting capability that leads to ACS at 0x140, with the given control bits.
    let config = |control: &str| {
        format!(
            "{}\x01\0\x01\x14{}\x0d\0\x01\0\x1f\0{control}\0",
            "\0".repeat(0x100),
            "\0".repeat(0x3c)
        )
    };
    assert_finds(with(BRIDGE_CONFIG, &config("\x1d")), "ACS", "warning", "on at 0000:00:01.0");
    assert_finds(with(BRIDGE_CONFIG, &config("\x01")), "ACS", "ok", "off");
    assert_finds(with(BRIDGE_CONFIG, &"\0".repeat(64)), "ACS", "unknown", "root");
    assert_finds(
        with(&format!("{GPU}/iommu_group/type"), "DMA-FQ\n"),
        "IOMMU",
        "warning",
        "iommu=pt",
    );
    assert_finds(
        with(&format!("{GPU}/resource"), "0x10000000 0x1fffffff 0x0\n"),
        "BAR1 of cuda:0",
        "warning",
        "256 MiB for 80 GiB",
    );
}

#[test]
fn device_nodes_missing_from_a_container() {
    let cases = [
        (
            "/sys/class/infiniband_verbs/uverbs0/dev",
            "/dev/infiniband/uverbs0",
            "--device /dev/infiniband",
        ),
        ("/sys/class/kfd/kfd/dev", "/dev/kfd", "--device /dev/kfd"),
    ];
    for (driver, device, cure) in cases {
        assert_finds(node(Vendor::Rocm).host([(driver, "")]), "device nodes", "failure", cure);
        assert_finds(
            node(Vendor::Rocm).host([(driver, ""), (device, "")]),
            "device nodes",
            "ok",
            "none is missing",
        );
    }
    assert_finds(
        node(Vendor::Cuda).host([("/sys/module/nvidia/version", "")]),
        "device nodes",
        "failure",
        "--gpus all",
    );
}

#[test]
fn limits() {
    fn small_memlock() {
        const CAP_IPC_LOCK: libc::c_ulong = 14;
        limit(libc::RLIMIT_MEMLOCK, 64 << 10);
        // SAFETY: it takes integers. It fails only for a user who has no such exemption to lose.
        unsafe { libc::prctl(libc::PR_CAPBSET_DROP, CAP_IPC_LOCK) };
    }
    assert_finds_after(
        node(Vendor::Cuda),
        small_memlock,
        "memlock",
        "failure",
        "RLIMIT_MEMLOCK is 64 KiB",
    );
    assert_finds_after(
        node(Vendor::Cuda),
        || limit(libc::RLIMIT_NOFILE, 256),
        "open files",
        "warning",
        "256",
    );
}

#[test]
fn pidfd_getfd_forbidden_as_containers_forbid_it() {
    fn forbid() {
        use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter, sock_fprog};
        let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
        let mut filter = [
            step(BPF_LD | BPF_ABS, 0, 0),
            step(BPF_JMP | BPF_JEQ, 1, libc::SYS_pidfd_getfd as u32),
            step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
            step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
        ];
        // SAFETY: the program is valid for the length of the call.
        unsafe {
            libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            libc::prctl(
                libc::PR_SET_SECCOMP,
                libc::SECCOMP_MODE_FILTER,
                &sock_fprog { len: 4, filter: filter.as_mut_ptr() },
            );
        }
    }
    assert_finds_after(node(Vendor::Rocm), forbid, "pidfd_getfd", "warning", "SYS_PTRACE");
}
