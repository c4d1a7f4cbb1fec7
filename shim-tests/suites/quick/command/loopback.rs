//! `dmabuf-shim loopback`, on a healthy node and with each fault that it must name.

use crate::{BRIDGE_CONFIG, NO_P2PDMA, WithNics, assert_says, json, node, shim, with_acs};
use serde_json::{Value, json};
use shim_tests::*;

fn results(pair: &Value) -> Vec<&str> {
    pair["cases"].as_array().unwrap().iter().map(|case| case["result"].as_str().unwrap()).collect()
}

#[track_caller]
fn pair(launch: Launch, options: &[&str], verdict: &str) -> Value {
    let status = i32::from(matches!(verdict, "not_curable" | "unverified"));
    let mut report = json(&launch, &[&["loopback", "--size", "64k"], options].concat(), status);
    assert_eq!(report["verdict"], verdict, "{report:#}");
    report["pairs"][0].take()
}

#[test]
fn a_node_without_peer_memory_is_cured() {
    for vendor in Vendor::ALL {
        let pair = pair(node(vendor), &[], "cured");
        let ok = "DATA_OK";
        assert_eq!(
            results(&pair),
            [ok, "REG_FAILED", ok, "DATA_MISMATCH", ok, ok, ok, ok, "REG_FAILED", ok]
        );
        assert_says(&pair["cases"][3], "landed at offset 0x0 of the allocation, not 0x100000");
        assert_eq!(
            (&pair["cases"][5]["transfers"], &pair["placement"]),
            (&json!(4), &json!("stayed"))
        );

        let table = shim(&node(vendor), &["loopback", "--size", " 2MiB "]).ok().stdout;
        assert!(
            table.contains("DATA_MISMATCH")
                && table.ends_with("Verdict: cured, on 1 of 1 pairs.\n")
                && !table.contains('\x1b')
        );
    }
}

#[test]
fn it_catches_a_shim_that_drops_the_offset() {
    let launch = node(Vendor::Rocm);
    let finished = launch.run(launch.command_beside_planted_shim(), &["loopback"]);
    assert!(
        finished.status.code() == Some(1) && finished.stdout.contains("Verdict: not curable"),
        "{finished:?}"
    );
}

#[test]
fn a_repair_that_gives_wrong_bytes_is_no_cure() {
    let launch = node(Vendor::Rocm);
    let command = crate::children::with_worker(&launch, "export DMABUF_SHIM_REPAIR=off");
    let finished = launch.run(command, &["loopback"]);
    assert!(
        finished.status.code() == Some(1) && finished.stdout.contains("Verdict: not curable"),
        "{finished:?}"
    );
}

#[test]
fn an_inherited_shim_takes_no_part_in_the_controls() {
    let launch = Launch::default().mode("always").env("DMABUF_SHIM_REPAIR", "off");
    assert_eq!(
        results(&pair(launch, &["--gpu", "ROCM:0"], "cured"))[1..4],
        ["REG_FAILED", "DATA_OK", "DATA_MISMATCH"]
    );
}

#[test]
fn working_peer_memory_needs_no_shim() {
    pair(
        node(Vendor::Cuda).env("MOCK_PEER_MEMORY", "1").env("MOCK_NICS", "mock0:dmabuf_errno=95"),
        &[],
        "not_needed",
    );
}

#[test]
fn peer_memory_that_refuses_vmm_needs_the_shim_for_that() {
    let pair = pair(node(Vendor::Cuda).env("MOCK_PEER_MEMORY", "no-vmm"), &[], "cured");
    assert_says(&pair["reason"], "needs no shim, but VMM memory fails");
}

#[test]
fn a_nic_with_no_rc_queue_pairs_has_its_registration_tested() {
    for nic in ["efa_0:transport=4:atomics_errno=95", "irdma0:transport=1"] {
        let pair = pair(node(Vendor::Cuda).nics(nic), &[], "unverified");
        assert_eq!(results(&pair)[5], "REGISTERED");
        assert_says(&pair["reason"], "the bytes are unverified");
    }
    pair(node(Vendor::Cuda).nics("efa_0:transport=4:dmabuf_errno=95"), &[], "not_curable");
}

#[test]
fn no_row_asks_for_atomics() {
    pair(node(Vendor::Cuda).env("MOCK_NICS", "mock0:atomics_errno=22"), &[], "cured");
}

#[test]
fn acs_is_blamed_only_on_evidence() {
    for (config, phrase) in [
        (with_acs("\x01"), "ACS is off between them"),
        ("\0".repeat(64), "Run this as root on the host"),
    ] {
        let launch = node(Vendor::Cuda)
            .env("MOCK_NICS", "mock0:acs_status=4")
            .host([(BRIDGE_CONFIG, &*config)]);
        assert_says(&pair(launch, &[], "not_curable")["reason"], phrase);
    }
}

#[test]
fn each_fault_is_named() {
    let faults = [
        ("MOCK_NICS", "mock0:acs_status=4", "WC_ERROR", "likely PCIe ACS"),
        ("MOCK_NICS", "mock0:acs_drops=1", "TIMEOUT", "likely PCIe ACS"),
        ("MOCK_NICS", "mock0:freezes=1", "TIMEOUT", "likely PCIe ACS"),
        ("MOCK_NICS", "mock0:attach_errno=524", "REG_FAILED", "refuses the PCIe topology"),
        ("MOCK_NICS", "erdma_0:dmabuf_errno=95", "REG_FAILED", "no dma-buf support"),
        ("MOCK_NICS", "mock0:max_mr_size=4096", "REG_FAILED", "max_mr_size"),
        ("MOCK_NICS", "mock0:down=1", "SETUP_FAILED", "no active port"),
        ("MOCK_CUDA_NO_DMABUF", "1", "REG_FAILED", "cannot export a dma-buf"),
    ];
    for (name, value, result, phrase) in faults {
        let timeout = if result == "TIMEOUT" { "2" } else { "30" };
        let pair = pair(
            node(Vendor::Cuda)
                .host([(BRIDGE_CONFIG, &*with_acs("\x1d"))])
                .nics(if name == "MOCK_NICS" { value } else { "mock0" })
                .env(name, value),
            &["--timeout", timeout],
            "not_curable",
        );
        assert_eq!(results(&pair)[5], result, "{pair:#}");
        assert_says(&pair["reason"], phrase);
    }
    assert_says(
        &pair(node(Vendor::Cuda).mocks("verbs-28"), &[], "not_curable")["reason"],
        "too old for dma-buf",
    );
}

#[test]
fn it_tells_whether_migration_may_be_allowed() {
    let amdgpu = |behaviour| node(Vendor::Rocm).host(NO_P2PDMA).env("MOCK_AMDGPU", behaviour);
    assert_says(
        &pair(amdgpu(""), &[], "cured")["reason"],
        "DMABUF_SHIM_ALLOW_MIGRATION=on, which is safe here",
    );
    let no_counters = node(Vendor::Rocm).host([(crate::GPU, "-> nowhere")]);
    assert_says(&pair(no_counters, &[], "cured")["reason"], "stays in VRAM is unknown");
    let unproven = amdgpu("").host([(crate::GPU, "-> nowhere")]);
    let reason = pair(unproven, &[], "cured")["reason"].to_string();
    assert!(reason.contains("refuses") && !reason.contains("ALLOW_MIGRATION"), "{reason}");

    for (behaviour, result) in
        [("moves", "DATA_OK"), ("bounces", "DATA_OK"), ("splits", "DATA_MISMATCH")]
    {
        let pair = pair(amdgpu(behaviour), &[], "not_curable");
        assert_eq!(
            (results(&pair)[5], &pair["cases"][5]["taken"]["system"]),
            (result, &json!(4 * MIB))
        );
        assert_says(&pair["reason"], "moves the buffer to system RAM");
    }
    // The first transfer is a write, and the read that flushes it.
    let crashing = "ionic_0:crash_after=2";
    assert_says(
        &pair(amdgpu("doubles").nics(crashing), &[], "not_curable")["reason"],
        "--mem-fraction-static",
    );
    let crashed = pair(amdgpu("").nics(crashing), &[], "not_curable");
    assert_eq!((results(&crashed)[5], &crashed["cases"][5]["transfers"]), ("CRASHED", &json!(1)));
    assert_says(&crashed["reason"], "likely amdgpu without P2PDMA");
}

#[test]
fn ports_and_gids() {
    pair(node(Vendor::Cuda).nics("mlx5_0:infiniband=1"), &[], "cured");
    pair(node(Vendor::Cuda).nics("mlx5_0:infiniband=1:grh_required=1"), &[], "cured");
    pair(node(Vendor::Cuda), &["--port", "1", "--gid-index", "1"], "cured");
    for (options, phrase) in [
        (["--gid-index", "0"], "status 12"),
        (["--gid-index", "3"], "no GID at index 3"),
        (["--port", "2"], "no port 2"),
    ] {
        assert_says(&pair(node(Vendor::Cuda), &options, "not_curable")["reason"], phrase);
    }
}

#[test]
fn each_gpu_gets_its_nearest_nic_unless_told_otherwise() {
    let launch =
        node(Vendor::Cuda).env("MOCK_GPUS", "2").env("MOCK_NICS", "off0:down=1,far0,mock0").host([
            (
                "/sys/bus/pci/devices/0000:00:11.0",
                "-> ../../../devices/pci0000:80/0000:80:01.0/0000:00:11.0",
            ),
            (
                "/sys/class/infiniband/far0",
                "-> ../../devices/pci0000:80/0000:80:01.0/0000:82:00.0/infiniband/far0",
            ),
        ]);
    let pairs = |options: &[&str]| -> Vec<String> {
        let report = json(&launch, &[&["loopback", "--size", "4K"], options].concat(), 0);
        let name = |pair: &Value| {
            format!("{} {}", pair["gpu"].as_str().unwrap(), pair["nic"].as_str().unwrap())
        };
        report["pairs"].as_array().unwrap().iter().map(name).collect()
    };
    assert_eq!(pairs(&[]), ["cuda:0 mock0", "cuda:1 far0"]);
    assert_eq!(pairs(&["--all-pairs", "--gpu", "1"]), ["cuda:1 mock0", "cuda:1 far0"]);
    assert_eq!(pairs(&["--nic", " FAR0", "--gpu", "0, cuda:1"]), ["cuda:0 far0", "cuda:1 far0"]);
}

#[test]
fn the_sweep_finds_each_limit_and_its_cause() {
    let sweep = |nics: &str, status| {
        let finished = shim(
            &node(Vendor::Cuda).nics(nics),
            &["loopback", "--sweep", "--cap", "3GiB", "--json"],
        );
        assert!(
            finished.status.code() == Some(status)
                && finished.stderr.contains("can starve other jobs"),
            "{finished:?}"
        );
        serde_json::from_str::<Value>(&finished.stdout).unwrap()["pairs"][0]["sweep"].take()
    };
    let limit = |row: &Value| {
        (row["bytes"].as_u64().unwrap() as usize, row["cause"].as_str().unwrap_or("").to_owned())
    };
    assert_eq!(limit(&sweep("mock0", 0)[1]), (3 * GIB, "".into()));

    let iommu = sweep(&format!("mock0:largest_mapping={}", 1500 * MIB), 1);
    assert_eq!(
        [limit(&iommu[0]), limit(&iommu[1])],
        [(1500 * MIB, "mapping_exhausted".into()), (3 * GIB, "".into())]
    );
    assert_says(&iommu[0], "IOMMU");
    let erdma = sweep(&format!("erdma_0:budget={}:budget_errno=5", 300 * MIB), 1);
    assert_eq!(limit(&erdma[3]), (300 * MIB, "erdma_budget".into()));
}
