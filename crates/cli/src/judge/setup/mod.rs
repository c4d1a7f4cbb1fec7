//! Judges the node's set-up, with no transfer: libraries, drivers, the PCIe path and limits.

mod gpus;
mod host;
mod migration;
mod nics;
mod topology;

use super::finding::{Symptom, about};
use super::{Code, Finding, Status, Subject};
use crate::plan::Pair;
use crate::record::Inventory;
use gpu_memory::Vendor;

const TRUST_CHECK: &str = "Run `dmabuf-shim check`, which tests this with real transfers";

/// Paths are judged only between the devices of these pairs.
pub fn findings(inventory: &Inventory, pairs: &[Pair]) -> Vec<Finding> {
    let node = &inventory.host;
    let ignored = |complaint| {
        about(Code::VariableIgnored, "settings").is(
            Status::Warning,
            complaint,
            "Correct the variable",
        )
    };
    let mut findings: Vec<_> = node.ignored_settings.iter().map(ignored).collect();
    findings.extend(nics::findings(inventory));
    findings.extend(inventory.gpus.iter().map(gpus::export));
    findings.extend(host::device_nodes(node));
    findings.push(host::peer_memory(node));
    findings.extend(topology::findings(inventory, pairs));
    findings.extend([host::locked_memory(node), host::open_files(node)]);
    if let Some(rocm) = &node.rocm {
        findings.extend(migration::findings(rocm, pairs, &node.settings()));
        findings.push(host::descriptor_sharing(&rocm.descriptor_sharing));
    }
    if inventory.has_gpu_of(Vendor::Cuda) {
        findings.push(gpus::imex(inventory));
    }
    findings
}
