//! A device that fails is named so that someone can find it.

use crate::cluster::Job;
use crate::{assert_says, codes, json, node, shim};
use serde_json::json;
use shim_tests::*;

const CARD: &str = "/sys/devices/pci0000:00/0000:00:01.0/0000:00:02.0";

fn with_firmware(version: &str) -> Launch {
    let in_nic = |file| format!("{CARD}/infiniband/mock0/{file}");
    node(Vendor::Cuda).host([
        (&*in_nic("fw_ver"), version),
        (&*in_nic("node_guid"), "946d:ae03:00c8:1f2e\n"),
        (&*in_nic("board_id"), "MT_0000000838\n"),
        (&*in_nic("device"), "-> ../.."),
        (&*format!("{CARD}/net/eth2/address"), "94:6d:ae:c8:1f:2e\n"),
        ("/sys/bus/pci/slots/7/address", "0000:00:02\n"),
        ("/sys/bus/pci/slots/2/address", "0000:00:01\n"),
        (
            "/proc/driver/nvidia/gpus/0000:00:10.0/information",
            "Model: \t\t NVIDIA H200\nGPU UUID: \t GPU-5d1c\nVideo BIOS: \t ??.??.??.??.??\n",
        ),
    ])
}

#[test]
fn a_failure_has_all_that_the_host_shows_of_its_devices() {
    let launch = with_firmware("28.39.1002\n").env("MOCK_NICS", "mock0:acs_status=4");
    let report = json(&launch, &["check"], 1);
    let host = &report["host"];
    let expected = json!([
        {"host": host, "name": "cuda:0", "pci_address": "0000:00:10.0", "slot": "2", "guid": null, "mac": null,
         "uuid": "GPU-5d1c", "firmware": null, "board": "NVIDIA H200"},
        {"host": host, "name": "mock0", "pci_address": "0000:00:02.0", "slot": "7", "guid": "946d:ae03:00c8:1f2e",
         "mac": "94:6d:ae:c8:1f:2e", "uuid": null, "firmware": "28.39.1002", "board": "MT_0000000838"},
    ]);
    assert_eq!(report["findings"][0]["devices"], expected);
    let down = launch.env("MOCK_NICS", "mock0:down=1");
    for command in ["check", "doctor"] {
        let text = shim(&down, &[command]).stdout;
        assert!(
            ["0000:00:02.0", "946d:ae03:00c8:1f2e", "MT_0000000838"]
                .iter()
                .all(|fact| text.contains(fact)),
            "{text}"
        );
    }
}

#[test]
fn a_cluster_compares_its_nics_firmware() {
    let job = Job::of(3);
    let versions = ["28.39.1002", "28.37.1014", "28.39.1002"].into_iter().enumerate();
    let ranks =
        Vec::from_iter(versions.map(|(rank, version)| job.rank(rank, with_firmware(version))));
    let odd_one = &job.report(&ranks, &[], 0)["nodes"][1];
    assert_eq!(codes(odd_one, "warning"), ["version_differs"]);
    assert_says(
        &odd_one["findings"][0],
        "its firmware is 28.37.1014, and other nodes have 28.39.1002",
    );
}
