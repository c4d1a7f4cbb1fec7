//! What is particular to AWS's EFA: operations that it lacks, and what its completion statuses mean.

use super::Status::Skipped;
use super::finding::about;
use super::{Code, Finding, Subject};
use crate::record::{Nic, Trial, TrialRecord};
use fabric::TransportKind;
use jobs::Measurement;

const AMAZON: u32 = 0x1d0f;
const OPEN_THE_SECURITY_GROUP: &str =
    "Give the instances a security group that allows all traffic to and from that same group";

pub fn is_efa(nic: &Nic) -> bool {
    nic.transport() == Some(TransportKind::Srd)
}

/// The cure for a completion status that SRD uses for a fault of the fabric.
pub fn cure_for_status(status: u32) -> Option<&'static str> {
    match status {
        11 | 15 => Some(
            "The peer's EFA knows no such queue pair or address handle, so its process has likely ended. See the peer's own report",
        ),
        20 => Some(OPEN_THE_SECURITY_GROUP),
        _ => None,
    }
}

pub fn cure_for_no_traffic(measurement: &Measurement) -> &'static str {
    measurement.wc_status.and_then(cure_for_status).unwrap_or(OPEN_THE_SECURITY_GROUP)
}

pub fn what_is_unproven(nic: &Nic, trials: &[TrialRecord]) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !is_efa(nic) || trials.is_empty() {
        return findings;
    }
    if nic.abilities().is_some_and(|abilities| !abilities.can_write) {
        findings.push(about(Code::WriteUntested, "RDMA write").on(Subject::of_nic(nic)).is(
            Skipped,
            "RDMA write was not tested, because this EFA does not report it. Both directions were tested by reading",
            "A client that writes needs a p5 or later instance, and rdma-core 46 or later",
        ));
    }
    let has_large_trial = trials.iter().any(|each| matches!(each.trial, Trial::Large(_)));
    if matches!(nic.place.model, Some((AMAZON, 0xefa0..=0xefa2))) && !has_large_trial {
        findings.push(about(Code::LargeRegionUntested, "large regions").on(Subject::of_nic(nic)).is(
            Skipped,
            "no large region was tested, and this generation of EFA can fail on a dma-buf with very many pages",
            "Add --size with the size of your KV cache",
        ));
    }
    findings
}
