//! The things that clients do, each of which `check` tries in a process of its own, and how each went.

use super::{Client, Variables};
use diagnosis::Cause;
use fabric::Setting;
use gpu_memory::Usage;
use jobs::{Bandwidth, CaseResult, Ending, GpuId, Measurement};
use serde::{Deserialize, Serialize};

/// The completion statuses with which a NIC declines an operation that it lacks: `IBV_WC_LOC_QP_OP_ERR`
/// and `IBV_WC_REM_INV_REQ_ERR`.
const DECLINED: [u32; 2] = [2, 9];

/// In the order in which a pair's trials are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trial {
    Ordinary,
    Vmm,
    Atomics,
    EveryNic,
    Large(usize),
    Exchange,
    Bandwidth,
    /// Host memory alone, with one setting changed.
    Experiment,
}

impl Trial {
    /// The trials that each pair gets on one node. `EveryNic` is tried once for each GPU instead.
    pub fn for_each_pair(large: Option<usize>) -> Vec<Self> {
        [Self::Ordinary, Self::Vmm, Self::Atomics]
            .into_iter()
            .chain(large.map(Self::Large))
            .collect()
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct PairRecord {
    pub gpu: GpuId,
    pub nic: String,
    /// What was added to the environment, to make the first trial work.
    pub settings: Variables,
    /// This is empty if the NIC cannot be tried.
    pub trials: Vec<TrialRecord>,
}

impl PairRecord {
    pub fn works(&self) -> bool {
        let outcome = self.trials.iter().map(TrialRecord::outcome).max();
        outcome.is_some_and(|worst| worst <= Outcome::Declined)
    }

    /// A NIC with no queue pairs works without moving any.
    pub fn moves_bytes(&self) -> bool {
        self.works() && self.trials[0].measurement().result == CaseResult::DataOk
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TrialRecord {
    pub trial: Trial,
    pub gpu: GpuId,
    /// If a trial on several NICs has failed, this is the one that was at work.
    pub nic: String,
    /// Every NIC that took part.
    pub nics: Vec<String>,
    pub first: Measurement,
    /// The same trial with no other running, if the memory counters moved during the first.
    pub repeat: Option<Measurement>,
    /// The client whose settings replaced those of the node's other trials.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<Client>,
    /// What was tried after no traffic had got through.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub experiments: Vec<Experiment<Change>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Experiment<C> {
    /// `None` stands for the settings that had failed.
    pub change: Option<C>,
    pub works: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    pub setting: Setting,
    pub value: u32,
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Works,
    /// What only some clients use was refused cleanly, so that those clients see an error.
    Declined,
    /// The GPU was busy, or the deadline had passed.
    Untested,
    Fails,
}

impl TrialRecord {
    /// The worse of the attempts. The shim reads the same counters as the workers, so its refusal
    /// for their sake stands only if it is repeated.
    pub fn measurement(&self) -> &Measurement {
        let Some(repeat) = &self.repeat else { return &self.first };
        let was_refused = self.first.result == CaseResult::RegFailed && says_moved(&self.first);
        match was_refused || self.outcome_of(repeat) > self.outcome_of(&self.first) {
            true => repeat,
            false => &self.first,
        }
    }

    pub fn placement(&self) -> Placement {
        Placement::of(&Vec::from_iter([&self.first].into_iter().chain(&self.repeat)))
    }

    pub fn outcome(&self) -> Outcome {
        match self.outcome_of(self.measurement()) {
            outcome if outcome != Outcome::Untested && self.placement().is_fault() => {
                Outcome::Fails
            }
            outcome => outcome,
        }
    }

    /// A NIC that hangs its worker would do so with any settings.
    pub fn calls_for_experiments(&self) -> bool {
        let measurement = self.measurement();
        self.outcome() == Outcome::Fails
            && measurement.had_no_traffic()
            && measurement.ending.is_none()
    }

    /// The speed, if this trial has measured one with the usual settings.
    pub fn usual_bandwidth(&self) -> Option<Bandwidth> {
        self.measurement().bandwidth.filter(|_| self.client.is_none())
    }

    pub fn has_hung(&self) -> bool {
        self.measurement().ending == Some(Ending::Hung)
    }

    /// Whether other workers may have disturbed the counters that this trial went by.
    pub fn needs_repeating(&self) -> bool {
        says_moved(&self.first) || self.placement().is_fault()
    }

    fn outcome_of(&self, measurement: &Measurement) -> Outcome {
        let is_refusal =
            matches!(measurement.result, CaseResult::RegFailed | CaseResult::SetupFailed);
        let is_declined = match self.trial {
            Trial::Vmm => is_refusal,
            Trial::Atomics => {
                is_refusal || measurement.wc_status.is_some_and(|status| DECLINED.contains(&status))
            }
            _ => false,
        };
        match &measurement.ending {
            _ if measurement.result.is_success() => Outcome::Works,
            _ if measurement.gpu_is_busy => Outcome::Untested,
            Some(Ending::CutOff) if measurement.result == CaseResult::Timeout => Outcome::Untested,
            None if is_declined => Outcome::Declined,
            _ => Outcome::Fails,
        }
    }
}

fn says_moved(measurement: &Measurement) -> bool {
    measurement.cause.as_deref() == Some(Cause::BufferMoved.code())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    Stayed,
    Moved,
    Doubled,
    Unknown,
}

impl Placement {
    /// Other jobs move the counters too, so every registration must tell the same story.
    pub fn of(measurements: &[&Measurement]) -> Self {
        let registered = || measurements.iter().filter(|measurement| measurement.registered);
        let all_grew = |counter: fn(Usage) -> Option<i64>| {
            registered().all(|measurement| {
                counter(measurement.taken)
                    .is_some_and(|bytes| bytes >= measurement.allocation as i64 / 2)
            })
        };
        if registered().all(|measurement| measurement.taken.vram.is_none()) {
            Self::Unknown
        } else if all_grew(|taken| taken.system) {
            Self::Moved
        } else if all_grew(|taken| taken.vram) {
            Self::Doubled
        } else {
            Self::Stayed
        }
    }

    pub fn is_fault(self) -> bool {
        matches!(self, Self::Moved | Self::Doubled)
    }
}
