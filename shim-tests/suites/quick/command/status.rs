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
    let (launch, command) = (Launch::bare(), product("dmabuf-shim"));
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
    for mut process in processes {
        process.wait().unwrap();
    }
    json(&launch, &["status", &without], 2);
}
