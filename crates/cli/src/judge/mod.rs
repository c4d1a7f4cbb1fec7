//! From a record to findings, and from those to a verdict. One node is a cluster of one. Nothing here
//! reads the machine, so a saved record is judged anywhere as it was when it was made.

mod addressing;
pub mod bandwidth;
mod baseline;
mod client_choices;
mod client_fit;
pub mod cluster;
mod codes;
mod counters;
mod culprits;
mod cures;
mod devices;
mod efa;
pub mod explain;
mod finding;
mod links;
pub mod loopback;
mod missing;
mod no_traffic;
mod node;
mod passive;
pub mod processes;
mod report;
mod setup;
#[cfg(test)]
mod tests;
mod two_nodes;

pub use codes::Code;
pub use devices::obstacles;
pub use finding::{Device, Finding, Status, Subject};
pub use report::{JudgedPair, NodeReport, Report, Verdict};

use crate::plan::Plan;
use crate::plan::cluster::ClusterPlan;
use crate::record::{Inventory, NodeRecord, Record, Request};
use baseline::Comparison;

/// Judges a consistent record of `check`.
pub fn check(record: &Record) -> Report<'_> {
    let plan = ClusterPlan::new(&record.ranks);
    let is_alone = record.ranks.len() == 1;
    let ranks = record.ranks.iter().zip(&plan.nodes).enumerate();
    let nodes = ranks.map(|(rank, (each, plan))| node::judge(rank, each, plan.as_ref(), is_alone));
    let mut report = Report::new(nodes.collect(), plan.rails);
    if !is_alone {
        cluster::judge(&mut report, record, &plan.nodes);
    }
    for ((rank, plan), judged) in record.ranks.iter().zip(&plan.nodes).zip(&mut report.nodes) {
        let both = rank.node.as_ref().zip(plan.as_ref());
        if let Some(comparison) = both.and_then(|(node, plan)| Comparison::new(node, plan)) {
            comparison.judge_bandwidth(judged, is_alone);
        }
    }
    counters::judge_tests(&mut report, record, &plan.nodes);
    report.conclude()
}

pub fn doctor(node: &NodeRecord) -> Vec<Finding> {
    let NodeRecord { inventory, request, .. } = node;
    let plan = Plan::new(inventory, &request.selection);
    let mut findings = match inventory.is_passive {
        true => passive::findings(&plan),
        false => setup::findings(inventory, &plan.pairs),
    };
    findings.extend(before_trials(node, &plan));
    // An image may hold the runtime of a vendor whose GPU is absent, which is not worth a line.
    findings
        .retain(|finding| (finding.code, finding.status) != (Code::GpuRuntime, Status::Skipped));
    findings.iter_mut().for_each(|finding| finding.identify(&inventory.host.name, inventory));
    findings
}

/// What `check` and `doctor` both say of a node, whatever its trials have shown.
fn before_trials<'a>(node: &'a NodeRecord, plan: &Plan<'a>) -> Vec<Finding> {
    let mut findings = devices(&node.inventory, plan, &node.request);
    findings.extend(counters::of_totals(&node.counters, plan));
    findings.extend(client_fit::findings(node, plan));
    if let Some(comparison) = Comparison::new(node, plan) {
        comparison.judge(plan, &mut findings);
    }
    findings
}

/// What the inventory alone shows of each GPU and NIC. Every command that looks at a node gives these.
pub fn devices(inventory: &Inventory, plan: &Plan, request: &Request) -> Vec<Finding> {
    let mut findings = devices::findings(inventory, plan, &request.selection);
    findings.extend(missing::findings(inventory, plan, request));
    findings.extend(links::findings(inventory, plan, &request.expected));
    findings.extend(plan.rails.iter().flat_map(|nic| addressing::findings(&inventory.host, nic)));
    findings
}
