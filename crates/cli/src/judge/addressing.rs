//! Judges how each rail joins the fabric.

use super::Status::{Failure, Warning};
use super::finding::about;
use super::{Code, Finding, Subject, efa};
use crate::record::{Host, Nic};
use fabric::Port;
use itertools::Itertools;

pub fn findings(host: &Host, nic: &Nic) -> Vec<Finding> {
    let Some(port) = nic.port().filter(|_| nic.transport().is_some()) else { return Vec::new() };
    let subject =
        |code, topic| about(code, format!("NIC {} {topic}", nic.name)).on(Subject::of_nic(nic));
    let settings = &nic.settings(&host.fabric);
    let mut findings = Vec::new();

    if port.needs_gid && port.gids.is_empty() {
        let cure = match host.is_in_pod {
            true => {
                "Give the pod hostNetwork, or an interface on this NIC from a secondary network"
            }
            false => {
                "Give its network interface an IP address. A container needs the host's network"
            }
        };
        findings.push(subject(Code::NoGid, "GID").is(Failure, "the port has no GID", cure));
    }
    let choices = port.routable_gids();
    if port.is_ethernet
        && host.fabric.gid_index.is_none()
        && host.clients.is_empty()
        && choices.len() > 1
    {
        let reason = format!(
            "the port has several routable addresses, so a client may choose another than `check` does: {}",
            choices.iter().join(", ")
        );
        let cure = "Choose one with --gid-index, and give clients the same index (MC_GID_INDEX, MORI_IB_GID_INDEX, UCX_IB_GID_INDEX)";
        findings.push(subject(Code::SeveralGids, "GID").is(Warning, reason, cure));
    }
    if let Some(key) =
        port.pkeys.get(&settings.pkey_index).filter(|&key| key & Port::FULL_MEMBER == 0)
        && let Some((index, full_key)) = port.other_full_pkey(settings.pkey_index)
    {
        let reason = format!(
            "the partition key in use, {key:#06x}, has limited membership, and two limited members cannot talk"
        );
        let cure = format!(
            "Use --pkey-index {index}, which is {full_key:#06x}, and give clients the same index"
        );
        findings.push(subject(Code::LimitedPartition, "partition").is(Warning, reason, &cure));
    }
    if efa::is_efa(nic) && (settings.traffic_class, settings.service_level) != (0, 0) {
        findings.push(
            subject(Code::SettingWithoutEffect, "settings")
                .skipped("--traffic-class and --service-level have no effect on EFA"),
        );
    } else if host.fabric.traffic_class != 0 && nic.gid(&host.fabric).is_none() {
        findings.push(subject(Code::SettingWithoutEffect, "settings").skipped(
            "--traffic-class has no effect on a port that routes by LID, which takes --service-level instead",
        ));
    }
    findings
}

/// The cure for a rail whose MTU is not the one that its peers have.
pub fn align_mtu(is_ethernet: bool, is_in_pod: bool) -> &'static str {
    match (is_ethernet, is_in_pod) {
        (false, _) => "Give both ports the same MTU in the subnet manager's configuration",
        (true, true) => {
            "Give both pods the same MTU: in their NetworkAttachmentDefinition, or with hostNetwork, on the nodes"
        }
        (true, false) => {
            "Give both interfaces the same MTU, with `ip link set INTERFACE mtu 4200` or more for 4096"
        }
    }
}
