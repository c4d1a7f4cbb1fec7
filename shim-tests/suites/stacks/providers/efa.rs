//! `check` and `loopback` over SRD, through the real efa provider, on each kind of EFA device.

use crate::rdma_core::RdmaCore::{self, CondaForge65, Debian12};
use endpoint::check::Target;
use serde_json::Value;
use shim_tests::*;
use std::path::PathBuf;

const READS_ONLY: &str = "efa_0:no_rdma_write=1";
/// Each device that can move bytes, and whether its provider reports RDMA write.
const DEVICES: [(RdmaCore, &str, bool); 4] = [
    (CondaForge65, "efa_0", true),
    (CondaForge65, READS_ONLY, false),
    (Debian12, "efa_0", false),
    (Debian12, READS_ONLY, false),
];

fn report(launch: &Launch, command: PathBuf, arguments: &[&str]) -> Value {
    let options = ["--nic", "efa_0", "--json"];
    let finished = launch.run(command, &[arguments, &options].concat());
    serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"))
}

fn check(rdma_core: RdmaCore, nic: &str, options: &[&str]) -> Value {
    let arguments = [&["check", "--gpu", "cuda:0"], options].concat();
    report(&rdma_core.launch(nic).without_shim(), product("dmabuf-shim"), &arguments)
}

#[test]
fn bytes_are_compared_on_every_device_that_has_rdma() {
    for (rdma_core, nic, can_write) in DEVICES {
        let report = check(rdma_core, nic, &["--size", "8M"]);
        assert_eq!(report["verdict"], "pass", "{report:#}");
        for trial in report["pairs"][0]["trials"].as_array().unwrap() {
            let expected = if trial["trial"] == "atomics" { "REG_FAILED" } else { "DATA_OK" };
            assert_eq!(trial["result"], expected, "{trial:#}");
        }
        assert_eq!(report["pairs"][0]["trials"][0]["transfers"], 4);
        let findings = report["findings"].to_string();
        assert_eq!(findings.contains("tested by reading"), !can_write, "{findings}");
    }
}

#[test]
fn bandwidth_is_measured_with_and_without_rdma_write() {
    for nic in ["efa_0", READS_ONLY] {
        let report = check(CondaForge65, nic, &["--bandwidth"]);
        assert_eq!(report["verdict"], "pass", "{report:#}");
        assert!(report["pairs"][0]["bandwidth"]["write_gbps"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn check_fails_beside_a_shim_that_drops_the_offset() {
    for (rdma_core, nic, _) in DEVICES {
        let launch = rdma_core.launch(nic).without_shim();
        let verdict =
            |command| report(&launch, command, &["check", "--gpu", "rocm:0"])["verdict"].take();
        let commands = [product("dmabuf-shim"), launch.command_beside_planted_shim()];
        assert_eq!(commands.map(verdict), ["pass", "fail"]);
    }
}

/// The kernel accepts offset 0 only for a region that starts a page.
#[test]
fn a_dropped_offset_registers_and_then_moves_the_wrong_bytes() {
    for (rdma_core, nic, _) in DEVICES {
        rdma_core.launch(nic).preload([planted_shim()]).scenario(|| {
            let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
            let buffer = buffer(&*gpu, 4 * MIB);
            let range = MIB..2 * MIB;
            let region = register_at(&nic, buffer.address() + MIB, MIB, nic.rights()).unwrap();
            let pair = QueuePair::looped(&nic).unwrap();
            let checked = Target::new(&buffer, range, &region).check(&pair, Operation::Read);
            assert!(format!("{checked:?}").contains("read from offset 0x0"), "{checked:?}");
        });
    }
}

#[test]
fn loopback_sees_the_bytes_of_offset_0_land_in_the_wrong_place() {
    for (rdma_core, nic, _) in DEVICES {
        let launch = rdma_core.launch(nic).without_shim();
        let report = report(&launch, product("dmabuf-shim"), &["loopback", "--gpu", "cuda:0"]);
        let offset_zero = &report["pairs"][0]["cases"][3];
        assert_eq!([&report["verdict"], &offset_zero["result"]], ["cured", "DATA_MISMATCH"]);
    }
}

#[test]
fn only_a_device_with_no_rdma_is_unverified() {
    for rdma_core in [Debian12, CondaForge65] {
        let report = check(rdma_core, "efa_0:no_rdma=1", &[]);
        assert_eq!(report["verdict"], "unverified", "{report:#}");
    }
}

#[test]
fn a_security_group_that_blocks_srd_is_not_taken_for_acs() {
    let report = check(CondaForge65, "efa_0:unreachable=1", &[]).to_string();
    assert!(report.contains("security group") && !report.contains("ACS"), "{report}");
}

#[test]
fn a_right_that_the_device_lacks_is_not_taken_for_a_lack_of_dmabuf_support() {
    CondaForge65.launch(READS_ONLY).traced().scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let buffer = buffer(&*gpu, MIB);
        let with_write = register_at(&nic, buffer.address(), MIB, endpoint::READ_AND_WRITE);
        assert_refused(with_write, libc::EOPNOTSUPP, "missing_right");
        register_at(&nic, buffer.address(), MIB, nic.rights()).unwrap();
    });
}

/// SGLang 24838
#[test]
fn the_clients_that_need_rc_are_named_and_fail_if_they_are_the_users() {
    let notes = check(CondaForge65, "efa_0", &[])["findings"].to_string();
    let is_named = |client| notes.contains(&format!("{client} cannot work here as it is"));
    assert_eq!(["Mooncake", "MORI", "NIXL"].map(is_named), [true, true, false], "{notes}");

    let as_mooncake = |protocol| {
        let launch = CondaForge65.launch("efa_0").without_shim().env("MOONCAKE_PROTOCOL", protocol);
        let arguments = ["check", "--gpu", "cuda:0", "--client", "mooncake"];
        report(&launch, product("dmabuf-shim"), &arguments)["verdict"].take()
    };
    assert_eq!(["rdma", "efa"].map(as_mooncake), ["fail", "pass"]);
}
