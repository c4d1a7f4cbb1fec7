//! From the inventory and the measurements to findings, and from those to a verdict. Nothing here
//! reads the machine.

mod addressing;
pub mod bandwidth;
pub mod cluster;
mod culprits;
mod devices;
mod efa;
pub mod explain;
mod finding;
mod links;
pub mod loopback;
pub mod node;
mod report;
mod setup;
#[cfg(test)]
mod tests;
pub mod two_nodes;

pub use finding::{Finding, Status, Subject};
pub use links::Expectations;
pub use report::{JudgedPair, Judgement, Verdict};

use crate::node::{Access, Inventory};
use crate::plan::Plan;
use anyhow::{Result, bail};

/// What the inventory alone shows of each GPU and NIC. Every command that looks at a node gives these.
pub fn devices(inventory: &Inventory, plan: &Plan, expected: &Expectations) -> Vec<Finding> {
    let mut findings = devices::findings(inventory, plan);
    findings.extend(links::findings(inventory, plan, expected));
    findings.extend(plan.rails.iter().flat_map(|nic| addressing::findings(&inventory.host, nic)));
    findings
}

/// `doctor` leaves out what was skipped on the node as a whole, since it runs no trial.
pub fn doctor(inventory: &Inventory, plan: &Plan) -> Vec<Finding> {
    let mut findings = setup::findings(inventory, &plan.pairs);
    findings.extend(devices(inventory, plan, &Expectations::default()));
    findings
        .retain(|finding| finding.status != Status::Skipped || finding.subject != Subject::Node);
    findings
}

/// Fails, with the reasons, on a node where no trial could start.
pub fn ensure_testable(inventory: &Inventory) -> Result<()> {
    let is_listed = |access: &Access| matches!(access, Access::Open(_) | Access::CannotOpen(_));
    let mut problems = devices::absences(inventory);
    if let Some(nic) = inventory.nics.first()
        && !inventory.nics.iter().any(|nic| is_listed(&nic.access))
    {
        problems.extend(devices::fault_of(nic).map(Finding::with_topic_in_reason));
    }
    problems.retain(|finding| finding.status == Status::Failure);
    if problems.is_empty() {
        return Ok(());
    }
    let problems: Vec<_> = problems.iter().map(Finding::in_full).collect();
    bail!("{} Run `dmabuf-shim doctor` for more.", problems.join(" Also, "))
}
