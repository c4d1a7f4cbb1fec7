//! `dmabuf-shim status`, for given processes. The guest tests the search for those with a NIC.

use crate::{json, shim};
use serde_json::json;
use shim_tests::*;
use std::io::{Read, Write};
use std::process::{Child, Stdio};

/// It has started once it echoes, and ends when it is dropped.
fn cat(launch: &Launch, prefix: &[&str]) -> Child {
    let mut command = launch.command("env");
    let mut cat = command
        .args(prefix)
        .arg("cat")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    cat.stdin.as_mut().unwrap().write_all(b"x").unwrap();
    cat.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    cat
}

#[test]
fn it_tells_loaded_from_absent_and_unknown() {
    let launch = Launch::bare();
    let command = product("dmabuf-shim");
    let mut processes =
        [cat(&launch, &[command.to_str().unwrap(), "run", "--mode", "always"]), cat(&launch, &[])];
    let [with, without] = [0, 1].map(|index| processes[index].id().to_string());

    let found = &json(&launch, &["status", &with], 0)["processes"][0];
    assert_eq!(
        (&found["shim"], &found["version"]),
        (&json!("loaded"), &json!(env!("CARGO_PKG_VERSION")))
    );
    assert_eq!(found["settings"], json!({"DMABUF_SHIM_MODE": "always"}));
    assert_eq!(json(&launch, &["status", &with, &without], 1)["processes"][1]["shim"], "absent");
    assert!(
        shim(&launch, &["status", &with])
            .ok()
            .stdout
            .contains("libdmabuf_shim.so; DMABUF_SHIM_MODE=always")
    );

    // Until it is waited for, it is there but has nothing to read.
    processes[1].kill().unwrap();
    while std::fs::read(format!("/proc/{without}/maps")).is_ok_and(|maps| !maps.is_empty()) {}
    assert_eq!(json(&launch, &["status", &without], 0)["processes"][0]["shim"], "unknown");
    let strict = shim(&launch, &["status", "--strict", &without]);
    assert!(strict.status.code() == Some(1) && strict.stdout.contains("Nothing was checked"));
    for mut process in processes {
        process.wait().unwrap();
    }
    assert!(json(&launch, &["status", &without], 2)["error"].is_string());
}

fn with_shim(launch: &Launch) -> (Child, String) {
    let process = cat(launch, &[product("dmabuf-shim").to_str().unwrap(), "run"]);
    let pid = process.id().to_string();
    (process, pid)
}

#[test]
fn a_process_whose_mode_is_off_is_a_finding_however_that_is_spelled() {
    for spelling in ["off", " OFF\r", "0", "No"] {
        let (_process, pid) = with_shim(&Launch::bare().mode(spelling));
        let report = json(&Launch::bare(), &["status", &pid], 1);
        let found = &report["processes"][0];
        assert_eq!(
            [&report["ok"], &found["shim"], &found["off"]],
            [&json!(false), &json!("loaded"), &json!(true)]
        );
        assert!(shim(&Launch::bare(), &["status", &pid]).stdout.contains("cat  off"));
    }
}

#[test]
fn a_process_that_has_exited_is_gone_and_fails_only_a_strict_call() {
    let launch = Launch::bare();
    let [(_process, live), (mut process, exited)] = [with_shim(&launch), with_shim(&launch)];
    process.wait().unwrap();
    let processes = &json(&launch, &["status", &exited, &live], 0)["processes"];
    assert_eq!([&processes[0]["shim"], &processes[1]["shim"]], ["gone", "loaded"]);
    json(&launch, &["status", "--strict", &exited, &live], 1);
    json(&launch, &["status", "--strict", &live], 0);
}
