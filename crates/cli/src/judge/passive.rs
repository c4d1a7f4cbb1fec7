//! What `doctor --passive` says in place of the findings about the set-up.

use super::finding::about;
use super::{Code, Finding};
use crate::plan::Plan;
use itertools::Itertools;

pub fn findings(plan: &Plan) -> Vec<Finding> {
    let gpus = plan.gpus.iter().map(|gpu| gpu.name()).join(", ");
    let up = Vec::from_iter(plan.rails.iter().filter(|nic| nic.is_up()));
    let mut rails = up.iter().map(|nic| match nic.rate {
        Some(rate) => format!("{} at {rate} Gb/s", nic.name),
        None => nic.name.clone(),
    });
    vec![
        about(Code::Inventory, "GPUs on the bus").ok(format!("{}: {gpus}", plan.gpus.len())),
        about(Code::Inventory, "rails that are up").ok(format!("{}: {}", up.len(), rails.join(", "))),
        about(Code::NotTested, "passive").skipped(
            "only sysfs was read, so nothing is known of the runtimes, libibverbs, the rails' addresses or the bytes",
        ),
    ]
}
