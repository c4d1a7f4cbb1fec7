//! Finds the nodes that differ from the rest, so that a missing device shows with no --expect flag.

use super::{Cluster, Node, TestedRail};
use crate::judge::Status::{Failure, Warning};
use crate::judge::finding::about;
use crate::judge::{Finding, Subject, addressing, links};
use crate::peers::Description;
use crate::peers::commonest;
use itertools::Itertools;

const ALIGN_VERSIONS: &str = "Install the same version on every node";

pub fn judge(cluster: &mut Cluster, rails: &[TestedRail]) {
    let mut found = of_nodes(&cluster.nodes, rails);
    rails.iter().for_each(|tested| found.extend(of_rail(cluster, tested)));
    for (rank, finding) in found {
        cluster.nodes[rank].findings.push(finding);
    }
}

/// Gives each subject whose value is not the commonest, with its own value and that one.
fn outliers<S: Copy, T: PartialOrd + Clone>(
    subjects: &[S],
    value: impl Fn(S) -> Option<T>,
) -> Vec<(S, T, T)> {
    let values = || subjects.iter().filter_map(|&subject| Some((subject, value(subject)?)));
    let Some(usual) = commonest(values().map(|(_, value)| value)) else { return Vec::new() };
    values()
        .filter(|(_, own)| *own != usual)
        .map(|(subject, own)| (subject, own, usual.clone()))
        .collect()
}

fn version(driver: &Option<String>) -> Option<&str> {
    Some(driver.as_deref().unwrap_or("the kernel's own"))
}

fn of_nodes(nodes: &[Node], rails: &[TestedRail]) -> Vec<(usize, Finding)> {
    let described = nodes.iter().filter_map(|node| Some((node.rank, node.description.as_ref()?)));
    // A node with no GPU in its plan has said why, and has described nothing else.
    let nodes: Vec<(usize, &Description)> = described.filter(|(_, node)| node.gpus > 0).collect();
    let mut found = Vec::new();
    for ((rank, _), own, usual) in outliers(&nodes, |(_, node)| Some(node.gpus)) {
        let reason = format!("its number of GPUs is {own}, and other nodes have {usual}");
        let cure = "Look for a missing GPU with `lspci`, and in the kernel's log";
        found.push((rank, about("GPUs").is(Failure, reason, cure)));
    }
    for ((rank, _), own, usual) in outliers(&nodes, |(_, node)| Some(node.rails.len())) {
        let lacks = |tested: &&TestedRail| {
            tested.rail.ends.binary_search_by_key(&rank, |end| end.rank).is_err()
        };
        let lacking = rails.iter().take(usual).filter(lacks).map(|tested| &tested.rail.example);
        let names = lacking.map(|rail| format!(". It lacks their {}", rail.name)).join("");
        let reason = format!("its number of rails is {own}, and other nodes have {usual}{names}");
        let cure = "Look for a missing NIC with `lspci`, and in the kernel's log";
        found.push((rank, about("rails").is(Failure, reason, cure)));
    }
    let kernels = outliers(&nodes, |(_, node)| Some(node.kernel.as_str()));
    let drivers = outliers(&nodes, |(_, node)| version(&node.gpu_driver));
    for (what, differing) in [("kernel", kernels), ("GPU driver", drivers)] {
        for ((rank, _), own, usual) in differing {
            let reason = format!("its {what} is {own}, and other nodes have {usual}");
            found.push((rank, about(what).is(Warning, reason, ALIGN_VERSIONS)));
        }
    }
    found
}

fn of_rail(cluster: &Cluster, tested: &TestedRail) -> Vec<(usize, Finding)> {
    let ends = Vec::from_iter(tested.rail.ends.iter().map(|&end| (end.rank, cluster.rail_at(end))));
    let about_nic = |name: &String| about("rail").on(Subject::Nic(name.clone()));
    let mut found = Vec::new();
    for ((rank, rail), own, usual) in outliers(&ends, |(_, rail)| rail.rate) {
        let reason = format!("the port runs at {own} Gb/s, and on other nodes at {usual}");
        found.push((rank, about_nic(&rail.name).is(Failure, reason, links::CHECK_THE_CABLE)));
    }
    for ((rank, rail), own, usual) in outliers(&ends, |(_, rail)| rail.mtu) {
        let is_in_pod = cluster.nodes[rank].description.as_ref().is_some_and(|node| node.is_in_pod);
        let reason = format!("the MTU is {own}, and on other nodes {usual}");
        let cure = addressing::align_mtu(rail.is_ethernet, is_in_pod);
        found.push((rank, about_nic(&rail.name).is(Failure, reason, cure)));
    }
    for ((rank, rail), own, usual) in outliers(&ends, |(_, rail)| version(&rail.driver)) {
        let reason = format!("its driver is {own}, and other nodes have {usual}");
        found.push((rank, about_nic(&rail.name).is(Warning, reason, ALIGN_VERSIONS)));
    }
    found
}
