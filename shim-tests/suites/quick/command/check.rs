//! `dmabuf-shim check` on one node, and `run --check`.

use crate::children::with_worker_for;
use crate::{
    BRIDGE_CONFIG, GPU, NO_P2PDMA, WithNics, assert_says, codes, json, node, shim, with_acs,
};
use serde_json::{Value, json};
use shim_tests::*;

#[track_caller]
fn check(launch: &Launch, options: &[&str], verdict: &str) -> Value {
    let report = json(launch, &[&["check"], options].concat(), (verdict != "pass").into());
    assert_eq!(report["verdict"], verdict, "{report:#}");
    report
}

fn results(report: &Value) -> Vec<String> {
    let trials = report["pairs"][0]["trials"].as_array().unwrap();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    trials
        .iter()
        .map(|trial| format!("{} {}", text(&trial["trial"]), text(&trial["result"])))
        .collect()
}

#[test]
fn a_healthy_node_passes_every_trial() {
    for vendor in Vendor::ALL {
        let report = check(&node(vendor), &["--size", "1G"], "pass");
        let trials = ["ordinary", "vmm", "atomics", "every_nic", "large"];
        assert_eq!(results(&report), trials.map(|trial| format!("{trial} DATA_OK")));
        assert_eq!((&report["settings"], &report["pairs"][0]["caveats"]), (&json!({}), &json!([])));
    }
}

/// Each worker waits until eight have started, so a check that ran fewer at once would time out.
#[test]
fn eight_gpus_get_a_line_each_and_are_tested_at_the_same_time() {
    let launch = node(Vendor::Cuda).env("MOCK_GPUS", "8").nics("a,b,c,d,e,f,g,h");
    let meet = "echo >>started; until [ $(wc -l <started) -ge 8 ]; do sleep 0.1; done";
    let finished = launch.run(with_worker_for(&launch, "shim_linked", meet), &["check"]).ok();
    let rows = finished.stdout.lines().filter(|line| line.starts_with("cuda:"));
    assert_eq!((rows.count(), finished.stderr.lines().count()), (8, 8));
    assert!(finished.stdout.ends_with("Verdict: pass, on 8 of 8 pairs.\n"));
}

/// The report of a check whose workers first run `script`, for each job that has this word.
fn check_with_worker(launch: &Launch, word: &str, script: &str, options: &[&str]) -> Value {
    let arguments = [&["check", "--json"], options].concat();
    serde_json::from_str(&launch.run(with_worker_for(launch, word, script), &arguments).stdout)
        .unwrap()
}

#[test]
fn the_repeat_of_a_trial_fails_the_node_if_it_goes_wrong() {
    for (in_the_repeat, failures) in [
        ("true", &[][..]),
        ("export MOCK_PEER_MEMORY=broken", &["wrong_bytes"]),
        ("export MOCK_NICS=mock0:crash_after=1", &["worker_crashed"]),
    ] {
        // The counters move during the first attempt alone, as they do when another job starts.
        let script =
            format!("if mkdir first; then export MOCK_AMDGPU=doubles; else {in_the_repeat}; fi");
        let report = check_with_worker(&node(Vendor::Rocm), "shim_linked", &script, &[]);
        assert_eq!(codes(&report, "failure"), failures, "{report:#}");
    }
}

#[test]
fn only_a_clean_refusal_of_vmm_memory_or_atomics_is_a_warning() {
    for job in ["shim_vmm", "shim_atomics"] {
        for (script, failures, warnings) in [
            ("export MOCK_NICS=mock0:attach_errno=524", &[][..], &["registration_refused"][..]),
            ("export MOCK_NICS=mock0:freezes=1", &["worker_hung"], &[]),
            ("export MOCK_NICS=mock0:crash_after=0", &["worker_crashed"], &[]),
            ("export MOCK_NICS=mock0:acs_status=4", &["gpu_unreachable"], &[]),
            (
                "MOCK_NICS=mock0:attach_errno=524 $real \"$1\"; kill -9 $$",
                &["registration_refused"],
                &[],
            ),
        ] {
            let report = check_with_worker(&node(Vendor::Cuda), job, script, &["--timeout", "4"]);
            assert_eq!(
                [codes(&report, "failure"), codes(&report, "warning")],
                [failures, warnings],
                "{report:#}"
            );
        }
    }
}

#[test]
fn each_nic_that_refuses_the_shared_buffer_gets_its_own_cause() {
    let quirks = "export MOCK_NICS=a:attach_errno=524,b,c:attach_errno=12:mapping_ms=200";
    let report = check_with_worker(&node(Vendor::Cuda).nics("a,b,c"), "Cache", quirks, &[]);
    let cause = |pair: usize| report["pairs"][pair]["trials"][3]["cause"].as_str();
    assert_eq!(
        [0, 1, 2].map(cause),
        [Some("topology"), None, Some("mapping_exhausted")],
        "{report:#}"
    );
}

#[test]
fn it_advises_exactly_the_settings_that_make_it_pass() {
    let cases = [
        (node(Vendor::Rocm).host(NO_P2PDMA), "DMABUF_SHIM_ALLOW_MIGRATION", "on"),
        (node(Vendor::Cuda).env("MOCK_PEER_MEMORY", "broken"), "DMABUF_SHIM_MODE", "always"),
        (node(Vendor::Cuda).mode(" Off"), "DMABUF_SHIM_MODE", "auto"),
        (
            node(Vendor::Cuda).env("DMABUF_SHIM_CUDA_MAPPING", "pcie"),
            "DMABUF_SHIM_CUDA_MAPPING",
            "auto",
        ),
    ];
    for (launch, name, value) in cases {
        assert_eq!(check(&launch, &[], "needs_settings")["settings"], json!({name: value}));
        assert!(shim(&launch, &["check"]).stdout.ends_with(&format!("Add: {name}={value}\n")));
        check(&launch.env(name, value), &[], "pass");
    }
}

#[test]
fn it_never_advises_migration_where_the_buffer_moves_or_cannot_be_watched() {
    for behaviour in ["moves", "bounces", "splits", "doubles"] {
        let launch = node(Vendor::Rocm).host(NO_P2PDMA).env("MOCK_AMDGPU", behaviour);
        assert_eq!(check(&launch, &[], "fail")["settings"], json!({}));
        check(&launch.env("DMABUF_SHIM_ALLOW_MIGRATION", "on"), &[], "fail");
    }
    let unmeasured = node(Vendor::Rocm).host(NO_P2PDMA).host([(GPU, "-> nowhere")]);
    let report = check(&unmeasured, &[], "fail");
    assert_eq!(report["settings"], json!({}));
    assert_says(&report["pairs"][0]["reason"], "this kernel lacks CONFIG_PCI_P2PDMA");
    let no_counters = check(&node(Vendor::Rocm).host([(GPU, "-> nowhere")]), &[], "pass");
    assert_says(&no_counters["pairs"][0]["caveats"], "stays in VRAM is unknown");
}

/// A coherent GPU whose place sysfs does not show, on a host with no IOMMU.
pub fn grace_in_a_vm(nics: &str) -> Launch {
    node(Vendor::Cuda).nics(nics).host([(GPU, "-> nowhere")]).env("MOCK_GRACE", "580")
}

#[test]
fn it_finds_the_mapping_that_the_shim_cannot_settle_and_run_uses_it() {
    const MAPPING: &str = "DMABUF_SHIM_CUDA_MAPPING";
    let print_mapping = ["run", "--check", "--", "printenv", MAPPING];
    for (nic, right, wrong) in
        [("a:no_iommu=1:under_switch=1", "pcie", "default"), ("a:no_iommu=1", "default", "pcie")]
    {
        let launch = grace_in_a_vm(nic);
        assert_eq!(check(&launch, &[], "needs_settings")["settings"], json!({MAPPING: right}));
        assert_eq!(shim(&launch, &print_mapping).ok().stdout, format!("{right}\n"));
        let launch = launch.env(MAPPING, wrong);
        assert_eq!(check(&launch, &[], "needs_settings")["settings"], json!({MAPPING: right}));
        assert_eq!(shim(&launch, &print_mapping).status.code(), Some(1));
        check(&launch.env(MAPPING, right), &[], "pass");
    }
}

#[test]
fn no_mapping_is_advised_that_loses_the_bytes_of_another_rail() {
    for other in ["b:no_iommu=1", "b"] {
        let launch = grace_in_a_vm(&format!("a:no_iommu=1:under_switch=1,{other}"));
        assert_eq!(check(&launch, &["--nic", "a,b"], "fail")["settings"], json!({}));
    }
}

#[test]
fn each_cpx_partition_is_judged_by_its_devices_counters() {
    let partitioned = || node(Vendor::Rocm).env("MOCK_GPUS", "2").env("MOCK_CPX", "1");
    assert_eq!(check(&partitioned(), &[], "pass")["pairs"][1]["caveats"], json!([]));
    check(&partitioned().env("MOCK_AMDGPU", "moves"), &["--gpu", "1"], "fail");
}

#[test]
fn what_only_some_clients_use_is_a_caveat() {
    let no_atomics = node(Vendor::Cuda).env("MOCK_NICS", "mock0:atomics_errno=22");
    assert_says(&check(&no_atomics, &[], "pass")["pairs"][0]["caveats"], "this NIC has no atomics");
    assert!(
        shim(&no_atomics, &["check"]).stdout.contains("warning  cuda:0 with mock0: remote atomics")
    );

    let no_vmm = node(Vendor::Cuda)
        .env("MOCK_PEER_MEMORY", "no-vmm")
        .env("MOCK_NICS", "mock0:dmabuf_errno=95");
    assert_says(&check(&no_vmm, &[], "pass")["pairs"][0]["caveats"], "VMM memory");
}

#[test]
fn wrong_bytes_fail_the_node() {
    let launch = node(Vendor::Rocm);
    let finished = launch.run(launch.command_beside_planted_shim(), &["check"]);
    assert!(
        finished.status.code() == Some(1) && finished.stdout.contains("Verdict: fail"),
        "{finished:?}"
    );

    let wraps = node(Vendor::Cuda).env("MOCK_NICS", format!("mock0:wraps_at={}", 4 * GIB));
    check(&wraps, &["--size", "4G"], "pass");
    assert_says(
        &check(&wraps, &["--size", "4097M"], "fail")["pairs"][0]["reason"],
        "4 GiB into the region",
    );
}

#[test]
fn one_nic_that_refuses_the_shared_buffer_is_named() {
    let launch = node(Vendor::Cuda).nics("mock0,far0:attach_errno=524");
    let report = check(&launch, &[], "fail");
    assert_eq!([&report["pairs"][0]["verdict"], &report["findings"][0]["nic"]], ["pass", "far0"]);
    assert_says(&report["pairs"][1]["reason"], "the NVIDIA driver refuses the PCIe topology");
    check(&launch, &["--nic", "mock0"], "pass");
    assert_eq!(check(&launch, &["--all-pairs"], "fail")["pairs"][1]["nic"], "far0");
}

#[test]
fn a_nic_with_no_rc_queue_pairs_is_unverified() {
    let report =
        check(&node(Vendor::Cuda).nics("efa_0:transport=4:atomics_errno=95"), &[], "unverified");
    assert_eq!(results(&report)[0], "ordinary REGISTERED");
    check(&node(Vendor::Cuda).nics("efa_0:transport=4:dmabuf_errno=95"), &[], "fail");
}

#[test]
fn a_nic_that_moved_no_bytes_is_never_data_ok() {
    let report = check(&node(Vendor::Cuda).nics("mock0,efa_0:transport=4"), &[], "unverified");
    assert_eq!(results(&report)[3], "every_nic REGISTERED");
    assert!(!report["pairs"][1].to_string().contains("DATA_OK"), "{report:#}");
}

#[test]
fn a_finding_of_doctors_appears_only_beside_a_trial_that_it_explains() {
    let with_acs_on =
        |nics| node(Vendor::Cuda).host([(BRIDGE_CONFIG, &*with_acs("\x1d"))]).nics(nics);
    let warns_of_acs =
        |report: Value| report["findings"].to_string().contains("ACS: on at 0000:00:01.0");
    assert!(warns_of_acs(check(&with_acs_on("a:acs_status=4"), &[], "fail")));
    assert!(!warns_of_acs(check(&with_acs_on("a:attach_errno=524"), &[], "fail")));
    assert!(!warns_of_acs(check(&with_acs_on("a"), &[], "pass")));
}

#[test]
fn a_runtime_that_does_not_start_beside_one_that_does_is_named() {
    let launch = node(Vendor::Cuda).mocks("rocm-7.0").env("MOCK_FAIL", "hipGetDeviceCount=100");
    assert_says(&check(&launch, &[], "pass")["findings"], "the rocm runtime does not start");
}

#[test]
fn run_passes_checks_options_on() {
    let arguments = |count| ["run", "--check", "--expect-gpus", count, "--", "echo", "started"];
    assert_eq!(shim(&node(Vendor::Cuda), &arguments("1")).ok().stdout, "started\n");
    let refused = shim(&node(Vendor::Cuda), &arguments("2"));
    assert!(
        refused.stdout.is_empty() && refused.stderr.contains("2 GPUs are expected"),
        "{refused:?}"
    );
}

#[test]
fn run_starts_its_command_only_after_a_pass() {
    let launch = node(Vendor::Cuda).env("MOCK_PEER_MEMORY", "broken");
    let refused = shim(&launch, &["run", "--check", "--", "echo", "started"]);
    assert_eq!((refused.status.code(), refused.stdout.as_str()), (Some(1), ""));
    assert!(refused.stderr.contains("Add: DMABUF_SHIM_MODE=always"), "{refused:?}");

    let started =
        shim(&launch, &["run", "--check", "--mode", "always", "--", "echo", "started"]).ok();
    assert!(
        started.stdout == "started\n" && started.stderr.contains("Verdict: pass"),
        "{started:?}"
    );
}
