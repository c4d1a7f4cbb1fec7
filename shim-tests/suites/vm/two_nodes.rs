//! `dmabuf-shim check` between the guest's two NICs, as two nodes would run it.

use shim_tests::*;
use std::path::PathBuf;
use std::thread;

/// Each side's verdict line, for the listener on rxe0 and this command on rxe1.
fn verdicts(
    port: u16,
    command: impl FnOnce(&Launch) -> PathBuf + Send,
) -> [(Option<i32>, String); 2] {
    let address = format!("192.0.2.1:{port}");
    let node = || Launch::on_gpus().without_shim();
    let verdict = |finished: Finished| {
        let last = finished.stdout.lines().last().unwrap_or(&finished.stderr).to_owned();
        (finished.status.code(), last)
    };
    thread::scope(|scope| {
        let listener = scope.spawn(|| {
            node().run(
                product("dmabuf-shim"),
                &["check", "--nic", "rxe0", "--gpu", "cuda:0,cuda:1", "--listen", &address],
            )
        });
        let launch = node();
        let connector = launch.run(
            command(&launch),
            &["check", "--nic", "rxe1", "--gpu", "rocm:0", "--connect", &address],
        );
        [listener.join().unwrap(), connector].map(verdict)
    })
}

#[test]
fn two_nodes_write_and_read_each_others_gpu_memory() {
    for (status, line) in verdicts(7471, |_| product("dmabuf-shim")) {
        assert_eq!((status, line.as_str()), (Some(0), "Verdict: pass, on 2 of 2 pairs."));
    }
}

#[test]
fn both_fail_when_one_has_a_shim_that_drops_the_offset() {
    for (status, line) in verdicts(7472, Launch::command_beside_planted_shim) {
        assert!(status == Some(1) && line.starts_with("Verdict: fail"), "{line}");
    }
}

/// With one port to choose from, the kernel gives the socket the very port that it connects to.
/// TIME_WAIT is turned off, so that this happens at every attempt.
#[test]
fn a_socket_that_connects_to_itself_is_no_peer() {
    let script = "ip link set lo up && echo 40000 40000 >/proc/sys/net/ipv4/ip_local_port_range && \
                  echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets && \
                  exec \"$0\" check --connect 127.0.0.1:40000 --wait 1";
    let command = product("dmabuf-shim");
    let finished = Launch::on_gpus()
        .without_shim()
        .run("unshare", &["--net", "sh", "-c", script, command.to_str().unwrap()]);
    assert!(
        finished.status.code() == Some(1) && finished.stderr.contains("connected to itself"),
        "{finished:?}"
    );
}

/// A private `/etc/hosts` learns the listener's name only after the connecting node has asked for it.
#[test]
fn the_peers_name_may_start_to_resolve_during_the_wait() {
    let script = "echo 'hosts: files' >nsswitch && mount --bind nsswitch /etc/nsswitch.conf && \
                  : >hosts && mount --bind hosts /etc/hosts && \
                  { \"$0\" check --gpu cuda:0 --nic rxe1 --connect late:7473 & } && sleep 10 && \
                  echo 192.0.2.1 late >>hosts && \"$0\" check --gpu cuda:0 --nic rxe0 --listen 192.0.2.1:7473 && wait $!";
    let command = product("dmabuf-shim");
    Launch::on_gpus()
        .without_shim()
        .run("unshare", &["--mount", "sh", "-c", script, command.to_str().unwrap()])
        .ok();
}
