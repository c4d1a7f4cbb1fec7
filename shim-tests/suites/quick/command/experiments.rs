//! Queue pairs that do not connect or carry nothing, and the experiments that narrow those down.

use crate::children::with_worker_for;
use crate::clients::finding;
use crate::cluster::Job;
use crate::{WithNics, assert_says, codes, json, node, two_nodes};
use serde_json::Value;
use shim_tests::*;

fn with(nics: &str) -> Launch {
    node(Vendor::Cuda).nics(nics)
}

/// RCCL 1303, MORI 370
#[test]
fn rails_that_cannot_connect_to_each_other_are_isolated() {
    const ISOLATED: &str = "a:subnet=1:unrouted=1,b:subnet=2:unrouted=1";
    let job = Job::of(3);
    let [of_two, _] = two_nodes([&with(ISOLATED), &with(ISOLATED)], &["--all-pairs"], 1);
    for report in [of_two, job.report(&job.ranks(&[ISOLATED; 3]), &["--all-pairs"], 1)] {
        assert_eq!(codes(&report, "failure"), ["rails_isolated"]);
        assert!(!report.to_string().contains("doctor"), "{report:#}");
    }
}

#[test]
fn a_nic_that_cannot_connect_is_blamed_as_one_that_drops_is() {
    let job = Job::of(4);
    let usual = "a:unrouted=1";
    let report = job.report(&job.ranks(&[usual, usual, "a:unrouted=1:subnet=9", usual]), &[], 1);
    let failures = [0, 1, 2, 3].map(|rank| codes(&report["nodes"][rank], "failure"));
    assert_eq!(failures, [vec![], vec![], vec!["no_traffic"], vec![]]);
    let failure = &report["nodes"][2]["findings"][0];
    assert_says(&failure["reason"], "no route or no MAC address");
    assert_says(&failure["cure"], "ip route get");
    assert!(!failure.to_string().contains("traffic class"), "{failure:#}");
}

/// MORI 298
#[test]
fn where_only_small_packets_pass_it_is_the_paths_mtu() {
    const NARROW: &str = "a:mtu=4096:path_mtu=1024";
    let job = Job::of(3);
    let [of_two, _] = two_nodes([&with(NARROW), &with(NARROW)], &[], 1);
    let of_rail = job.report(&job.ranks(&[NARROW; 3]), &[], 1);
    let of_end = job.report(&job.ranks(&["a:mtu=4096", NARROW, "a:mtu=4096"]), &[], 1);
    for holder in [&of_two, &of_rail, &of_end["nodes"][1]] {
        let failure = finding(holder, "no_traffic");
        assert_says(
            &failure["reason"],
            "Packets of 1024 bytes get through, so the path's MTU is less",
        );
        assert_says(&failure["cure"], "Raise the MTU on every switch");
    }
}

#[test]
fn it_reports_the_one_change_that_works() {
    let dropping = || with("a:dropped_class=96");
    let two_addresses = with("a:second_address=1");
    let [report, _] = two_nodes([&dropping(), &dropping()], &["--traffic-class", "96"], 1);
    assert_says(&report["findings"][0], "It works with the traffic class 0");
    let report = json(&two_addresses, &["check", "--gid-index", "2"], 1);
    assert_says(&report["findings"][0], "It works with the GID 192.0.2.1");
}

#[test]
fn a_change_is_not_credited_with_a_link_that_has_come_back() {
    let launch = with("mock0:pkey_index=1");
    let command = with_worker_for(&launch, "Experiment", "export MOCK_NICS=mock0");
    let report: Value =
        serde_json::from_str(&launch.run(command, &["check", "--json"]).stdout).unwrap();
    assert_says(finding(&report, "no_traffic"), "the fault comes and goes");
}

#[test]
fn settings_that_work_on_another_rail_are_not_the_cause() {
    let cure_of =
        |report: &Value| finding(report, "no_traffic")["cure"].as_str().unwrap().to_owned();
    let between =
        |nics| two_nodes([&with(nics), &with(nics)], &[], 1).map(|report| cure_of(&report));
    assert!(between("a:drops=1")[0].contains("--traffic-class"));
    for cure in [
        between("a,b:drops=1")[0].clone(),
        cure_of(&json(&with("a,b:pkey_index=1"), &["check"], 1)),
    ] {
        assert!(cure.starts_with("The same settings work on another rail"), "{cure}");
    }
}

#[test]
fn ionic_nics_that_all_fail_to_loop_are_unverified_and_still_tested_between_nodes() {
    let launch = || with("ionic_0:no_loop=1,ionic_1:no_loop=1");
    assert_eq!(json(&launch(), &["check"], 1)["verdict"], "unverified");
    let [report, _] = two_nodes([&launch(), &launch()], &[], 1);
    assert_eq!(
        [&report["verdict"], &report["pairs"][1]["trials"][0]["result"]],
        ["unverified", "DATA_OK"]
    );
    for nics in ["ionic_0:no_loop=1,ionic_1", "mlx5_0:no_loop=1"] {
        assert_eq!(codes(&json(&with(nics), &["check"], 1), "failure"), ["no_traffic"]);
    }
}
