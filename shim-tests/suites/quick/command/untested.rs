//! What `check` could not test, because a GPU was busy or its time was up, neither passes nor fails.

use crate::children::with_worker_for;
use crate::cluster::Job;
use crate::{WithNics, assert_says, codes, json, node};
use serde_json::Value;
use shim_tests::*;

#[track_caller]
fn assert_unverified(report: &Value, code: &str) {
    assert!(
        report["verdict"] == "unverified" && codes(report, "skipped").contains(&code),
        "{report:#}"
    );
}

#[test]
fn a_gpu_whose_memory_is_full_is_busy_and_no_driver_is_blamed() {
    for (vendor, fault) in [
        (Vendor::Cuda, "cuMemAlloc_v2=2"),
        (Vendor::Cuda, "cuDevicePrimaryCtxRetain=2"),
        (Vendor::Cuda, "cuDevicePrimaryCtxRetain=46"),
        (Vendor::Rocm, "hipMalloc=2"),
    ] {
        let launch = node(vendor).env("MOCK_FAIL", fault);
        let report = json(&launch, &["check"], 1);
        assert_unverified(&report, "gpu_busy");
        assert_says(&report["pairs"][0]["reason"], "the GPU is busy, and was not tested");
        assert_eq!(json(&launch, &["loopback"], 1)["verdict"], "unverified");
        let doctor = crate::shim(&launch, &["doctor", "--json"]).stdout;
        assert!(doctor.contains("gpu_busy") && !doctor.contains("gpu_export"), "{doctor}");
    }
}

#[test]
fn a_busy_node_is_no_bad_host() {
    let job = Job::of(3);
    let mut ranks = job.ranks(&["a"; 2]);
    ranks.push(job.rank(2, node(Vendor::Cuda).nics("a").env("MOCK_FAIL", "cuMemAlloc_v2=2")));
    assert_eq!(job.run(&ranks, &["--bad-hosts"], 1).stdout, "\n");
}

/// With this time-out, only the deadline ends any of these before the test's own limit does.
const DEADLINE: [&str; 4] = ["--timeout", "1h", "--deadline", "5s"];

#[test]
fn the_deadline_ends_a_node_at_any_stage() {
    for nics in ["a:freezes=1", "a:freezes_on_open=1"] {
        let report = json(&node(Vendor::Cuda).nics(nics), &[&["check"], &DEADLINE[..]].concat(), 1);
        assert_unverified(&report, "deadline");
    }
    let arguments = [&["check", "--listen", "127.0.0.1:0", "--wait", "1h"], &DEADLINE[..]].concat();
    assert_eq!(json(&node(Vendor::Cuda), &arguments, 1)["verdict"], "unverified");
    json(&node(Vendor::Cuda), &["check", "--deadline", "1h"], 0);
}

#[test]
fn the_deadline_ends_an_exchange_that_hangs_and_blames_no_host() {
    let job = Job::of(2);
    let ranks = job.ranks(&["a"; 2]);
    let command = with_worker_for(&ranks[1], "Exchange", "export MOCK_NICS=a:freezes=1");
    std::thread::scope(|scope| {
        scope.spawn(|| ranks[1].run(command, &job.arguments(&DEADLINE)));
        let report = job.report(&ranks[..1], &DEADLINE, 1);
        assert!(
            report["verdict"] == "unverified" && !report.to_string().contains("failure"),
            "{report:#}"
        );
        assert_says(&report, r#""code":"deadline""#);
    });
}
