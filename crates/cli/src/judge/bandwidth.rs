//! Judges measured bandwidth against the ceiling, the sibling rails and the user's minimum.

use super::Status::{Failure, Skipped, Warning};
use super::finding::about;
use super::{Finding, JudgedPair, Status, Subject};
use crate::node::Host;
use crate::plan::ceiling;
use jobs::Bandwidth;
use std::fmt;

/// A rate below this share of what it is compared with counts as slow.
pub const TOLERATED_SHARE: f64 = 0.8;

/// The value of `--min-bandwidth`.
#[derive(Clone, Copy)]
pub enum Minimum {
    Gbps(f64),
    PercentOfCeiling(f64),
}

#[derive(Clone, Copy)]
pub struct Speed {
    pub measured: Bandwidth,
    pub ceiling: Option<f64>,
}

/// Why a speed is too low.
pub struct Shortfall {
    pub status: Status,
    pub reason: String,
    /// Whether host memory is much faster than GPU memory on the same NIC.
    pub points_at_pcie: bool,
}

/// A rate with three significant digits, or more above 1,000.
pub struct Gbps(pub f64);

impl fmt::Display for Gbps {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let decimals = (2.0 - self.0.log10().floor()).clamp(0.0, 6.0) as usize;
        write!(f, "{:.decimals$}", self.0)
    }
}

impl Speed {
    /// Between two nodes, the other node's port counts towards the ceiling too.
    pub fn of(host: &Host, judged: &JudgedPair) -> Option<Self> {
        let measured = judged.trials.iter().find_map(|trial| trial.measurement.bandwidth)?;
        let theirs = judged.peer.as_ref().and_then(|(_, rail)| rail.ceiling);
        let ours = ceiling::of_pair(host, judged.pair);
        Some(Self { measured, ceiling: ours.map(|ours| ours.min(theirs.unwrap_or(ours))) })
    }

    /// The slower of the two directions of GPU memory.
    pub fn slower(&self) -> f64 {
        self.measured.gpu_write.min(self.measured.gpu_read)
    }

    /// `typical` is what comparable rails reach.
    pub fn shortfall(&self, typical: Option<f64>, minimum: Option<Minimum>) -> Option<Shortfall> {
        let Bandwidth { gpu_write, gpu_read, host_write, host_read, .. } = self.measured;
        let (direction, gpu, host) = match gpu_write <= gpu_read {
            true => ("writes into", gpu_write, host_write),
            false => ("reads from", gpu_read, host_read),
        };
        let percent_of = |whole: f64| (100.0 * gpu / whole).floor();
        let (status, comparison) = match (minimum, self.ceiling, typical) {
            (Some(Minimum::Gbps(least)), ..) if gpu < least => {
                (Failure, format!("and --min-bandwidth is {least} Gb/s"))
            }
            (Some(Minimum::PercentOfCeiling(least)), Some(ceiling), _)
                if 100.0 * gpu / ceiling < least =>
            {
                (
                    Failure,
                    format!(
                        "which is {}% of the ceiling of {}, and --min-bandwidth is {least}%",
                        percent_of(ceiling),
                        Gbps(ceiling)
                    ),
                )
            }
            (_, _, Some(typical)) if gpu < TOLERATED_SHARE * typical => (
                Warning,
                format!(
                    "which is {}% of the {} that comparable rails reach",
                    percent_of(typical),
                    Gbps(typical)
                ),
            ),
            (_, Some(ceiling), _) if gpu < TOLERATED_SHARE * ceiling => (
                Warning,
                format!("which is {}% of the ceiling of {}", percent_of(ceiling), Gbps(ceiling)),
            ),
            _ => return None,
        };
        let points_at_pcie = gpu < TOLERATED_SHARE * host;
        let reason = format!(
            "{direction} GPU memory reach {} Gb/s, {comparison}. Host memory reaches {}",
            Gbps(gpu),
            Gbps(host)
        );
        Some(Shortfall { status, reason, points_at_pcie })
    }
}

impl Shortfall {
    /// `is_looped` tells that the NIC was measured against itself.
    pub fn finding(&self, subject: Subject, is_looped: bool) -> Finding {
        let (suspect, cure) = match (self.points_at_pcie, is_looped) {
            (true, _) => (
                "the PCIe path to the GPU",
                "Look for ACS, a translating IOMMU or a NIC far from the GPU with `dmabuf-shim doctor`",
            ),
            (false, true) => (
                "the NIC or its own PCIe link, since looped traffic does not use the fabric",
                "Look at the NIC's slot, firmware and temperature, and for other jobs that use it",
            ),
            (false, false) => (
                "the fabric",
                "Look at the cables, the ports' error and pause counters, and --traffic-class",
            ),
        };
        let reason = format!("{}, which points at {suspect}", self.reason);
        about("bandwidth").on(subject).is(self.status, reason, cure)
    }
}

/// The speed of a healthy rail, as long as a quarter of these are healthy.
pub fn typical(speeds: impl IntoIterator<Item = Speed>) -> Option<Speed> {
    let mut speeds = Vec::from_iter(speeds);
    speeds.sort_by(|one, other| one.slower().total_cmp(&other.slower()));
    speeds.get(speeds.len() * 3 / 4).copied()
}

/// What a measurement leaves open. A minimum that cannot be applied is a failure.
pub fn gaps(speed: &Speed, subject: &Subject, minimum: Option<Minimum>) -> Vec<Finding> {
    let (about_it, mut findings) = (|| about("bandwidth").on(subject.clone()), Vec::new());
    if speed.ceiling.is_none() {
        let is_needed = matches!(minimum, Some(Minimum::PercentOfCeiling(_)));
        findings.push(about_it().is(
            if is_needed { Failure } else { Skipped },
            "its bandwidth has no ceiling to be compared with, because sysfs does not show the port's rate",
            "Give --min-bandwidth in Gb/s",
        ));
    }
    if !speed.measured.is_near_the_nic {
        findings.push(about_it().skipped(
            "its bandwidth may read low, because the test could not be bound to the NIC's NUMA node",
        ));
    }
    findings
}

/// Gives each pair its speed, and fails those that are below the minimum.
pub fn judge(host: &Host, pairs: &mut [JudgedPair], minimum: Option<Minimum>) -> Vec<Finding> {
    pairs.iter_mut().for_each(|judged| judged.speed = Speed::of(host, judged));
    let rates = Vec::from_iter(pairs.iter().map(|each| (each.pair.nic.rate, each.speed)));
    let mut findings = Vec::new();
    for judged in pairs {
        let (Some(speed), pair) = (judged.speed, judged.pair) else { continue };
        let siblings = rates.iter().filter(|(rate, _)| *rate == pair.nic.rate);
        let typical = typical(siblings.filter_map(|(_, speed)| *speed)).map(|speed| speed.slower());
        let mut found = gaps(&speed, &Subject::of_nic(pair.nic), minimum);
        if let Some(shortfall) = speed.shortfall(typical, minimum) {
            let subject = match shortfall.points_at_pcie {
                true => Subject::of_pair(pair),
                false => Subject::of_nic(pair.nic),
            };
            found.push(shortfall.finding(subject, judged.peer.is_none()));
        }
        judged.fail_if_blamed(&found);
        findings.extend(found);
    }
    findings
}
