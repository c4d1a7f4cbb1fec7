//! The JSON, metrics and exit statuses of release 0.2.0, which every later release must still give.
//!
//! Each file in `released/` was recorded from that release, and is never edited. A later release may
//! add fields, list entries and metrics, and may reword text that is meant for people.

use crate::{NO_P2PDMA, node, shim};
use serde_json::{Value, json};
use shim_tests::*;
use std::fs;

/// The values of these fields are prose, or describe the machine that runs the test.
const FREE_TEXT: [&str; 10] = [
    "caveats", "cure", "detail", "error", "library", "notes", "path", "reason", "title", "version",
];
const CHECKS_OF_THIS_MACHINE: [&str; 3] = ["memlock", "open files", "pidfd_getfd"];

fn redact(value: &mut Value, key: &str) {
    match value {
        Value::String(text) if FREE_TEXT.contains(&key) => *text = "(text)".into(),
        Value::Number(_) if key == "pid" => *value = json!("(number)"),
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
        _ => today == released,
    }
}

#[track_caller]
fn assert_as_released(name: &str, launch: &Launch, arguments: &[&str]) {
    let finished = shim(launch, arguments);
    let mut output = if arguments.contains(&"--json") {
        serde_json::from_str(&finished.stdout).unwrap()
    } else if arguments.contains(&"--prometheus") {
        let lines = finished.stdout.lines().filter(|line| !line.starts_with("# HELP"));
        let without_time = |line: &str| match line.split_once("timestamp_seconds 1") {
            Some((start, _)) => format!("{start}timestamp_seconds (number)"),
            None => line.into(),
        };
        lines.map(without_time).collect()
    } else {
        Value::Null
    };
    redact(&mut output, "");
    let today = json!({"status": finished.status.code(), "output": output});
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
    assert_as_released("check-wrong-call", &node(Vendor::Cuda), &["check", "--nic", "x", "--json"]);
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
    let (launch, command) = (Launch::bare(), product("dmabuf-shim"));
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
