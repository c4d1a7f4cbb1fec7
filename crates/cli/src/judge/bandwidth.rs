//! Judges measured bandwidth against the ceiling, the sibling rails and the user's minimum.

use super::Status::{Failure, Skipped, Warning};
use super::finding::about;
use super::{Code, Finding, JudgedPair, Status, Subject};
use crate::plan::{Pair, ceiling};
use crate::record::{Host, Minimum, Nic};
use itertools::Itertools;
use jobs::Bandwidth;
use std::collections::HashMap;
use std::fmt;

/// A rate below this share of what it is compared with counts as slow.
pub const TOLERATED_SHARE: f64 = 0.8;
/// A rail below this share of what like rails reach fails, whatever the options.
const FAILING_SHARE: f64 = 0.5;

#[derive(Clone, Copy)]
pub struct Speed {
    pub measured: Bandwidth,
    pub ceiling: Option<f64>,
    kind: Kind,
    is_in_a_vm: bool,
}

/// Pairs of one kind should be equally fast. A GPU that is far from its NIC is slower with no fault.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Kind {
    megabits: Option<u64>,
    shares_a_switch: bool,
    shares_a_numa_node: bool,
}

/// The speed of a healthy pair of each kind, as long as a quarter of the pairs are healthy.
pub struct Typical(HashMap<Kind, Speed>);

/// Why a speed is too low.
pub struct Shortfall {
    pub status: Status,
    reason: String,
    /// Whether host memory is much faster than GPU memory on the same NIC.
    pub points_at_pcie: bool,
    speed: Speed,
    /// Whether it is slow beside others that have the same settings.
    is_relative: bool,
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
    /// `far_end` is the NIC of `far_host` that the traffic came from, whose links limit it too.
    pub fn new(
        host: &Host,
        pair: Pair,
        measured: Bandwidth,
        far_host: &Host,
        far_end: &Nic,
    ) -> Self {
        let lesser = |ours: Option<f64>, theirs: Option<f64>| Some(ours?.min(theirs.or(ours)?));
        let kind = Kind {
            megabits: lesser(pair.nic.rate, far_end.rate).map(|gbps| (gbps * 1000.0) as u64),
            shares_a_switch: pair.gpu.place.is_beside(&pair.nic.place),
            shares_a_numa_node: pair.gpu.place.numa_node == pair.nic.place.numa_node,
        };
        let ceiling = lesser(ceiling::of_pair(host, pair), ceiling::of_far_end(far_host, far_end));
        Self { measured, ceiling, kind, is_in_a_vm: host.is_virtual_machine }
    }

    pub fn slower(&self) -> f64 {
        self.measured.slower()
    }

    /// `typical` is what like rails reach.
    pub fn shortfall(&self, typical: Option<Speed>, minimum: Minimum) -> Option<Shortfall> {
        let gpu = self.slower();
        let percent_of = |whole: f64| (100.0 * gpu / whole).floor();
        let typical = typical.map(|typical| typical.slower());
        let (status, comparison) = if let Some(least) = minimum.gbps.filter(|&least| gpu < least) {
            (Failure, format!("and --min-bandwidth is {least} Gb/s"))
        } else if let Some((least, ceiling)) = minimum.percent_of_ceiling.zip(self.ceiling)
            && 100.0 * gpu / ceiling < least
        {
            let share = format!("{}% of the ceiling of {}", percent_of(ceiling), Gbps(ceiling));
            (Failure, format!("which is {share}, and --min-bandwidth is {least}%"))
        } else if let Some(typical) = typical.filter(|typical| gpu < TOLERATED_SHARE * typical) {
            let share = format!("{}% of the {}", percent_of(typical), Gbps(typical));
            let status = if gpu < FAILING_SHARE * typical { Failure } else { Warning };
            (status, format!("which is {share} that comparable rails reach"))
        } else {
            let ceiling = self.ceiling.filter(|ceiling| gpu < TOLERATED_SHARE * ceiling)?;
            (
                Warning,
                format!("which is {}% of the ceiling of {}", percent_of(ceiling), Gbps(ceiling)),
            )
        };
        let is_relative = typical.is_some_and(|typical| gpu < TOLERATED_SHARE * typical);
        Some(Shortfall { is_relative, ..self.falls_short(status, &comparison) })
    }

    /// `comparison` says what the speed is too low for.
    pub fn falls_short(&self, status: Status, comparison: &str) -> Shortfall {
        let Bandwidth { gpu_write, gpu_read, host_write, host_read, .. } = self.measured;
        let (direction, gpu, host) = match gpu_write <= gpu_read {
            true => ("writes into", gpu_write, host_write),
            false => ("reads from", gpu_read, host_read),
        };
        let points_at_pcie = gpu < TOLERATED_SHARE * host;
        let reason = format!(
            "{direction} GPU memory reach {} Gb/s, {comparison}. Host memory reaches {}",
            Gbps(gpu),
            Gbps(host)
        );
        Shortfall { status, reason, points_at_pcie, speed: *self, is_relative: true }
    }
}

impl Shortfall {
    pub fn subject(&self, pair: Pair) -> Subject {
        if self.points_at_pcie { Subject::of_pair(pair) } else { Subject::of_nic(pair.nic) }
    }

    /// `is_looped` tells that the NIC was measured against itself.
    pub fn finding(&self, subject: Subject, is_looped: bool) -> Finding {
        let (suspect, cure) = match (self.points_at_pcie, is_looped) {
            (true, _) => (
                "the PCIe path to the GPU",
                match self.speed {
                    Speed { is_in_a_vm: true, .. } => {
                        "Have the host's operator check ACS and ATS between the two, and that they share a PCIe switch"
                    }
                    Speed { kind: Kind { shares_a_switch: false, .. }, .. } => {
                        "The two share no PCIe switch, so use a NIC that is nearer to the GPU"
                    }
                    _ => "Look for ACS or a translating IOMMU, with `dmabuf-shim doctor` as root",
                },
            ),
            (false, true) => (
                "the NIC or its own PCIe link, since looped traffic does not use the fabric",
                "Look at the NIC's slot, firmware and temperature, and for other jobs that use it",
            ),
            (false, false) if self.is_relative => {
                ("the fabric", "Look at the cables, and at the ports' error and pause counters")
            }
            (false, false) => (
                "the fabric",
                "Look at the cables, the ports' error and pause counters, and --traffic-class",
            ),
        };
        let reason = format!("{}, which points at {suspect}", self.reason);
        let code = if self.points_at_pcie { Code::SlowGpuPath } else { Code::SlowRail };
        about(code, "bandwidth").on(subject).is(self.status, reason, cure)
    }
}

impl Typical {
    pub fn of(speeds: impl IntoIterator<Item = Speed>) -> Self {
        let mut typical = HashMap::new();
        for (kind, mut speeds) in speeds.into_iter().into_group_map_by(|speed| speed.kind) {
            speeds.sort_by(|one, other| one.slower().total_cmp(&other.slower()));
            typical.insert(kind, speeds[speeds.len() * 3 / 4]);
        }
        Self(typical)
    }

    pub fn like(&self, speed: &Speed) -> Option<Speed> {
        self.0.get(&speed.kind).copied()
    }

    /// The slowest comes first.
    pub fn speeds(&self) -> impl Iterator<Item = Speed> + use<> {
        self.0.values().copied().sorted_by(|one, other| one.slower().total_cmp(&other.slower()))
    }
}

/// What a measurement leaves open. A minimum that cannot be applied is a failure.
pub fn gaps(speed: &Speed, nic: &Nic, minimum: Minimum) -> Vec<Finding> {
    let about_it = |code| about(code, "bandwidth").on(Subject::of_nic(nic));
    let mut findings = Vec::new();
    if speed.ceiling.is_none() {
        findings.push(about_it(Code::NoCeiling).is(
            if minimum.percent_of_ceiling.is_some() { Failure } else { Skipped },
            "its bandwidth has no ceiling to be compared with, because sysfs does not show the port's rate",
            "Give --min-bandwidth in Gb/s",
        ));
    }
    if !speed.measured.is_near_the_nic {
        findings.push(about_it(Code::NumaUnbound).skipped(
            "its bandwidth may read low, because the test could not be bound to the NIC's NUMA node",
        ));
    }
    findings
}

/// Gives each pair the speed that it reached by itself, and finds those that are slow.
pub fn judge(pairs: &mut [JudgedPair], minimum: Minimum) -> Vec<Finding> {
    for JudgedPair { host, pair, trials, speed, .. } in pairs.iter_mut() {
        let measured = trials.iter().find_map(|trial| trial.usual_bandwidth());
        *speed = measured.map(|measured| Speed::new(host, *pair, measured, host, pair.nic));
    }
    let typical = Typical::of(pairs.iter().filter_map(|judged| judged.speed));
    let mut findings = Vec::new();
    for judged in pairs {
        let Some(speed) = judged.speed else { continue };
        findings.extend(gaps(&speed, judged.pair.nic, minimum));
        if let Some(shortfall) = speed.shortfall(typical.like(&speed), minimum) {
            findings.push(shortfall.finding(shortfall.subject(judged.pair), true));
        }
    }
    findings
}
