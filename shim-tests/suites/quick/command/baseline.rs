//! `--baseline`.

use crate::cluster::Job;
use crate::layouts::Layout;
use crate::rails::subjects;
use crate::{WithNics, assert_says, codes, json, node, shim};
use serde_json::Value;
use shim_tests::*;

/// Saves a record of `healthy` with these arguments, and checks `now` against it.
#[track_caller]
fn against(healthy: &Launch, saving: &[&str], now: &Launch, status: i32) -> Value {
    let record = healthy.path("baseline");
    let record = record.to_str().unwrap();
    shim(healthy, &[saving, &["--save", record]].concat());
    json(now, &["check", "--baseline", record, "--save", "record"], status)
}

#[test]
fn what_the_node_cannot_show_by_itself_fails_by_name() {
    type Change = fn(&mut Layout);
    let table: [(Change, &str, &[&str]); 6] = [
        (|node| node.unplug_nic(1), "device_missing", &["mlx5_1"]),
        (
            |node| (0..2).for_each(|nic| node.unplug_nic(nic)),
            "device_missing",
            &["mlx5_0", "mlx5_1"],
        ),
        (Layout::unplug_last_gpu, "device_missing", &["cuda:1"]),
        (
            |node| (0..2).for_each(|nic| node.set(node.nic(nic) + "/ports/1/rate", "200 Gb/sec")),
            "port_slow",
            &["mlx5_0", "mlx5_1"],
        ),
        (
            |node| {
                ["current", "max"]
                    .iter()
                    .for_each(|kind| node.set(format!("{}/{kind}_link_width", node.card_of(0)), 8))
            },
            "pcie_degraded",
            &["mlx5_0"],
        ),
        (
            |node| {
                ["current", "max"].iter().for_each(|kind| {
                    node.set(format!("{}/{kind}_link_width", node.gpu_folder(1)), 8)
                })
            },
            "pcie_degraded",
            &["cuda:1"],
        ),
    ];
    for (change, code, names) in table {
        let mut now = Layout::with_rails(2);
        change(&mut now);
        let now = now.launch();
        json(&now, &["check"], 0);
        let report = against(&Layout::with_rails(2).launch(), &["doctor"], &now, 1);
        assert_eq!(subjects(&report, "failure"), names);
        assert_eq!(codes(&report, "failure"), vec![code; names.len()]);
        assert_eq!(
            json(&Launch::bare(), &["replay", now.path("record").to_str().unwrap()], 1),
            report
        );
    }
}

#[test]
fn a_missing_rail_whose_name_another_has_taken_is_named_by_its_address() {
    let now = node(Vendor::Cuda).nics("a,gone,b").env("MOCK_NICS", "a,b");
    std::fs::remove_file(now.path("host/sys/class/infiniband/gone")).unwrap();
    let report = against(&node(Vendor::Cuda).nics("a,b,c"), &["check"], &now, 1);
    assert_eq!(subjects(&report, "failure"), ["0000:00:03.0"]);
    assert!(report["pairs"].as_array().unwrap().iter().all(|pair| pair["verdict"] == "pass"));
}

#[test]
fn a_like_node_passes_and_a_changed_version_warns() {
    let with_firmware = |version: &str| {
        let mut node = Layout::with_rails(2);
        node.set(node.nic(1) + "/fw_ver", version);
        node.launch()
    };
    let now = with_firmware("28.41").host([("/sys/module/nvidia/version", "580.65")]);
    let report = against(&with_firmware("28.39"), &["doctor", "--passive"], &now, 0);
    assert_eq!(codes(&report, "warning"), ["version_changed"; 2]);
    assert_says(&report["findings"], "its firmware is 28.41, and was 28.39");

    let other_functions = Layout::pod_with_virtual_functions([4, 5]).launch();
    against(&Layout::pod_with_virtual_functions([2, 2]).launch(), &["check"], &other_functions, 0);
}

#[test]
fn a_node_that_is_built_unevenly_passes_against_its_own_record() {
    let mut node = Layout::with_rails(4);
    node.unplug_nic(3);
    json(&node.launch(), &["check"], 1);
    let report = against(&node.launch(), &["check"], &node.launch(), 0);
    assert_eq!(codes(&report, "warning"), [""; 0]);
}

#[test]
fn a_baseline_with_bandwidth_has_it_measured_and_fails_a_lower_one() {
    let at = |mbps| node(Vendor::Cuda).nics(&format!("a:mbps={mbps}"));
    let report = against(&at(100), &["check", "--bandwidth"], &at(40), 1);
    assert_eq!(
        (codes(&report, "failure"), subjects(&report, "failure")),
        (vec!["slow_rail"], vec!["a".into()])
    );
    assert_says(&report["findings"][0], "in the baseline");
    against(&at(40), &["check", "--bandwidth"], &at(100), 0);
}

#[test]
fn each_rank_of_a_cluster_is_compared_with_the_baseline() {
    let healthy = node(Vendor::Cuda).nics("a,b");
    json(&healthy, &["check", "--save", "baseline"], 0);
    let job = Job::of(2);
    let baseline = healthy.path("baseline");
    let report =
        job.report(&job.ranks(&["a", "a"]), &["--baseline", baseline.to_str().unwrap()], 1);
    assert_eq!(
        [0, 1].map(|rank| codes(&report["nodes"][rank], "failure")),
        [["device_missing"]; 2]
    );
}

#[test]
fn a_file_that_cannot_be_a_baseline_is_a_wrong_call() {
    let launch = node(Vendor::Cuda);
    json(
        &node(Vendor::Cuda).env("MOCK_GPUS", "0"),
        &["check", "--save", launch.path("bare").to_str().unwrap()],
        1,
    );
    std::fs::write(launch.path("report"), json(&launch, &["check"], 0).to_string()).unwrap();
    for (file, phrase) in
        [("absent", "cannot read"), ("report", "no record"), ("bare", "had no GPU")]
    {
        for command in ["check", "doctor"] {
            assert_says(&json(&launch, &[command, "--baseline", file], 2), phrase);
        }
    }
}
