//! The JSON, metrics and exit statuses of 0.2.0 and 0.3.0, which every later release must still give.
//!
//! Each file in `released/` was recorded from its release, and is never edited. A later release may
//! add fields, list entries and metrics, and may reword text that is meant for people.

use crate::cluster::Job;
use crate::layouts::Layout;
use crate::{NO_P2PDMA, WithNics, node, shim, two_nodes};
use serde_json::{Value, json};
use shim_tests::*;
use std::fs;

/// The values of these fields are prose, or describe the machine that runs the test.
const FREE_TEXT: [&str; 10] = [
    "caveats", "cure", "detail", "error", "library", "notes", "path", "reason", "title", "version",
];
const MEASURED: [&str; 5] = ["pid", "write_gbps", "read_gbps", "host_gbps", "host_read_gbps"];
const CHECKS_OF_THIS_MACHINE: [&str; 3] = ["memlock", "open files", "pidfd_getfd"];
const NOTES: &str = "status=\"skipped\"} ";

fn redact(value: &mut Value, key: &str) {
    match value {
        Value::String(text) if FREE_TEXT.contains(&key) => *text = "(text)".into(),
        Value::String(text) if key == "host" && *text == diagnosis::host_name() => {
            *text = "(this machine)".into()
        }
        Value::Number(_) if MEASURED.contains(&key) => *value = json!("(number)"),
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| redact(field, key)),
        Value::Array(items) => {
            items.retain(|item| !CHECKS_OF_THIS_MACHINE.iter().any(|name| item["name"] == *name));
            items.iter_mut().for_each(|item| redact(item, key));
        }
        _ => {}
    }
}

fn contains(today: &Value, released: &Value) -> bool {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => released
            .iter()
            .all(|(key, field)| today.get(key).is_some_and(|today| contains(today, field))),
        (Value::Array(today), Value::Array(released)) => {
            let mut rest = today.iter();
            released.iter().all(|item| rest.any(|today| contains(today, item)))
        }
        (Value::String(today), Value::String(released)) if released.contains(NOTES) => {
            counts_as_many_notes(today, released)
        }
        _ => today == released,
    }
}

/// A later release may add notes, and so raises the metric that counts them.
fn counts_as_many_notes(today: &str, released: &str) -> bool {
    let [today, released] =
        [today, released].map(|line| line.split_once(NOTES).unwrap_or_default());
    today.0 == released.0 && today.1.parse::<u32>().unwrap() >= released.1.parse().unwrap()
}

fn without_measured_value(line: &str) -> String {
    let is_measured =
        ["timestamp_seconds", "bandwidth_bytes"].iter().any(|name| line.contains(name));
    match line.rsplit_once(' ') {
        Some((series, _)) if is_measured && !line.starts_with('#') => format!("{series} (number)"),
        _ => line.into(),
    }
}

#[track_caller]
fn assert_as_released(name: &str, launch: &Launch, arguments: &[&str]) {
    assert_ended_as_released(name, &shim(launch, arguments), arguments);
}

#[track_caller]
fn assert_ended_as_released(name: &str, finished: &Finished, arguments: &[&str]) {
    let output = if arguments.contains(&"--json") {
        serde_json::from_str(&finished.stdout).unwrap()
    } else if arguments.contains(&"--prometheus") {
        let lines = finished.stdout.lines().filter(|line| !line.starts_with("# HELP"));
        lines.map(without_measured_value).collect()
    } else if arguments.contains(&"--bad-hosts") {
        json!(finished.stdout)
    } else {
        Value::Null
    };
    assert_holds(name, finished.status.code(), output);
}

#[track_caller]
fn assert_holds(name: &str, status: Option<i32>, mut output: Value) {
    redact(&mut output, "");
    let today = json!({"status": status, "output": output});
    let path = top().join(format!("shim-tests/suites/quick/command/released/{name}.json"));
    let released = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(contains(&today, &released), "{name} was {released:#}\nand is now {today:#}");
}

#[test]
fn check() {
    let with_nic = |quirks| node(Vendor::Cuda).env("MOCK_NICS", format!("mock0:{quirks}"));
    for (name, launch) in [
        ("pass", node(Vendor::Cuda)),
        ("needs-settings", node(Vendor::Rocm).host(NO_P2PDMA)),
        ("unverified", with_nic("transport=4:atomics_errno=95")),
        ("fail", with_nic("attach_errno=524")),
        ("no-gpu", node(Vendor::Cuda).env("MOCK_GPUS", "0")),
    ] {
        assert_as_released(&format!("check-{name}"), &launch, &["check", "--size", "8M", "--json"]);
        assert_as_released(&format!("check-{name}-metrics"), &launch, &["check", "--prometheus"]);
    }
    // The exit status has been corrected from 2, since a NIC that has vanished is the node's fault.
    let vanished = crate::json(&node(Vendor::Cuda), &["check", "--nic", "x"], 1);
    assert_holds("check-wrong-call", Some(2), vanished);
}

#[test]
fn check_of_a_node_with_rails() {
    for (name, quirks, options) in [
        ("pass", "", &["--expect-rails", "2"][..]),
        ("down", ":down=1", &[]),
        ("unreachable", ":acs_status=4", &[]),
        ("too-few", "", &["--expect-gpus", "3"]),
    ] {
        let mut layout = Layout::with_rails(2);
        layout.nics[1] += quirks;
        for (ending, form) in [("", "--json"), ("-metrics", "--prometheus")] {
            let arguments = [&["check", form], options].concat();
            assert_as_released(
                &format!("0.3.0/check-{name}{ending}"),
                &layout.launch(),
                &arguments,
            );
        }
        if name == "down" {
            assert_as_released("0.3.0/doctor-down", &layout.launch(), &["doctor", "--json"]);
            let arguments = ["loopback", "--gpu", "1", "--size", "4K", "--json"];
            assert_as_released("0.3.0/loopback-down", &layout.launch(), &arguments);
        }
    }
}

#[test]
fn check_of_bandwidth() {
    let launch = node(Vendor::Cuda).nics("a:mbps=100").rate(&["a"], 0.05);
    for (ending, form) in [("", "--json"), ("-metrics", "--prometheus")] {
        let arguments = ["check", form, "--min-bandwidth", "0.01"];
        assert_as_released(&format!("0.3.0/check-bandwidth{ending}"), &launch, &arguments);
    }
}

#[test]
fn check_of_two_nodes() {
    for (name, ours, theirs, options, status) in [
        ("pass", "a:mbps=100", "a:mbps=100", &["--bandwidth"][..], 0),
        ("fail", "a,b", "a,b:drops=1", &[], 1),
        ("isolated", "a:subnet=1,b:subnet=2", "a:subnet=1,b:subnet=2", &["--all-pairs"], 1),
    ] {
        let [ours, theirs] = [ours, theirs].map(|nics| node(Vendor::Cuda).nics(nics));
        let reports = two_nodes([&ours, &theirs], options, status);
        assert_holds(&format!("0.3.0/two-nodes-{name}"), Some(status), json!(reports));
    }
}

#[test]
fn check_of_a_cluster() {
    let bad = ["a", "a", "a:drops=1", "a"];
    for (name, nics, options, status) in [
        ("pass", &["a:mbps=100"; 2][..], &["--bandwidth", "--json"][..], 0),
        ("pass-metrics", &["a:mbps=100"; 2], &["--bandwidth", "--prometheus"], 0),
        ("fail", &bad, &["--json"], 1),
        ("fail-metrics", &bad, &["--prometheus"], 1),
        ("bad-hosts", &bad, &["--bad-hosts"], 1),
    ] {
        let job = Job::of(nics.len());
        let first = job.run(&job.ranks(nics), options, status);
        assert_ended_as_released(&format!("0.3.0/cluster-{name}"), &first, options);
    }
}

#[test]
fn loopback() {
    let sweep = ["loopback", "--sweep", "--cap", "8M", "--json"];
    assert_as_released("loopback-cured", &node(Vendor::Rocm), &sweep);
    let blocked = node(Vendor::Cuda).env("MOCK_NICS", "mock0:acs_status=4");
    assert_as_released("loopback-not-curable", &blocked, &["loopback", "--json"]);
}

#[test]
fn doctor() {
    let launch = node(Vendor::Rocm).host(NO_P2PDMA);
    assert_as_released("doctor-rocm", &launch, &["doctor", "--json"]);
    assert_as_released("doctor-cuda", &node(Vendor::Cuda).mocks("verbs-28"), &["doctor", "--json"]);
}

#[test]
fn report() {
    let launch = Launch::bare();
    fs::write(launch.path("input"), include_str!("trace-v1.jsonl")).unwrap();
    assert_as_released("report", &launch, &["report", "input", "--json"]);
    assert_as_released("report-metrics", &launch, &["report", "input", "--prometheus"]);
}

#[test]
fn the_commands_that_install_and_inspect_the_library() {
    let launch = Launch::bare();
    let command = product("dmabuf-shim");
    assert_as_released("path", &launch, &["path", "--json"]);
    // The shell stays alive as the parent, since it has a further command to run.
    let script = format!("{command:?} status $$ --json; exit $?");
    assert_as_released("status", &launch, &["run", "--", "sh", "-c", &script, "--json"]);
    assert_as_released("run-not-found", &launch, &["run", "no-such-command"]);
    assert_as_released("enable", &launch, &["enable", "--root", "."]);
    assert_as_released("disable", &launch, &["disable", "--root", "."]);
}

#[test]
fn a_field_that_is_lost_or_changed_is_noticed() {
    let released = json!({"pairs": [{"nic": "a", "verdict": "pass"}]});
    assert!(contains(
        &json!({"host": "h", "pairs": [{"nic": "a", "verdict": "pass", "new": 1}]}),
        &released
    ));
    assert!(!contains(&json!({"pairs": [{"nic": "a"}]}), &released));
    assert!(!contains(&json!({"pairs": [{"nic": "a", "verdict": "ok"}]}), &released));
}

/// The library of each release wrote its file, for two registrations that worked and one that did not.
#[test]
fn traces_of_each_release_are_read_whole() {
    for (release, host) in [("0.1.0", "(unknown)"), ("0.2.0", "node1")] {
        let trace =
            top().join(format!("shim-tests/suites/quick/command/released/trace-{release}.jsonl"));
        let report = crate::json(&Launch::bare(), &["report", trace.to_str().unwrap()], 1);
        assert_eq!(
            report["by_host"],
            json!({host: {"rewritten": 2, "plain": 0, "repaired": 0, "failed": 1}})
        );
        assert_eq!([&report["by_cause"]["topology"]["failed"], &report["skipped_lines"]], [1, 0]);
    }
}
