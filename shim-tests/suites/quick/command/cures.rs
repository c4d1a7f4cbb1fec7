//! Each cure follows the evidence, and the cure of another state is not given.

use crate::clients::finding;
use crate::layouts::Layout;
use crate::{BRIDGE_CONFIG, WithNics, assert_says, codes, json, node, with_acs};
use shim_tests::*;

const IN_A_VM: [(&str, &str); 1] = [("/proc/cpuinfo", "flags\t: fpu hypervisor")];

#[track_caller]
fn assert_cure(launch: &Launch, code: &str, phrase: &str) {
    assert_says(&finding(&json(launch, &["check"], 1), code)["cure"], phrase);
}

/// network-operator 1366, 1646 and 249
#[test]
fn a_port_that_is_not_active_gets_the_cure_of_its_states() {
    const SET: &str = "946d:ae03:00c8:1f2e";
    const ZERO: &str = "0000:0000:0000:0000";
    for (layer, state, physical, guid, flags, phrase) in [
        ("InfiniBand", "2: INIT", "5: LinkUp", SET, "0x1003", "Start a subnet manager"),
        ("InfiniBand", "2: INIT", "5: LinkUp", ZERO, "0x1003", "a node GUID and a port GUID"),
        (
            "InfiniBand",
            "1: DOWN",
            "5: LinkUp",
            SET,
            "0x1003",
            "virtualisation on in the subnet manager",
        ),
        ("InfiniBand", "1: DOWN", "2: Polling", SET, "0x1002", "Check the cable"),
        ("InfiniBand", "1: DOWN", "3: Disabled", SET, "0x1003", "Enable the port"),
        ("Ethernet", "1: DOWN", "3: Disabled", ZERO, "0x1003", "Check the cable"),
        ("Ethernet", "1: DOWN", "3: Disabled", SET, "0x1002", "Bring the interface up"),
        ("Ethernet", "1: DOWN", "", SET, "0x1003", "Look at the port's state"),
    ] {
        let mut node = Layout::with_rails(1);
        node.nics[0] += ":down=1";
        let files = [
            "ports/1/link_layer",
            "ports/1/state",
            "ports/1/phys_state",
            "node_guid",
            "../../net/if0/flags",
        ];
        for (file, text) in files.into_iter().zip([layer, state, physical, guid, flags]) {
            node.set(format!("{}/{file}", node.nic(0)), text);
        }
        assert_cure(&node.launch(), "nic_down", phrase);
        assert_says(&json(&node.launch(), &["doctor", "--passive"], 1), phrase);
    }
}

/// gpu-operator 1043
#[test]
fn a_runtime_that_does_not_start_gets_the_cure_of_its_status() {
    let failing =
        |status: u32| Layout::with_rails(1).launch().env("MOCK_FAIL", format!("cuInit={status}"));
    for (launch, phrase) in [
        (failing(802), "fabric manager"),
        (failing(802).env("CUDA_VISIBLE_DEVICES", "0"), "fabric manager"),
        (failing(803), "not of the loaded driver's version"),
        (failing(100).env("CUDA_VISIBLE_DEVICES", ""), "CUDA_VISIBLE_DEVICES is"),
        (failing(100).host([("/sys/module/nvidia/version", "580")]), "pass the GPUs in"),
        (failing(100).host([("/sys/bus/pci/drivers/pcieport/bind", "")]), "No driver is bound"),
        (failing(999), "Look in the kernel's log"),
        (node(Vendor::Cuda).env("MOCK_GPUS", "0"), "The PCI bus shows no such GPU"),
    ] {
        assert_cure(&launch, "gpu_runtime", phrase);
    }
}

#[test]
fn in_a_vm_nobody_is_told_to_change_a_bridge_or_a_cable() {
    let blocked =
        || node(Vendor::Cuda).nics("a:acs_status=4").host([(BRIDGE_CONFIG, &*with_acs("\x1d"))]);
    assert_cure(&blocked(), "gpu_unreachable", "setpci");
    let report = json(&blocked().host(IN_A_VM), &["check"], 1);
    assert_says(
        &finding(&report, "gpu_unreachable")["cure"],
        "A VM cannot turn the host's ACS off",
    );
    assert!(!report.to_string().contains("setpci"), "{report:#}");

    let slow = node(Vendor::Cuda).nics("a,b").rate(&["a"], 400.0).rate(&["b"], 200.0);
    assert_cure(&slow, "port_slow", "Check the cable");
    assert_cure(&slow.host(IN_A_VM), "port_slow", "the host's operator");
}

#[test]
fn acs_is_not_the_cause_where_another_rail_works_with_it() {
    let launch =
        node(Vendor::Cuda).nics("a,b:acs_status=4").host([(BRIDGE_CONFIG, &*with_acs("\x1d"))]);
    let report = json(&launch, &["check"], 1);
    assert_says(&finding(&report, "gpu_unreachable")["cure"], "ACS is on for pairs that work too");
    assert_eq!(codes(&report, "warning"), [""; 0]);
}

#[test]
fn a_kernel_that_has_p2pdma_is_not_blamed_for_lacking_it() {
    let launch = node(Vendor::Rocm).nics("a:crash_after=0");
    let report = json(&launch, &["check"], 1);
    assert!(
        !report.to_string().contains("P2PDMA") && !report.to_string().contains("doctor"),
        "{report:#}"
    );
}
