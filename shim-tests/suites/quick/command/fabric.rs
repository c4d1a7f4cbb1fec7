//! `check` and `doctor` on fabrics that have rules of their own.

use crate::{BRIDGE_CONFIG, WithNics, assert_says, json, node, shim, with_acs};
use serde_json::Value;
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
    assert_says(&report["pairs"][0]["reason"], "Try --pkey-index 1 (the key 0x8123)");
    assert!(
        report["findings"][0]["gpu"].is_null() && !report.to_string().contains("ACS"),
        "{report:#}"
    );
    assert_says(&json(&launch, &["loopback"], 1)["pairs"][0]["reason"], "--pkey-index 1");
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
    assert!(!json(&launch, &["check", "--gid-index", "1"], 0).to_string().contains(warning));
    assert_says(&json(&launch, &["check", "--gid-index", "2"], 1), "Try --gid-index 1 (192.0.2.1)");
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
