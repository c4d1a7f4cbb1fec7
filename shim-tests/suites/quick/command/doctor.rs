//! `dmabuf-shim doctor`, on a healthy node and with each fault that it must name.

use crate::{
    BRIDGE_CONFIG, GPU, KERNEL_CONFIG, NO_P2PDMA, WithNics, assert_says, node, shim, with_acs,
};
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
        let lines: Vec<_> = text
            .lines()
            .filter(|line| !line.starts_with(' ') && !line.starts_with("skipped") && !is_real(line))
            .collect();
        assert!(
            lines.len() == if vendor == Vendor::Rocm { 11 } else { 10 }
                && lines.iter().all(|line| line.starts_with("ok ")),
            "{text}"
        );
    }
}

#[test]
fn libraries_and_nics() {
    let nics = |nics| node(Vendor::Cuda).nics(nics);
    assert_finds(node(Vendor::Cuda).mocks("verbs-28"), "libibverbs", "failure", "rdma-core 34");
    assert_finds(nics("a:max_mr_size=68719476736"), "NIC a", "ok", "max_mr_size 64 GiB");
    assert_finds(nics("a:down=1"), "NIC a", "failure", "no active port");
    assert_finds(nics("a:dmabuf_errno=93"), "NIC a", "failure", "Linux 5.12");
    assert_finds(nics("a,erdma_0:dmabuf_errno=95"), "NIC erdma_0", "warning", "no dma-buf support");
    assert_finds(nics("a:atomics_errno=22"), "NIC a atomics", "warning", "atomic_cap is none");
    assert_finds(nics("a,b").env("MOCK_NICS", "a"), "NIC b", "failure", "libibverbs leaves it out");
    assert_finds(nics("a,b:down=1"), "NIC b", "failure", "no active port");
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
    for (path, text, phrase) in [
        ("/sys/kernel/memory_peers/amdkfd/version", "1", "amdkfd is loaded"),
        ("/sys/memory_peers/amdkfd/version", "1", "amdkfd is loaded"),
        (
            "/proc/kallsyms",
            "0000000000000000 T ib_register_peer_memory_client\t[ib_uverbs]\n",
            "has the peer-memory interface",
        ),
    ] {
        assert_finds(node(Vendor::Rocm).host([(path, text)]), "peer memory", "ok", phrase);
    }
}

#[test]
fn only_the_gpus_that_are_there_are_spoken_of() {
    let stray_hip = || {
        node(Vendor::Cuda)
            .mocks("rocm-7.0")
            .env("MOCK_FAIL", "hipGetDeviceCount=100")
            .host(NO_P2PDMA)
    };
    let text = shim(&stray_hip(), &["doctor"]).stdout.to_lowercase();
    assert!(
        ["rocm", "amd", "hip", "p2pdma"]
            .iter()
            .all(|word| !text.replace(&*top().to_string_lossy().to_lowercase(), "").contains(word)),
        "{text}"
    );

    let with_card = |vendor| {
        stray_hip().host([
            ("/sys/bus/pci/devices/0000:29:00.0/class", "0x038000\n"),
            ("/sys/bus/pci/devices/0000:29:00.0/vendor", vendor),
        ])
    };
    assert_finds(
        with_card("0x1002\n"),
        "rocm runtime",
        "warning",
        "hipGetDeviceCount returned 100",
    );
    assert_finds(with_card("0x8086\n"), "Intel GPU", "warning", "serves only AMD's and NVIDIA's");
}

#[test]
fn amdgpus_age_matters_to_a_nic_that_pins() {
    let ionic = || node(Vendor::Rocm).nics("ionic_0");
    assert_finds(ionic(), "amdgpu", "failure", "Linux 6.12 cannot pin in VRAM");
    assert_finds(
        ionic().host([("/sys/module/amdgpu/version", "6.14.14\n")]),
        "amdgpu",
        "ok",
        "can pin",
    );
}

#[test]
fn an_apu_and_an_unlisted_host_bridge() {
    let vendor = format!("{GPU}/vendor");
    let device = format!("{GPU}/device");
    let mi300a =
        node(Vendor::Rocm).host(NO_P2PDMA).host([(&*vendor, "0x1002"), (&*device, "0x74a0")]);
    assert_finds(mi300a, "CONFIG_PCI_P2PDMA", "ok", "in system RAM already");
    let in_a_vm = node(Vendor::Rocm).host([
        ("/sys/bus/pci/devices/0000:00:00.0/vendor", "0x8086"),
        ("/sys/bus/pci/devices/0000:00:00.0/device", "0x29c0"),
        (BRIDGE_CONFIG, &with_acs("\x1d")),
    ]);
    assert_finds(in_a_vm, "host bridge", "warning", "rocm:0 to mock0");
}

#[test]
fn the_mapping_that_grace_will_get() {
    let grace = || node(Vendor::Cuda).env("MOCK_GRACE", "580");
    assert_finds(
        grace(),
        "mapping of cuda:0",
        "ok",
        "PCIe, or the default if the driver says that the NIC is elsewhere; mock0 is under its switch",
    );
    assert_finds(
        grace().env("DMABUF_SHIM_CUDA_MAPPING", "default"),
        "mapping of cuda:0",
        "warning",
        "the default, by",
    );
    assert!(!shim(&grace(), &["doctor"]).stdout.contains("BAR1"));
}

#[test]
fn acs_counts_only_between_a_gpu_and_its_nic() {
    let switch = "devices/pci0000:00/0000:00:01.0/0000:01:00.0";
    let with_acs_at = |bridge: &str| {
        let mut launch = node(Vendor::Cuda).host([
            (GPU, &*format!("-> ../../../{switch}/0000:02:00.0/0000:00:10.0")),
            (
                "/sys/class/infiniband/mock0",
                &format!("-> ../../{switch}/0000:02:01.0/0000:04:00.0/infiniband/mock0"),
            ),
        ]);
        for each in ["0000:00:01.0", "0000:01:00.0", "0000:02:00.0", "0000:02:01.0"] {
            let config = with_acs(if each == bridge { "\x1d" } else { "\x01" });
            launch = launch.host([(&*format!("/sys/bus/pci/devices/{each}/config"), &*config)]);
        }
        launch
    };
    assert_finds(with_acs_at("0000:00:01.0"), "ACS", "ok", "off on the 3 bridges");
    assert_finds(with_acs_at("0000:02:01.0"), "ACS", "warning", "on at 0000:02:01.0");
}

#[test]
fn the_kernels_config() {
    let off = NO_P2PDMA;
    assert_finds(node(Vendor::Rocm).host(off), "CONFIG_PCI_P2PDMA", "failure", "system RAM");
    let allowed = node(Vendor::Rocm).host(off).env("DMABUF_SHIM_ALLOW_MIGRATION", " On");
    assert_finds(allowed, "CONFIG_PCI_P2PDMA", "warning", "this environment allows");
    // Newer kernels have dropped the option, and always do what it asked for.
    assert_finds(node(Vendor::Rocm).host(off), "CONFIG_DMABUF_MOVE_NOTIFY", "ok", "on");
    let compressed =
        node(Vendor::Rocm).host([(KERNEL_CONFIG, "-> nowhere"), ("/proc/config.gz", "\x1f")]);
    assert_finds(compressed, "CONFIG_PCI_P2PDMA", "unknown", "with real transfers");
}

#[test]
fn the_pcie_path() {
    let with = |path: &str, text: &str| node(Vendor::Cuda).host([(path, text)]);
    assert_finds(with(BRIDGE_CONFIG, &with_acs("\x1d")), "ACS", "warning", "on at 0000:00:01.0");
    assert_finds(with(BRIDGE_CONFIG, &with_acs("\x01")), "ACS", "ok", "off");
    assert_finds(with(BRIDGE_CONFIG, &"\0".repeat(64)), "ACS", "unknown", "root");
    assert_finds(
        with(&format!("{GPU}/iommu_group/type"), "DMA-FQ\n"),
        "IOMMU",
        "warning",
        "iommu=pt",
    );
    let translated = with("/sys/bus/pci/devices/0000:00:02.0/iommu_group/type", "DMA\n");
    assert_finds(translated, "regions above 4 GiB", "warning", "MC_MAX_MR_SIZE");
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
            "every loaded driver has its device",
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

#[test]
fn the_shim_cannot_make_up_for_an_old_provider_that_sends_data_of_its_own() {
    let on_rdma_core_44 = |nic| {
        let launch = node(Vendor::Cuda).nics(nic);
        let [file, link] =
            ["libibverbs.so.1.14.44.0", "libibverbs.so.1"].map(|name| launch.path(name));
        std::fs::copy(mock("verbs/libibverbs.so.1"), &file).unwrap();
        std::os::unix::fs::symlink(file, link).unwrap();
        let folder = launch.path("");
        launch.libraries(folder)
    };
    assert_finds(
        on_rdma_core_44("irdma0:dmabuf_errno=95"),
        "NIC irdma0",
        "failure",
        "irdma needs 45",
    );
    assert_finds(
        on_rdma_core_44("mana_0:dmabuf_errno=95"),
        "NIC mana_0",
        "warning",
        "asks the kernel",
    );
}
