//! `check --bandwidth`, on mock NICs that take as long as a link of a given rate would. Their rates
//! are low, so that a busy machine does not change them.

use crate::children::with_worker_for;
use crate::layouts::Layout;
use crate::metrics::metrics;
use crate::{WithNics, assert_says, codes, free_port, json, node, shim, two_nodes};
use serde_json::Value;
use shim_tests::*;

/// Two ports of 100 Mb/s, of which the second has these quirks too.
fn two_rails(quirks: &str) -> Launch {
    node(Vendor::Cuda).nics(&format!("a:mbps=100,b:mbps=100{quirks}")).rate(&["a", "b"], 0.1)
}

#[track_caller]
fn assert_reaches(bandwidth: &Value, key: &str, gbps: f64) {
    let share = bandwidth[key].as_f64().unwrap() / gbps;
    assert!((0.6..1.05).contains(&share), "{key} should be near {gbps}: {bandwidth}");
}

fn findings_of<'a>(report: &'a Value, status: &str) -> Vec<&'a Value> {
    report["findings"].as_array().unwrap().iter().filter(|each| each["status"] == status).collect()
}

#[test]
fn the_figures_are_the_links_and_the_ceiling_is_net_of_headers() {
    let report = json(&two_rails(""), &["check", "--nic", "a", "--min-bandwidth", " 60 % "], 0);
    let bandwidth = &report["pairs"][0]["bandwidth"];
    for key in ["write_gbps", "read_gbps", "host_gbps", "host_read_gbps"] {
        assert_reaches(bandwidth, key, 0.1);
    }
    assert!((bandwidth["ceiling_gbps"].as_f64().unwrap() - 0.0926).abs() < 0.0001, "{bandwidth}");
    assert_says(&report["findings"], "could not be bound to the NIC's NUMA node");
    assert!(json(&two_rails(""), &["check"], 0)["pairs"][0].get("bandwidth").is_none());
}

#[test]
fn slow_gpu_memory_beside_fast_host_memory_points_at_pcie() {
    let launch = two_rails(":pcie_mbps=25");
    let report = json(&launch, &["check", "--bandwidth"], 1);
    assert_reaches(&report["pairs"][1]["bandwidth"], "write_gbps", 0.025);
    assert_reaches(&report["pairs"][1]["bandwidth"], "host_gbps", 0.1);
    assert_eq!(codes(&report, "failure"), ["slow_gpu_path"]);
    assert_says(&report["pairs"][1]["reason"], "that comparable rails reach");
    assert_says(&report["pairs"][1]["reason"], "points at the PCIe path to the GPU");

    for minimum in ["0.05", "50%"] {
        let report = json(&launch, &["check", "--min-bandwidth", minimum], 1);
        assert_eq!(
            [&report["pairs"][0]["verdict"], &report["pairs"][1]["verdict"]],
            ["pass", "fail"]
        );
        assert_says(&report["pairs"][1]["reason"], &format!("--min-bandwidth is {minimum}"));
    }
}

#[test]
fn a_slow_wire_shows_only_between_two_nodes_and_points_at_the_fabric() {
    let healthy = two_rails("");
    let slow = two_rails(":wire_mbps=25");
    json(&slow, &["check", "--nic", "b", "--min-bandwidth", "50%"], 0);
    for report in two_nodes([&healthy, &slow], &["--min-bandwidth", "50%"], 1) {
        assert_reaches(&report["pairs"][0]["bandwidth"], "read_gbps", 0.1);
        assert_reaches(&report["pairs"][1]["bandwidth"], "host_gbps", 0.025);
        let failures = findings_of(&report, "failure");
        assert!(failures.len() == 1 && failures[0]["nic"] == "b", "{failures:#?}");
        assert_says(failures[0], "points at the fabric");
    }
}

#[test]
fn a_slow_gpu_is_blamed_on_its_own_node() {
    let healthy = two_rails("");
    let slow = two_rails(":pcie_mbps=25");
    let [ours, theirs] = two_nodes([&healthy, &slow], &["--nic", "b", "--bandwidth"], 1);
    assert_reaches(&ours["pairs"][0]["bandwidth"], "write_gbps", 0.1);
    assert_eq!(
        [codes(&ours, "failure"), codes(&theirs, "failure")],
        [["peer_failed"], ["slow_gpu_path"]]
    );
    assert_eq!([&ours["pairs"][0]["verdict"], &theirs["pairs"][0]["verdict"]], ["pass", "fail"]);
}

#[test]
fn a_rail_with_none_to_be_compared_with_is_only_warned_about() {
    let report = json(&two_rails(":pcie_mbps=25"), &["check", "--nic", "b", "--bandwidth"], 0);
    assert_says(findings_of(&report, "warning")[0], "of the ceiling of 0.0926");
}

/// This NIC is right in every trial before that of the bandwidth.
#[test]
fn wrong_bytes_fail_however_fast_they_arrive() {
    let wraps = node(Vendor::Cuda);
    let address = format!("127.0.0.1:{}", free_port());
    let command = with_worker_for(&wraps, "Bandwidth", "export MOCK_NICS=mock0:wraps_at=1048576");
    let finished = std::thread::scope(|scope| {
        scope.spawn(|| json(&node(Vendor::Cuda), &["check", "--connect", &address], 1));
        wraps.run(command, &["check", "--listen", &address, "--bandwidth", "--json"])
    });
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    let pair = &report["pairs"][0];
    let trials = &report["pairs"][0]["trials"];
    assert_eq!([&trials[0]["result"], &trials[1]["result"]], ["DATA_OK", "DATA_MISMATCH"]);
    assert!(pair.get("bandwidth").is_none());
}

#[test]
fn a_share_of_an_unknown_ceiling_never_passes() {
    let launch = node(Vendor::Cuda);
    assert_says(&json(&launch, &["check", "--min-bandwidth", "1%"], 1), "has no ceiling");
    assert!(
        json(&launch, &["check", "--bandwidth"], 0)["pairs"][0]["bandwidth"]["ceiling_gbps"]
            .is_null()
    );
}

#[test]
fn the_ceiling_is_the_pcie_path_where_that_is_less_than_the_port() {
    let mut layout = Layout::eight_rails();
    layout.nics.iter_mut().for_each(|nic| *nic += ":mbps=100");
    let card = layout.card_of(0);
    for kind in ["current", "max"] {
        layout.set(format!("{card}/{kind}_link_speed"), "16.0 GT/s PCIe");
    }
    layout.set(format!("{card}/local_cpulist"), "0-4095");
    let report = json(&layout.launch(), &["check", "--gpu", "0,1", "--bandwidth"], 0);
    let ceiling =
        |pair: usize| report["pairs"][pair]["bandwidth"]["ceiling_gbps"].as_f64().unwrap();
    assert_eq!([ceiling(0).round(), ceiling(1).round()], [227.0, 370.0]);
    let is_unbound = |each: &&Value| each.to_string().contains("NUMA");
    let unbound = findings_of(&report, "skipped").into_iter().filter(is_unbound);
    assert_eq!(Vec::from_iter(unbound.map(|each| &each["nic"])), ["mlx5_1"]);
}

#[test]
fn the_table_and_the_metrics_have_the_figures() {
    let launch = two_rails("");
    let arguments = ["check", "--nic", "a", "--bandwidth"];
    let table = shim(&launch, &arguments).ok().stdout;
    assert!(table.contains("CEILING") && table.contains(" 0.0926 Gb/s\n"), "{table}");
    let text = metrics(&launch, &arguments, 0);
    let line = r#"bandwidth_bytes_per_second{gpu="cuda:0",kind="ceiling",nic="a"} 11573237"#;
    assert!(text.contains(line) && text.contains(r#"kind="write""#), "{text}");
}
