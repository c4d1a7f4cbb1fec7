//! Rails that are bonds, planes or virtual functions, NICs that only look like rails, and devices that have gone.

use crate::layouts::Layout;
use crate::rails::{check, subjects};
use crate::{assert_says, codes, json, node, two_nodes};
use serde_json::Value;
use shim_tests::*;

fn rails(report: &Value) -> Vec<&str> {
    report["pairs"].as_array().unwrap().iter().map(|pair| pair["nic"].as_str().unwrap()).collect()
}

#[test]
fn each_kind_of_machine_passes_on_its_own_rails_with_no_warning() {
    for (node, expected, rate) in [
        (Layout::bonds(), &["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"][..], 800),
        (Layout::planes(), &["mlx5_0", "mlx5_1"], 400),
        (Layout::with_management_ports(), &["mlx5_0", "mlx5_1"], 400),
        (Layout::small_vm(), &["mlx5_0", "mlx5_1"], 400),
        (Layout::storage_beside_a_gpu(), &["mlx5_0", "mlx5_2", "mlx5_3", "mlx5_4"], 400),
        (Layout::pod_with_virtual_functions([2, 2]), &["mlx5_3", "mlx5_4"], 400),
    ] {
        let report = check(&node, &["--expect-rate", &rate.to_string()], &[]);
        assert_eq!((&rails(&report)[..], subjects(&report, "warning")), (expected, vec![]));
        assert_eq!(report["pairs"][0]["rate_gbps"], f64::from(rate));
    }
}

/// DeepEP 705
#[test]
fn a_lost_member_fails_its_rail_alone() {
    let bond = "/sys/class/net/eth1b/bonding_slave/mii_status".to_owned();
    let planes = Layout::planes();
    let sub_devices = Layout::with_management_ports();
    let port = planes.nic(1) + "/ports/3/state";
    let plane = sub_devices.card_of(1) + "/infiniband/smi1/ports/2/state";
    for (node, file, state, member) in [
        (Layout::bonds(), bond, "down", "not eth1b"),
        (planes, port, "1: DOWN", "not port 3"),
        (sub_devices, plane, "1: DOWN", "not plane 2"),
    ] {
        let report = json(&node.launch().host([(&*file, state)]), &["check"], 1);
        assert_eq!(subjects(&report, "failure"), ["mlx5_1"]);
        assert_eq!(codes(&report, "failure"), ["member_down"]);
        assert_says(&report["findings"][0], member);
    }
}

#[test]
fn on_ethernet_the_interface_gives_the_rate() {
    let mut node = Layout::with_rails(1);
    node.set(node.nic(0) + "/ports/1/rate", "40 Gb/sec (4X QDR)");
    node.interface(0, "eth0", 800);
    check(&node, &["--expect-rate", "800G"], &[]);
}

#[test]
fn rails_that_hold_default_routes_are_rails_and_ipv6_marks_a_front_end() {
    let mut node = Layout::flat_vm();
    node.set(node.card_of(8) + "/device", "0x101e");
    node.set(node.nic(8) + "/ports/1/rate", "400 Gb/sec (4X NDR)");
    node.set("/proc/net/route".into(), "Iface\tDestination");
    let anywhere = format!("{0:032} 00 {0:032} 00 {0:032} 00000400 00000001 00000000 00000003", 0);
    node.set("/proc/net/ipv6_route".into(), format!("{anywhere} front\n{anywhere} lo"));
    assert_says(&check(&node, &["--gpu", "0"], &[])["findings"], "its card has the default route");

    let mut node = Layout::with_rails(4);
    let mut routes = "front\t00000000".to_owned();
    for rail in 0..4 {
        node.interface(rail, &format!("eth{rail}"), 400);
        routes += &format!("\neth{rail}\t00000000");
    }
    node.set("/proc/net/route".into(), routes);
    node.nics[2] += ":down=1";
    assert_eq!(rails(&check(&node, &[], &["mlx5_2"])), ["mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"]);
}

/// NCCL 925
#[test]
fn a_pods_own_function_is_the_rail_also_when_it_is_down() {
    let mut node = Layout::pod_with_virtual_functions([2, 2]);
    node.nics[4] += ":down=1";
    check(&node, &[], &["mlx5_4"]);

    let mut node = Layout::pod_with_virtual_functions([2, 2]);
    node.set(node.card_of(1) + "/current_link_width", 4);
    check(&node, &[], &["mlx5_4"]);
}

#[test]
fn two_pods_match_their_rails_by_the_physical_function() {
    let mut ours = Layout::pod_with_virtual_functions([2, 3]);
    ours.nics[4] += ":subnet=3";
    // The other pod has other functions, and the kernel has named them the other way round.
    let mut theirs = Layout::pod_with_virtual_functions([5, 4]);
    theirs.nics[3] += ":subnet=3";
    let swap = |text: String| {
        text.replace("mlx5_3", "@").replace("mlx5_4", "mlx5_3").replace('@', "mlx5_4")
    };
    theirs.files = theirs.files.into_iter().map(|(path, text)| (swap(path), swap(text))).collect();
    let [report, _] = two_nodes([&ours.launch(), &theirs.launch()], &[], 0);
    assert_eq!(
        [&report["pairs"][0]["nic"], &report["pairs"][0]["peer"]["nic"]],
        ["mlx5_3", "mlx5_4"]
    );
}

#[test]
fn a_device_that_has_left_the_bus_fails_with_no_flag() {
    type Change = fn(&mut Layout);
    let table: [(Layout, Change, &str, &str); 7] = [
        (Layout::with_rails(4), |node| node.unplug_nic(2), "gpu_without_rail", "cuda:2"),
        (Layout::aws_p5(), |node| node.unplug_nic(5), "gpu_without_rail", "cuda:1"),
        (Layout::with_rails(4), Layout::unplug_last_gpu, "rail_without_gpu", "beside mlx5_3"),
        (Layout::dgx_h100(), Layout::unplug_last_gpu, "rail_without_gpu", "beside mlx5_11"),
        (Layout::flat_vm(), |node| node.unplug_nic(2), "uneven_devices", "a NIC is missing"),
        (Layout::flat_vm(), Layout::unplug_last_gpu, "uneven_devices", "a GPU is missing"),
        (
            Layout::with_rails(4),
            |node| (0..4).for_each(|nic| node.unplug_nic(nic)),
            "no_rail",
            "4 of",
        ),
    ];
    for (mut node, change, code, phrase) in table {
        change(&mut node);
        let report = json(&node.launch(), &["check"], 1);
        assert_eq!(codes(&report, "failure"), [code]);
        assert_says(&report["findings"][0], phrase);
    }
}

#[test]
fn a_card_with_no_rdma_device_fails_unless_another_namespace_has_that() {
    let mut node = Layout::with_rails(4);
    let folder = node.nic(2);
    node.files.retain(|path, text| !path.starts_with(&folder) && !text.ends_with("/mlx5_2"));
    node.nics.remove(2);
    assert_says(&check(&node, &[], &["cuda:2"])["findings"][0], "has no RDMA device");

    let launch = node.launch();
    std::fs::create_dir(launch.path("host").join(folder[1..].trim_end_matches("/mlx5_2"))).unwrap();
    assert!(codes(&json(&launch, &["check"], 0), "skipped").contains(&"missing_unknown"));
}

#[test]
fn a_gpu_that_the_runtime_lacks_fails_unless_something_hides_it() {
    let mut layout = Layout::with_rails(2);
    layout.listed_gpus = 1;
    let [listed, unlisted] = [0, 1].map(|gpu| layout.gpu_folder(gpu));
    let with_nodes = |count: usize| {
        let nodes = Vec::from_iter((0..count).map(|gpu| format!("/dev/nvidia{gpu}")));
        layout.launch().host(nodes.iter().map(|node| (&**node, "")))
    };
    let bound = |gpu: &str, driver: &str| (format!("{gpu}/driver"), format!("-> ../{driver}"));
    let with = |launch: Launch, (path, text): (String, String)| launch.host([(&*path, &*text)]);
    let fallen_off = with_nodes(2);
    std::fs::write(fallen_off.path("host").join(&unlisted[1..]).join("config"), [0xff; 64])
        .unwrap();
    for (launch, status, phrase) in [
        (with_nodes(2), "failure", "nothing hides it"),
        (with_nodes(2).env("CUDA_VISIBLE_DEVICES", "0, 1"), "failure", "nothing hides it"),
        (with_nodes(2).env("NVIDIA_VISIBLE_DEVICES", "all"), "failure", "nothing hides it"),
        (with(with_nodes(1), bound(&listed, "nvidia")), "failure", "no driver is bound"),
        (fallen_off, "failure", "fallen off"),
        (with_nodes(2).env("CUDA_VISIBLE_DEVICES", "0"), "skipped", "CUDA_VISIBLE_DEVICES leaves"),
        (with_nodes(1), "skipped", "was not given it"),
        (with(with_nodes(2), bound(&unlisted, "vfio-pci")), "skipped", "passed through"),
        (
            with(with_nodes(2), (format!("{unlisted}/device"), "0x1cb1".into())),
            "skipped",
            "not tested",
        ),
    ] {
        let report = json(&launch, &["check"], (status == "failure").into());
        assert!(subjects(&report, status).contains(&"0000:00:11.0".into()), "{report:#}");
        assert_says(&report["findings"], phrase);
    }
}

#[test]
fn where_nothing_can_tell_it_points_to_a_baseline() {
    let findings = &check(&Layout::small_vm(), &[], &[])["findings"];
    let note = findings.as_array().unwrap().iter().find(|each| each["code"] == "missing_unknown");
    assert_says(note.unwrap(), "--baseline");
    let report = check(&Layout::with_rails(2), &[], &[]);
    assert!(!codes(&report, "skipped").contains(&"missing_unknown"));
}

/// As on an HGX B300, whose NICs link at twice the speed of the switches above them.
#[test]
fn the_ceiling_counts_the_way_to_host_memory() {
    let mut node = Layout::with_rails(1);
    node.nics[0] += ":mbps=100";
    let switch = node.card_of(0).rsplitn(3, '/').last().unwrap().to_owned();
    for kind in ["current", "max"] {
        node.set(format!("{switch}/{kind}_link_speed"), "16.0 GT/s PCIe");
    }
    let report = check(&node, &["--bandwidth"], &[]);
    assert_eq!(report["pairs"][0]["bandwidth"]["ceiling_gbps"].as_f64().unwrap().round(), 227.0);
}

#[test]
fn writes_that_wait_for_a_flush_pass_and_late_bytes_are_told_from_wrong_ones() {
    let with = |quirk| node(Vendor::Cuda).env("MOCK_NICS", format!("mock0:{quirk}"));
    let holds_writes = || with("holds_writes=1:mbps=100");
    json(&holds_writes(), &["check", "--bandwidth"], 0);
    two_nodes([&holds_writes(), &holds_writes()], &["--bandwidth"], 0);
    assert_eq!(codes(&json(&with("late_ms=20"), &["check"], 1), "failure"), ["late_bytes"]);
    assert_eq!(codes(&json(&with("late_ms=60000"), &["check"], 1), "failure"), ["wrong_bytes"]);
}
