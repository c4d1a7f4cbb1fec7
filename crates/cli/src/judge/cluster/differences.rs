//! Finds the nodes that differ from the rest, so that a missing device shows with no --expect flag.

use crate::judge::Status::{self, Failure, Warning};
use crate::judge::finding::about;
use crate::judge::{Code, Finding, Report, Subject, addressing, cures, links};
use crate::plan::Plan;
use crate::plan::cluster::{ClusterRail, End, commonest};
use crate::record::{NodeRecord, Record};
use itertools::Itertools;

const ALIGN_VERSIONS: &str = "Install the same version on every node";

struct Node<'n> {
    rank: usize,
    record: &'n NodeRecord,
    plan: &'n Plan<'n>,
}

pub fn judge(report: &mut Report, record: &Record, plans: &[Option<Plan>], rails: &[ClusterRail]) {
    let mut nodes = Vec::new();
    for (rank, (each, plan)) in record.ranks.iter().zip(plans).enumerate() {
        // A node with no pair has said why, and is like no other.
        let both = each.node.as_ref().zip(plan.as_ref()).filter(|(_, plan)| !plan.pairs.is_empty());
        nodes.extend(both.map(|(record, plan)| Node { rank, record, plan }));
    }
    let mut found = of_counts(&nodes, rails);
    found.extend(of_versions(&nodes));
    rails.iter().for_each(|rail| found.extend(of_rail(record, rail)));
    for (rank, finding) in found {
        report.nodes[rank].findings.push(finding);
    }
}

/// Gives each subject whose value is not the commonest, with its own value and that one.
fn outliers<'s, S, T: PartialOrd + Clone>(
    subjects: &'s [S],
    value: impl Fn(&'s S) -> Option<T>,
) -> Vec<(&'s S, T, T)> {
    let values = || subjects.iter().filter_map(|subject| Some((subject, value(subject)?)));
    let Some(usual) = commonest(values().map(|(_, value)| value)) else { return Vec::new() };
    values()
        .filter(|(_, own)| *own != usual)
        .map(|(subject, own)| (subject, own, usual.clone()))
        .collect()
}

/// A fault only ever lowers a count or a rate. What the user has called enough for a node is enough.
fn weigh<T: PartialOrd>(
    own: T,
    usual: T,
    enough: Option<T>,
    cure: &'static str,
) -> (Status, &'static str) {
    if own > usual {
        (Warning, "If the nodes should be alike, look for what the others have lost")
    } else if enough.is_some_and(|enough| own >= enough) {
        (Warning, cure)
    } else {
        (Failure, cure)
    }
}

fn of_counts(nodes: &[Node], rails: &[ClusterRail]) -> Vec<(usize, Finding)> {
    let mut found = Vec::new();
    for (node, own, usual) in outliers(nodes, |node| Some(node.plan.gpus.len())) {
        let request = &node.record.request;
        let enough =
            if request.selection.gpus.is_empty() { request.expected.gpus } else { Some(0) };
        let (status, cure) = weigh(
            own,
            usual,
            enough,
            "Look for a missing GPU with `lspci`, and in the kernel's log",
        );
        let reason = format!("its number of GPUs is {own}, and other nodes have {usual}");
        found.push((node.rank, about(Code::GpuCountDiffers, "GPUs").is(status, reason, cure)));
    }
    for (node, own, usual) in outliers(nodes, |node| Some(node.plan.rail_count())) {
        let request = &node.record.request;
        let names_none = request.selection.gpus.is_empty() && request.selection.nics.is_empty();
        let enough = if names_none { request.expected.rails } else { Some(0) };
        let (status, cure) = weigh(
            own,
            usual,
            enough,
            "Look for a missing NIC with `lspci`, and in the kernel's log",
        );
        let lacking =
            rails.iter().filter(|rail| !rail.is_extra && rail.end_of(node.rank).is_none());
        let names = lacking.map(|rail| format!(". It lacks their {}", rail.name)).join("");
        let reason = format!("its number of rails is {own}, and other nodes have {usual}{names}");
        found.push((node.rank, about(Code::RailCountDiffers, "rails").is(status, reason, cure)));
    }
    found
}

fn version(driver: &Option<String>) -> Option<&str> {
    Some(links::driver_version(driver))
}

fn version_differs(subject: Subject, what: &str, own: &str, usual: &str) -> Finding {
    let reason = format!("its {what} is {own}, and other nodes have {usual}");
    about(Code::VersionDiffers, what).on(subject).is(Warning, reason, ALIGN_VERSIONS)
}

fn of_versions(nodes: &[Node]) -> Vec<(usize, Finding)> {
    let kernels = outliers(nodes, |node| Some(&*node.record.inventory.host.kernel_release));
    let drivers = outliers(nodes, |node| version(&node.record.inventory.host.gpu_driver));
    let mut found = Vec::new();
    for (what, differing) in [("kernel", kernels), ("GPU driver", drivers)] {
        for (node, own, usual) in differing {
            found.push((node.rank, version_differs(Subject::Node, what, own, usual)));
        }
    }
    found
}

fn of_rail(record: &Record, rail: &ClusterRail) -> Vec<(usize, Finding)> {
    let ends = rail.own_ends();
    let about_end = |code, end: &End| about(code, "rail").on(Subject::of_nic(end.nic));
    let mut found = Vec::new();
    for (end, own, usual) in outliers(ends, |end| end.nic.rate) {
        let enough =
            record.ranks[end.rank].node.as_ref().and_then(|node| node.request.expected.rate);
        let (status, cure) =
            weigh(own, usual, enough, cures::for_link(&end.inventory.host, end.nic));
        let reason = format!("the port runs at {own} Gb/s, and on other nodes at {usual}");
        found.push((end.rank, about_end(Code::RateDiffers, end).is(status, reason, cure)));
    }
    for (end, own, usual) in outliers(ends, |end| Some(end.nic.port()?.mtu)) {
        let is_ethernet = end.nic.port().is_some_and(|port| port.is_ethernet);
        let cure = addressing::align_mtu(is_ethernet, end.inventory.host.is_in_pod);
        let reason = format!("the MTU is {own}, and on other nodes {usual}");
        found.push((end.rank, about_end(Code::MtuDiffers, end).is(Failure, reason, cure)));
    }
    let drivers = outliers(ends, |end| version(&end.nic.driver_version));
    let firmware = outliers(ends, |end| end.nic.identity.firmware.as_deref());
    for (what, differing) in [("driver", drivers), ("firmware", firmware)] {
        for (end, own, usual) in differing {
            found.push((end.rank, version_differs(Subject::of_nic(end.nic), what, own, usual)));
        }
    }
    found
}
