//! Lays each failed trial at one subject: the GPU, the NIC, the pair, or every pair.

use super::finding::about;
use super::{Finding, Status, Subject};
use crate::explanation::Explanation;
use crate::plan::{Pair, Trial};
use crate::runner::Measured;

/// Gives one finding for each culprit of the trials for which `failure` has an explanation.
pub fn findings(
    measured: &[&Measured],
    status: Status,
    failure: impl Fn(&Measured) -> Option<Explanation>,
) -> Vec<Finding> {
    let mut trials: Vec<Trial> = measured.iter().map(|each| each.trial).collect();
    trials.sort();
    trials.dedup();
    let mut findings: Vec<Finding> = Vec::new();
    for trial in trials {
        let mut evidence = Evidence::default();
        for each in measured.iter().filter(|each| each.trial == trial) {
            match failure(each) {
                Some(explanation) => evidence.failed.push((each.pair, explanation)),
                None => {
                    evidence.passed.extend(each.nics.iter().map(|&nic| Pair { nic, ..each.pair }))
                }
            }
        }
        let mut named = Vec::new();
        for (pair, Explanation { reason, cure, is_of_the_fabric }) in &evidence.failed {
            let subject =
                if *is_of_the_fabric { Subject::of_nic(pair.nic) } else { evidence.culprit(*pair) };
            if !named.contains(&subject) {
                named.push(subject.clone());
                findings
                    .push(about(trial).on(subject).is(status, reason, cure).with_topic_in_reason());
            }
        }
    }
    findings
}

/// The results of one kind of trial.
#[derive(Default)]
struct Evidence<'a> {
    passed: Vec<Pair<'a>>,
    failed: Vec<(Pair<'a>, Explanation)>,
}

impl Evidence<'_> {
    /// A device is at fault if it never passes, and fails with a partner that passes elsewhere.
    fn culprit(&self, Pair { gpu, nic }: Pair) -> Subject {
        let gpu_passes = |gpu| self.passed.iter().any(|pair| pair.has_gpu(gpu));
        let nic_passes = |nic| self.passed.iter().any(|pair| pair.has_nic(nic));
        let failed = || self.failed.iter().map(|(pair, _)| pair);
        let are_alike = self.failed.windows(2).all(|two| two[0].1.reason == two[1].1.reason);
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
