//! Error counters, during a check and since a baseline.

use crate::children::with_worker_for;
use crate::layouts::Layout;
use crate::rails::subjects;
use crate::{assert_says, codes, free_port, json, shim};
use serde_json::Value;
use shim_tests::*;

const FLAPS: &str = "/sys/class/infiniband/mlx5_1/ports/1/counters/link_downed";
const CARRIER: &str = "/sys/class/infiniband/mlx5_1/device/net/eth1/carrier_down_count";
const SYMBOLS: &str = "/sys/class/infiniband/mlx5_1/ports/1/counters/symbol_error";
const TIMEOUTS: &str = "/sys/class/infiniband/mlx5_1/ports/1/hw_counters/local_ack_timeout_err";
const RECEIVER: &str = "/sys/class/infiniband/mlx5_1/ports/1/hw_counters/rnr_nak_retry_err";
const REPLAYS: &str = "/sys/class/infiniband/mlx5_1/device/../aer_dev_correctable";
const FATAL: &str = "/sys/class/infiniband/mlx5_1/device/aer_dev_fatal";
const BOOT: &str = "/proc/sys/kernel/random/boot_id";

/// Two rails, of which the second has these quirks and counters that are all 3.
fn node(quirks: &str) -> Launch {
    let mut layout = Layout::with_rails(2);
    layout.nics[1] += quirks;
    let counters = [FLAPS, CARRIER, SYMBOLS, TIMEOUTS, RECEIVER].map(|file| (file, "3"));
    let others =
        [(REPLAYS, "RxErr 3\nTOTAL_ERR_COR 3"), (FATAL, "TOTAL_ERR_FATAL 0"), (BOOT, "first")];
    layout.launch().host(counters).host(others)
}

/// Runs `check`, whose worker for this job changes the counter.
fn with_change(launch: &Launch, job: &str, file: &str, text: &str, options: &[&str]) -> Value {
    let script = format!("echo {text} >host{file}");
    let finished = launch
        .run(with_worker_for(launch, job, &script), &[&["check", "--json"], options].concat());
    serde_json::from_str(&finished.stdout).unwrap()
}

const RISES: [(&str, &str, &str, &str); 6] = [
    (FLAPS, "4", "failure", "link_flapped"),
    (CARRIER, "4", "failure", "link_flapped"),
    (FATAL, "TOTAL_ERR_FATAL 1", "failure", "fatal_errors"),
    (SYMBOLS, "900", "warning", "link_errors"),
    (REPLAYS, "TOTAL_ERR_COR 9", "warning", "pcie_errors"),
    (TIMEOUTS, "9", "skipped", "packets_lost"),
];

/// NCCL 905
#[test]
fn a_rise_during_the_check_is_laid_at_its_rail() {
    for (file, text, status, code) in RISES {
        let report = with_change(&node(""), "Cache", file, text, &[]);
        let found = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|each| each["code"] == code)
            .unwrap();
        assert_eq!([&found["status"], &found["nic"]], [status, "mlx5_1"]);
        assert_eq!(report["verdict"], if status == "failure" { "fail" } else { "pass" });
    }
    for (file, text) in [(RECEIVER, "9"), (FLAPS, "0"), (TIMEOUTS, "18446744073709551615")] {
        let report = with_change(&node(""), "Cache", file, text, &[]);
        assert!(
            report["verdict"] == "pass" && !report.to_string().contains("rose by"),
            "{report:#}"
        );
    }
}

#[test]
fn lost_packets_are_a_warning_beside_the_fault_that_they_explain() {
    let report = with_change(&node(":acs_status=12"), "Cache", TIMEOUTS, "10", &[]);
    assert_eq!(codes(&report, "warning"), ["packets_lost"]);
    assert_says(&report["findings"], "local_ack_timeout_err of port 1 rose by 7");
}

#[test]
fn a_link_that_flaps_only_between_the_nodes_fails() {
    let address = format!("127.0.0.1:{}", free_port());
    let report = std::thread::scope(|scope| {
        scope.spawn(|| json(&node(""), &["check", "--listen", &address], 1));
        with_change(&node(""), "Exchange", FLAPS, "4", &["--connect", &address])
    });
    assert_eq!(codes(&report, "failure"), ["link_flapped"]);
}

#[test]
fn a_total_alone_is_at_most_a_warning() {
    let report = json(&node("").host([(FLAPS, "180"), (SYMBOLS, "60000")]), &["check"], 0);
    assert_eq!(
        (codes(&report, "warning"), subjects(&report, "warning")),
        (vec!["error_totals"], vec!["mlx5_1".into()])
    );
    let report = json(&node(""), &["check"], 0);
    assert!(
        codes(&report, "warning").is_empty()
            && codes(&report, "skipped").contains(&"counters_unread")
    );
}

#[test]
fn doctor_judges_the_rise_since_the_baseline_within_one_boot() {
    let doctor = |launch: &Launch, status| {
        json(launch, &["doctor", "--passive", "--baseline", "baseline"], status)
    };
    for (file, text, status, code) in RISES {
        let launch = node("");
        shim(&launch, &["check", "--save", "baseline"]).ok();
        doctor(&launch, 0);
        let launch = launch.host([(file, text)]);
        assert_says(&doctor(&launch, (status == "failure").into()), code);
        assert_says(&doctor(&launch.host([(BOOT, "second")]), 0), "of another boot");
    }
}
