//! `check` and `doctor` on fabrics that have rules of their own.

use crate::cluster::Job;
use crate::{BRIDGE_CONFIG, WithNics, assert_says, codes, json, node, shim, two_nodes, with_acs};
use serde_json::{Value, json};
use shim_tests::*;

/// The exit status depends on this machine's limits.
fn doctor(launch: &Launch) -> Value {
    serde_json::from_str(&shim(launch, &["doctor", "--json"]).stdout).unwrap()
}

/// NCCL 1323
#[test]
fn a_partition_key_at_another_index_is_suggested_and_then_works() {
    let launch = node(Vendor::Cuda).host([(BRIDGE_CONFIG, &*with_acs("\x1d"))]);
    let folder = "/sys/devices/pci0000:00/0000:00:01.0/0000:00:02.0/infiniband/mock0/ports/1/pkeys";
    let launch = launch.env("MOCK_NICS", "mock0:infiniband=1:pkey_index=1").host([
        (&*format!("{folder}/0"), "0x7fff\n"),
        (&*format!("{folder}/1"), "0x8123\n"),
        (&*format!("{folder}/2"), "0x0000\n"),
    ]);
    let report = json(&launch, &["check"], 1);
    assert_says(&report["pairs"][0]["reason"], "Give --pkey-index 1");
    assert!(
        report["findings"][0]["gpu"].is_null() && !report.to_string().contains("ACS"),
        "{report:#}"
    );
    assert_says(&json(&launch, &["loopback"], 1)["pairs"][0]["reason"], "Run `dmabuf-shim check`");
    assert_says(&doctor(&launch), "partition keys 0x7fff at index 0, 0x8123 at index 1");

    json(&launch, &["check", "--pkey-index", " 1"], 0);
    assert_says(&json(&launch, &["check", "--pkey-index", "2"], 1), "no partition key at index 2");
}

#[test]
fn several_routable_addresses_are_a_warning_until_one_is_chosen() {
    let launch = node(Vendor::Cuda).nics("mock0:second_address=1");
    let warning = "several routable addresses";
    assert_says(&json(&launch, &["check"], 0)["findings"][0], warning);
    assert_says(&doctor(&launch), "198.51.100.1 (RoCE, index 2)");
    assert!(!shim(&launch, &["doctor", "--gid-index", "1"]).stdout.contains(warning));
    assert!(!json(&launch, &["check", "--gid-index", "1"], 0).to_string().contains(warning));
    assert_says(&json(&launch, &["check", "--gid-index", "2"], 1), "Give --gid-index 1");
}

#[test]
fn a_setting_that_has_no_effect_is_named() {
    let launch = node(Vendor::Cuda).nics("mock0:infiniband=1");
    assert_says(&json(&launch, &["check", "--traffic-class", "0x68"], 0), "has no effect");
}

#[test]
fn the_cure_for_a_port_with_no_address_fits_a_pod() {
    let launch = node(Vendor::Cuda).nics("mock0:no_address=1");
    assert_says(&json(&launch, &["check"], 1), "Give its network interface an IP address");
    let in_a_pod = launch.env("KUBERNETES_SERVICE_HOST", "192.0.2.1");
    assert_says(&json(&in_a_pod, &["check"], 1)["pairs"][0]["reason"], "Give the pod hostNetwork");
}

#[test]
fn each_rails_gid_and_mtu_are_shown() {
    let launch = node(Vendor::Cuda).host([(
        "/sys/devices/pci0000:00/0000:00:01.0/0000:00:02.0/infiniband/mock0/ports/1/gid_attrs/types/1",
        "RoCE v2\n",
    )]);
    let pair = &json(&launch, &["check"], 0)["pairs"][0];
    let gid = json!({"index": 1, "address": "192.0.2.1", "kind": "roce_v2"});
    assert_eq!([&pair["gid"], &pair["mtu"]], [&gid, &json!(1024)]);
    assert!(shim(&launch, &["check"]).stdout.contains("1024  GID 192.0.2.1 (RoCE v2, index 1)"));
}

#[test]
fn a_clients_traffic_class_is_suggested_but_never_taken_as_the_default() {
    for (quirk, variable, flag, client) in [
        ("traffic_class", "NCCL_IB_TC", "--traffic-class", "nccl"),
        ("service_level", "MORI_RDMA_SL", "--service-level", "mori"),
    ] {
        let launch = || {
            let launch = node(Vendor::Cuda).host([(BRIDGE_CONFIG, &*with_acs("\x1d"))]);
            launch.nics(&format!("mock0:{quirk}=12")).env(variable, "12")
        };
        for report in two_nodes([&launch(), &launch()], &[], 1) {
            let reason = &report["pairs"][0]["reason"];
            let host = report["host"].as_str().unwrap();
            let end = format!("mock0 of {host} at GID 192.0.2.1 (RoCE, index 1)");
            assert_says(reason, &format!("from {end} to {end}"));
            assert_says(reason, &format!("from {variable}=12, and other clients do not"));
            assert!(!report.to_string().contains("ACS"), "{report:#}");
        }
        two_nodes([&launch(), &launch()], &[flag, "12"], 0);
        two_nodes([&launch(), &launch()], &["--client", client], 0);
    }
}

/// Mooncake 3868
#[test]
fn a_difference_in_mtu_fails_two_nodes_as_it_does_a_cluster() {
    let in_a_pod = node(Vendor::Cuda).env("KUBERNETES_SERVICE_HOST", "192.0.2.1");
    let larger = node(Vendor::Cuda).nics("mock0:mtu=4096");
    let reports = two_nodes([&larger, &in_a_pod], &[], 1);
    assert_eq!(
        reports.each_ref().map(|report| codes(report, "failure")),
        [["peer_failed"], ["mtu_differs"]]
    );
    for report in reports {
        assert_says(&report["findings"][0], "the MTU is 1024, and on other nodes 4096");
        assert_says(&report["findings"][0], "NetworkAttachmentDefinition");
    }
    let job = Job::of(2);
    let report = job.report(&[job.rank(0, larger), job.rank(1, in_a_pod)], &[], 1);
    assert_eq!(codes(&report["nodes"][1], "failure"), ["mtu_differs"]);
}

/// MORI 370
#[test]
fn all_pairs_crosses_the_rails_and_says_when_they_are_isolated() {
    let routes = |report: &Value| -> Vec<String> {
        let route =
            |pair: &Value| format!("{} {} {}", pair["nic"], pair["peer"]["nic"], pair["verdict"]);
        report["pairs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|pair| route(pair).replace('"', ""))
            .collect()
    };
    let routed = || node(Vendor::Cuda).nics("a,b");
    let [report, _] = two_nodes([&routed(), &routed()], &["--all-pairs"], 0);
    assert_eq!(routes(&report), ["a a pass", "b b pass", "a b pass", "b a pass"]);

    let isolated = || node(Vendor::Cuda).nics("a:subnet=1,b:subnet=2");
    two_nodes([&isolated(), &isolated()], &[], 0);
    let [report, other] = two_nodes([&isolated(), &isolated()], &["--all-pairs"], 1);
    assert_eq!(routes(&report), ["a a pass", "b b pass", "a b fail", "b a fail"]);
    for findings in [&report["findings"], &other["findings"]] {
        assert_says(&findings[0], "the rails are isolated from each other: 2 of the 2 routes");
        assert_ne!(findings[1]["status"], "failure");
    }
}
