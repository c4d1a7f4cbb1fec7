//! Lays each failed trial at one subject: the GPU, the NIC, the pair, or every pair.

use super::{Code, Finding, Subject, explain};
use crate::plan::Pair;
use crate::record::{Inventory, Outcome, TrialRecord};
use itertools::Itertools;

const CHECK_THE_NIC: &str = "The same settings work on another rail, so compare this NIC's address, VLAN, partition and firmware with that one's, and look in the kernel's log";
const NOT_ACS: &str = "ACS is on for pairs that work too, so compare this NIC's firmware settings, such as ATS, with theirs, and look in the kernel's log";

/// Gives one finding for each culprit of the trials that have the outcome `bad`.
pub fn findings(inventory: &Inventory, records: &[&TrialRecord], bad: Outcome) -> Vec<Finding> {
    let failed = records.iter().filter(|record| record.outcome() == bad);
    let mut findings = Vec::new();
    for trial in failed.map(|record| record.trial).sorted().dedup() {
        let mut evidence = Evidence::default();
        for record in records.iter().filter(|record| record.trial == trial) {
            let pair = Pair::of_trial(inventory, record);
            if record.outcome() == bad {
                evidence.failed.push((pair, explain::of_trial(inventory, record, None)));
            } else {
                let nics = record.nics.iter().filter_map(|name| inventory.nic(name));
                evidence.passed.extend(nics.map(|nic| Pair { nic, ..pair }));
            }
        }
        let mut named = Vec::new();
        for (pair, failure) in &evidence.failed {
            let subject = if failure.is_of_the_fabric() {
                Subject::of_nic(pair.nic)
            } else {
                evidence.culprit(*pair)
            };
            if !named.contains(&subject) {
                named.push(subject.clone());
                let mut finding = Finding { subject, ..failure.clone() }.with_topic_in_reason();
                if !evidence.passed.is_empty() {
                    finding = finding.with_settings_ruled_out(CHECK_THE_NIC);
                }
                let has_acs =
                    |pair: &Pair| explain::bridge_with_acs(&inventory.host, *pair).is_some();
                if finding.code == Code::GpuUnreachable
                    && has_acs(pair)
                    && evidence.passed.iter().any(has_acs)
                {
                    finding.cure = Some(NOT_ACS.into());
                }
                findings.push(finding);
            }
        }
    }
    findings
}

/// The results of one kind of trial.
#[derive(Default)]
struct Evidence<'a> {
    passed: Vec<Pair<'a>>,
    failed: Vec<(Pair<'a>, Finding)>,
}

impl Evidence<'_> {
    /// A device is at fault if it never passes, and fails with a partner that passes elsewhere.
    fn culprit(&self, Pair { gpu, nic }: Pair) -> Subject {
        let gpu_passes = |gpu| self.passed.iter().any(|pair| pair.has_gpu(gpu));
        let nic_passes = |nic| self.passed.iter().any(|pair| pair.has_nic(nic));
        let failed = || self.failed.iter().map(|(pair, _)| pair);
        let are_alike = self.failed.iter().map(|(_, failure)| failure).all_equal();
        if !nic_passes(nic) && failed().any(|pair| pair.has_nic(nic) && gpu_passes(pair.gpu)) {
            Subject::of_nic(nic)
        } else if !gpu_passes(gpu) && failed().any(|pair| pair.has_gpu(gpu) && nic_passes(pair.nic))
        {
            Subject::of_gpu(gpu)
        } else if self.passed.is_empty() && self.failed.len() > 1 && are_alike {
            Subject::EveryPair
        } else {
            Subject::of_pair(Pair { gpu, nic })
        }
    }
}
