//! `check --cluster` on soft-RoCE, where each rank has NICs of its own on one switch.

use crate::fabric::Qdisc;
use serde_json::Value;
use shim_tests::*;
use std::thread;

/// Adds the NICs `n0a`, `n0b`, ... `n3b`, on a bridge, for as long as it lives. Each is limited to
/// 8 Mbit/s, and says so in sysfs, so that its bandwidth does not depend on the emulated CPU.
struct Switch;

impl Switch {
    fn new() -> Self {
        assert!(in_guest(), "this changes the network");
        sh("ip link add switch up type bridge; address=0; echo '0.008 Gb/sec' >/rig/rate
            for nic in n{0..3}{a,b}; do
                ip link add $nic type veth peer name to-$nic
                ip link set to-$nic master switch up
                echo 1 | tee /proc/sys/net/ipv4/conf/$nic/{accept_local,arp_ignore}
                ip address add 198.51.100.$((++address))/24 dev $nic
                ip link set $nic up
                tc qdisc add dev to-$nic root tbf rate 8mbit burst 16kb limit 1mb
                rdma link add $nic type rxe netdev $nic
                ln -s /sys/devices/virtual/infiniband/$nic /sys/class/infiniband/
                mount --bind /rig/rate /sys/class/infiniband/$nic/ports/1/rate
            done");
        Self
    }
}

impl Drop for Switch {
    fn drop(&mut self) {
        sh("for nic in n{0..3}{a,b}; do
                umount /sys/class/infiniband/$nic/ports/1/rate
                rm /sys/class/infiniband/$nic; rdma link delete $nic; ip link delete $nic
            done; ip link delete switch");
    }
}

fn sh(script: &str) {
    Launch::bare().env("PATH", "/usr/sbin:/usr/bin").run("bash", &["-ec", script]).ok();
}

/// Five nodes are expected, and four come.
#[test]
fn a_dead_rail_a_slow_rail_and_a_missing_node_are_found_and_nothing_else() {
    let _switch = Switch::new();
    let _faults = [Qdisc::drop_roce("n1a", ""), Qdisc::limit("n2b", "3mbit")];
    let run = |rank: usize| {
        let options = format!(
            "check --cluster --json --min-bandwidth 60% --gpu cuda:0 --nic n{rank}a,n{rank}b --wait 40 \
             --rank {rank} --nodes 5 --node-name n{rank} --first-node 127.0.0.1 --job-id test"
        );
        let launch = Launch::on_gpus().without_shim().within(std::time::Duration::from_secs(500));
        launch.run(product("dmabuf-shim"), &Vec::from_iter(options.split(' ')))
    };
    let [first, ..] = thread::scope(|scope| {
        [0, 1, 2, 3].map(|rank| scope.spawn(move || run(rank))).map(|rank| rank.join().unwrap())
    });
    let report: Value = serde_json::from_str(&first.stdout).unwrap_or_else(|_| panic!("{first:?}"));
    let mut found = Vec::new();
    for holder in report["nodes"].as_array().unwrap().iter().chain([&report]) {
        let findings = holder["findings"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|each| each["status"] != "skipped");
        found.extend(
            findings.map(|each| format!("{} {} {}", holder["rank"], each["nic"], each["reason"])),
        );
    }
    let expected = [
        r#"1 "n1a" "this rail fails"#,
        r#"2 "n2b" "this rail is slow"#,
        r#"4 null "the node did not join"#,
    ];
    let is_expected = found.iter().zip(expected).all(|(found, start)| found.starts_with(start));
    assert!(first.status.code() == Some(1) && found.len() == 3 && is_expected, "{found:#?}");
}

#[test]
fn mpirun_needs_only_the_first_nodes_address() {
    assert!(in_guest(), "a launcher listens on every address");
    let command = product("dmabuf-shim");
    // Open MPI refuses the guest's host name, which is "(none)".
    let script = "hostname guest && exec mpirun.openmpi --allow-run-as-root --oversubscribe \"$@\"";
    let mut arguments = vec!["--uts", "sh", "-c", script, "-"];
    for nic in ["rxe0", "rxe1"] {
        arguments.extend(["-np", "1", command.to_str().unwrap(), "check", "--cluster"]);
        arguments.extend(["--first-node", "192.0.2.1", "--gpu", "cuda:0", "--nic", nic, ":"]);
    }
    arguments.pop();
    // Open MPI looks for ssh even when it starts no remote rank.
    let launch = Launch::on_gpus().without_shim().env("OMPI_MCA_plm_rsh_agent", "false");
    let text = launch.run("unshare", &arguments).ok().stdout;
    assert!(text.starts_with("Verdict: pass. 2 of 2 nodes and 1 of 1 routes pass."), "{text}");
    assert!(text.contains("several ranks run on one host"), "{text}");
}
