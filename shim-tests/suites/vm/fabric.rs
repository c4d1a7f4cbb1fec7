//! `check` between the guest's two NICs, behind the kernel's own rate limits and packet filters.

use serde_json::Value;
use shim_tests::*;
use std::thread;

/// A queueing discipline on a network interface, which is removed when this is dropped.
pub struct Qdisc(String);

impl Qdisc {
    fn add(place: String, options: &str) -> Self {
        assert!(in_guest(), "this changes the network");
        tc(&format!("qdisc add {place} {options}"));
        Self(place)
    }

    /// The queue is long, because one packet that the sender drops ends a soft-RoCE queue pair.
    pub fn limit(interface: &str, rate: &str) -> Self {
        Self::add(format!("dev {interface} root"), &format!("tbf rate {rate} burst 16kb limit 1mb"))
    }

    /// Drops the arriving RoCE packets that also meet this u32 condition.
    pub fn drop_roce(interface: &str, condition: &str) -> Self {
        let qdisc = Self::add(format!("dev {interface} ingress"), "");
        let roce = "match ip protocol 17 0xff match ip dport 4791 0xffff";
        tc(&format!(
            "filter add dev {interface} ingress protocol ip u32 {roce} {condition} action drop"
        ));
        qdisc
    }

    fn drop_arp(interface: &str) -> Self {
        let qdisc = Self::add(format!("dev {interface} ingress"), "");
        tc(&format!(
            "filter add dev {interface} ingress protocol arp u32 match u32 0 0 action drop"
        ));
        qdisc
    }
}

impl Drop for Qdisc {
    fn drop(&mut self) {
        tc(&format!("qdisc del {}", self.0));
    }
}

/// A change to the network, which is undone when this is dropped.
struct Change(&'static str);

impl Change {
    fn new(command: &str, undoing: &'static str) -> Self {
        assert!(in_guest(), "this changes the network");
        shell(command);
        Self(undoing)
    }
}

impl Drop for Change {
    fn drop(&mut self) {
        shell(self.0);
    }
}

fn shell(command: &str) {
    Launch::bare().env("PATH", "/usr/sbin:/usr/bin").run("/bin/sh", &["-ec", command]).ok();
}

fn tc(arguments: &str) {
    Launch::bare().run("/usr/sbin/tc", &Vec::from_iter(arguments.split_whitespace())).ok();
}

/// The reports of a node on rxe0 and of one on rxe1, on which NCCL has this traffic class.
fn two_nodes(port: u16, class: &str, options: &[&str]) -> [Value; 2] {
    let address = format!("192.0.2.1:{port}");
    let run = |nic, role| {
        let arguments = ["check", "--json", "--gpu", "cuda:0", "--nic", nic, role, &address];
        let launch = Launch::on_gpus().without_shim().env("NCCL_IB_TC", class);
        let finished = launch.run(product("dmabuf-shim"), &[&arguments, options].concat());
        serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"))
    };
    thread::scope(|scope| {
        let listener = scope.spawn(|| run("rxe0", "--listen"));
        let connector = run("rxe1", "--connect");
        [listener.join().unwrap(), connector]
    })
}

#[test]
fn a_fabric_that_drops_class_0_passes_only_with_its_traffic_class() {
    let _filters = ["net0", "net1"].map(|name| Qdisc::drop_roce(name, "match ip tos 0 0xfc"));
    for report in two_nodes(7480, "104", &[]) {
        let reason = report["pairs"][0]["reason"].as_str().unwrap();
        for phrase in ["GID 192.0.2.1", "GID 192.0.2.2", "It works with the traffic class 104"] {
            assert!(report["verdict"] == "fail" && reason.contains(phrase), "{report:#}");
        }
    }
    for report in two_nodes(7481, "104", &["--traffic-class", "104"]) {
        assert_eq!(report["verdict"], "pass", "{report:#}");
    }
}

#[test]
fn a_rate_limit_shows_in_the_direction_that_it_limits() {
    let _limit = Qdisc::limit("net1", "4mbit");
    let [receiver, sender] = two_nodes(7482, "", &["--min-bandwidth", "0.005"]);
    for (report, limited, free) in
        [(receiver, "write_gbps", "read_gbps"), (sender, "read_gbps", "write_gbps")]
    {
        let rate = |key: &str| report["pairs"][0]["bandwidth"][key].as_f64().unwrap();
        assert!(rate(limited) < 0.0042 && rate(free) > 2.0 * rate(limited), "{report:#}");
        let reason = report["pairs"][0]["reason"].as_str().unwrap();
        assert!(reason.contains("--min-bandwidth is 0.005"), "{reason}");
    }
}

#[track_caller]
fn assert_both_fail_with(reports: [Value; 2], code: &str, phrase: &str) {
    for report in reports {
        let failure = &report["findings"][0];
        assert!(
            failure["code"] == code && failure["reason"].as_str().unwrap().contains(phrase),
            "{report:#}"
        );
    }
}

#[test]
fn a_fabric_that_drops_the_clients_class_fails_and_names_its_variable() {
    let _filters = ["net0", "net1"].map(|name| Qdisc::drop_roce(name, "match ip tos 104 0xfc"));
    assert_both_fail_with(two_nodes(7483, "104", &[]), "client_fails", "NCCL_IB_TC=104");
}

/// The filter drops each packet whose length has bit 12 set, as a switch with a small MTU would.
#[test]
fn a_path_that_passes_only_small_packets_is_found_by_experiment() {
    let _jumbo = Change::new(
        "ip link set net0 mtu 4200; ip link set net1 mtu 4200",
        "ip link set net0 mtu 1500; ip link set net1 mtu 1500",
    );
    let _filters =
        ["net0", "net1"].map(|name| Qdisc::drop_roce(name, "match u16 0x1000 0x1000 at 2"));
    assert_both_fail_with(
        two_nodes(7484, "", &[]),
        "no_traffic",
        "Packets of 1024 bytes get through",
    );
}

/// With no answer to ARP, as in a wrong VLAN, the step to RTR ends with errno 110.
#[test]
fn a_peer_that_cannot_be_resolved_is_a_route_that_failed() {
    let _filters = ["net0", "net1"].map(Qdisc::drop_arp);
    let _forgotten = Change::new("ip neigh flush all", "ip neigh flush all");
    assert_both_fail_with(two_nodes(7485, "", &[]), "no_traffic", "no route or no MAC address");
}
