//! `check --listen` and `--connect` with a peer that misbehaves. The guest tests two that work.

use crate::{WithNics, assert_says, json, node};
use serde_json::{Value, json};
use shim_tests::*;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::time::{Duration, Instant};

fn hello() -> String {
    format!("{}\n", json!({"hello": {"version": env!("CARGO_PKG_VERSION"), "pairs": 1}}))
}

/// All that a peer with one rail says before the first round.
fn greeting() -> String {
    let rails = json!([{"name": "theirs", "pci_address": null, "pairs": 1}]);
    format!("{}{}\n", hello(), json!({"node": {"host": "far", "nonce": 1, "rails": rails}}))
}

/// The listener's report, after `peer` has had its way with the address. It must fail, and soon.
fn listen<T>(launch: Launch, peer: impl FnOnce(&str) -> T) -> Value {
    let mut command = launch.command(product("dmabuf-shim"));
    command.args(["check", "--listen", " 127.0.0.1:0", "--timeout", "2", "--json"]);
    let mut listener = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(listener.stderr.take().unwrap()).lines();
    let announcement = log.next().unwrap().unwrap();
    let (start, _kept_open) = (Instant::now(), peer(announcement.split(' ').nth(2).unwrap()));
    let output = listener.wait_with_output().unwrap();
    assert!(
        output.status.code() == Some(1) && start.elapsed() < Duration::from_secs(20),
        "{output:?}"
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

fn send(address: &str, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(bytes.as_ref()).unwrap();
    stream
}

#[test]
fn each_way_to_misbehave_gets_a_clear_error() {
    let other_version = json!({"hello": {"version": "9.0.0", "pairs": 1, "new": true}});
    let cases = [
        (String::new(), "the peer stalled"),
        (hello(), "the peer stalled"),
        ("GET / HTTP/1.1\r\n\r\n".into(), "not from `dmabuf-shim check`"),
        ("x".repeat(40_000), "not from `dmabuf-shim check`"),
        (hello().replace("\"pairs\":1", "\"pairs\":4000000000"), "not from `dmabuf-shim check`"),
        (hello() + &hello(), "not from `dmabuf-shim check`"),
        (format!("{other_version}\n"), "the peer runs version"),
        (greeting(), "the peer stalled"),
        (greeting() + "{\"step\":\"ready\"}\n", "not from `dmabuf-shim check`"),
        (greeting() + "{\"end\":\"no GPU\"}\n", "with theirs of far, the peer failed: no GPU"),
    ];
    for (bytes, phrase) in cases {
        assert_says(&listen(node(Vendor::Cuda), |address| send(address, bytes)), phrase);
    }
    let dies = |address: &str| drop(send(address, hello()));
    assert_says(&listen(node(Vendor::Cuda), dies), "the peer closed the connection");
}

#[test]
fn a_peer_that_only_claims_to_have_written_is_not_believed() {
    let report = listen(node(Vendor::Cuda), |address| {
        let stream = send(address, greeting());
        // It offers the listener's own memory back, so that the mock NIC completes each transfer.
        let mut lines = BufReader::new(stream.try_clone().unwrap()).lines();
        let mut offer: Value = serde_json::from_str(&lines.nth(2).unwrap().unwrap()).unwrap();
        offer["step"]["offer"]["gpu"]["seed"] = json!(1);
        writeln!(
            &stream,
            "{offer}\n{0}\n{0}\n{0}\n{0}\n{1}",
            json!({"step": "ready"}),
            json!({"end": null})
        )
        .unwrap();
        stream
    });
    assert_eq!(report["pairs"][0]["trials"][0]["result"], "DATA_MISMATCH", "{report:#}");
}

#[test]
fn one_peer_is_served_and_only_at_the_given_address() {
    listen(node(Vendor::Cuda), |address| {
        assert!(TcpStream::connect(address.replace("127.0.0.1", "127.0.0.2")).is_err());
        let mut first = send(address, "");
        first.read_exact(&mut [0]).unwrap();
        assert!(TcpStream::connect(address).is_err());
    });
}

#[test]
fn both_nodes_print_the_reason_when_one_fails() {
    let report = listen(node(Vendor::Cuda), |address| {
        let launch = node(Vendor::Cuda).env("MOCK_NICS", "mock0:attach_errno=524");
        assert_says(
            &json(&launch, &["check", "--connect", address], 1),
            "refuses the PCIe topology",
        );
    });
    assert_says(&report, "the peer failed: the NVIDIA driver refuses the PCIe topology");
}

#[test]
fn a_connection_that_leads_back_to_the_same_process_fails() {
    let report = listen(node(Vendor::Cuda), |address| {
        let echo = send(address, "");
        std::thread::spawn(move || std::io::copy(&mut &echo, &mut &echo))
    });
    assert_says(&report, "leads back to this same process");
}

#[test]
fn every_rail_is_tried_with_its_counterpart_also_after_a_failure() {
    let report = listen(node(Vendor::Cuda).nics("a,b,c"), |address| {
        // The peer lacks the second card, so its kernel has given that card's name to the third.
        let peer = node(Vendor::Cuda)
            .nics("a,gone,b")
            .env("MOCK_NICS", "a:attach_errno=524,b:attach_errno=524");
        std::fs::remove_file(peer.path("host/sys/class/infiniband/gone")).unwrap();
        json(&peer, &["check", "--connect", address], 1);
    });
    let route =
        |pair: &Value| json!([pair["nic"], pair["peer"]["nic"], pair["trials"][0]["trial"]]);
    let routes: Vec<_> = report["pairs"].as_array().unwrap().iter().map(route).collect();
    assert_eq!(
        routes,
        [["a", "a"], ["c", "b"], ["b", "a"]].map(|[ours, theirs]| json!([
            ours,
            theirs,
            "two_nodes"
        ]))
    );
    assert_eq!(report["pairs"][0]["peer"]["host"], report["host"]);
    assert_says(&report["findings"], "working rails differ");
}

#[test]
fn a_peer_that_never_comes_is_not_waited_for_for_ever() {
    let launch = node(Vendor::Cuda);
    assert_says(
        &json(&launch, &["check", "--listen", "127.0.0.1:0", "--wait", "1"], 1),
        "no peer connected in 1s",
    );
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    assert_says(
        &json(&launch, &["check", "--connect", &closed, "--wait", "1"], 1),
        "cannot connect",
    );
}
