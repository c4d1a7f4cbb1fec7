//! `check --listen` and `--connect`, which are a cluster of two. `cluster` tests nodes that are lost.

use crate::children::with_worker_for;
use crate::{WithNics, assert_says, codes, free_port, json, node, two_nodes};
use serde_json::{Value, json};
use shim_tests::*;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

/// The listener's report, after `peer` has had its way with the address.
fn listen<T>(launch: Launch, address: &str, peer: impl FnOnce(&str) -> T) -> Value {
    let mut command = launch.command(product("dmabuf-shim"));
    command.args(["check", "--listen", address, "--json"]);
    let mut listener = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(listener.stderr.take().unwrap()).lines();
    let announcement = log.next().unwrap().unwrap();
    let _kept_open = peer(announcement.split(' ').nth(2).unwrap());
    serde_json::from_slice(&listener.wait_with_output().unwrap().stdout).unwrap()
}

fn connect(address: &str, status: i32) -> Value {
    json(&node(Vendor::Cuda), &["check", "--connect", address], status)
}

#[test]
fn the_listener_goes_on_waiting_after_any_stray() {
    let newer = format!("{}\n", json!({"cluster": {"version": "9.0.0", "nonce": vec![0; 16]}}));
    let report = listen(node(Vendor::Cuda), " localhost:0", |address| {
        drop(TcpStream::connect(address).unwrap());
        let strays = ["", "GET / HTTP/1.1\r\n\r\n", &"x".repeat(40_000), &newer].map(|bytes| {
            let mut stream = TcpStream::connect(address).unwrap();
            stream.write_all(bytes.as_bytes()).map(|()| stream).unwrap()
        });
        let echo = TcpStream::connect(address).unwrap();
        std::thread::spawn(move || std::io::copy(&mut &echo, &mut &echo));
        connect(address, 0);
        strays
    });
    assert_eq!(report["verdict"], "pass");
}

#[test]
fn it_listens_only_at_the_given_address() {
    listen(node(Vendor::Cuda), "127.0.0.1:0", |address| {
        assert!(TcpStream::connect(address.replace("127.0.0.1", "127.0.0.2")).is_err());
        connect(address, 0);
    });
}

#[test]
fn a_listener_that_is_no_check_gets_a_clear_error() {
    let newer = format!("{}\n", json!({"cluster": {"version": "9.0.0", "nonce": vec![0; 16]}}));
    for (bytes, phrase) in [
        ("", "the peer closed the connection"),
        ("HTTP/1.1 400 Bad Request\r\n", "not from `dmabuf-shim check`"),
        (&newer, "it runs version"),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (mut stream, _) = listener.accept().unwrap();
                BufReader::new(&stream).read_line(&mut String::new()).unwrap();
                stream.write_all(bytes.as_bytes()).unwrap();
            });
            assert_says(&connect(&address, 1), phrase);
        });
    }
}

#[test]
fn a_node_that_fails_alone_fails_both_and_both_say_why() {
    let faulty = node(Vendor::Cuda).env("MOCK_NICS", "mock0:largest_mapping=8388608");
    let reports = two_nodes([&node(Vendor::Cuda), &faulty], &[], 1);
    assert_eq!(
        reports.each_ref().map(|report| codes(report, "failure")),
        [["peer_failed"], ["registration_refused"]]
    );
    reports
        .iter()
        .for_each(|report| assert_says(&report["findings"][0], "one buffer on every NIC"));
    assert_eq!(reports[0]["pairs"][0]["verdict"], "unverified");
}

#[test]
fn a_worker_that_dies_or_gets_wrong_bytes_only_in_the_exchange_fails_both() {
    for (script, code) in
        [("kill -9 $$", "worker_crashed"), ("export MOCK_NICS=mock0:wraps_at=4096", "wrong_bytes")]
    {
        let faulty = node(Vendor::Cuda);
        let address = format!("127.0.0.1:{}", free_port());
        let command = with_worker_for(&faulty, "Exchange", script);
        std::thread::scope(|scope| {
            scope.spawn(|| assert_eq!(codes(&connect(&address, 1), "failure"), [code]));
            assert_eq!(
                faulty.run(command, &["check", "--listen", &address]).status.code(),
                Some(1)
            );
        });
    }
}

#[test]
fn every_rail_is_tried_with_its_counterpart_or_else_with_a_stand_in() {
    // The peer lacks the second card, so its kernel has given that card's name to the third.
    let peer = node(Vendor::Cuda).nics("a,gone,b").env("MOCK_NICS", "a,b");
    std::fs::remove_file(peer.path("host/sys/class/infiniband/gone")).unwrap();
    let ours = node(Vendor::Cuda).nics("a,b,c");
    let [report, theirs] = two_nodes([&ours, &peer], &[], 1);
    let route =
        |pair: &Value| format!("{} {} {}", pair["nic"], pair["peer"]["nic"], pair["verdict"]);
    let routes =
        report["pairs"].as_array().unwrap().iter().map(|pair| route(pair).replace('"', ""));
    assert_eq!(Vec::from_iter(routes), ["a a pass", "b a pass", "c b pass"]);
    assert_eq!(report["pairs"][0]["peer"]["host"], theirs["host"]);
    assert!(codes(&report, "warning").contains(&"stand_in"));
    assert_eq!(codes(&theirs, "failure"), ["rail_count_differs"]);
    two_nodes([&ours, &peer], &["--expect-rails", "2"], 0);
}

#[test]
fn a_peer_that_never_comes_is_not_waited_for_for_ever() {
    let launch = node(Vendor::Cuda);
    let report = json(&launch, &["check", "--listen", "127.0.0.1:0", "--wait", "1"], 1);
    assert_says(&report["findings"][0], "did not join within 1s");
    let closed = format!("127.0.0.1:{}", free_port());
    assert_says(
        &json(&launch, &["check", "--connect", &closed, "--wait", "1"], 1),
        "cannot connect",
    );
}
