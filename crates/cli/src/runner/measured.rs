//! What one trial showed: how its worker ended, and where the buffer stayed.

use crate::child::Ended;
use crate::plan::{Pair, Trial};
use diagnosis::Refusal;
use gpu_memory::Usage;
use jobs::{CaseResult, Measurement};

#[derive(Clone)]
pub struct Measured<'a> {
    pub trial: Trial,
    /// If a trial on several NICs has failed, this has the NIC that was at work.
    pub pair: Pair<'a>,
    /// Every NIC that took part.
    pub nics: Vec<&'a crate::node::Nic>,
    pub measurement: Measurement,
    pub placement: Placement,
}

impl Measured<'_> {
    /// Whether this fails the node. A refusal of what only some clients use does not, because those
    /// clients see an error. Wrong bytes always do.
    pub fn is_fault(&self) -> bool {
        let result = self.measurement.result;
        let is_tolerable = self.trial.is_for_some_clients() && result != CaseResult::DataMismatch;
        self.placement.is_fault() || !(result.is_success() || is_tolerable)
    }
}

/// The worker's last answer, with what the shim's trace and the worker's end add to it.
pub fn conclude(ended: Ended<Measurement>) -> Measurement {
    let mishap = ended.mishap();
    let mut measurement = ended.answer.unwrap_or_default();
    if let Some(cause) = ended.last_cause.filter(|_| measurement.cause.is_none()) {
        measurement.cause = Some(cause.code().into());
        measurement.detail = match (measurement.registered, measurement.detail.as_str()) {
            (false, _) => Refusal::from(cause).to_string(),
            (true, "") => format!("left to plain registration: {}", Refusal::from(cause)),
            (true, failure) => {
                format!("{failure}; left to plain registration: {}", Refusal::from(cause))
            }
        };
    }
    // A crash on the way out counts too, unless the case had already failed.
    let is_unexplained =
        measurement.result == CaseResult::Crashed || measurement.result.is_success();
    if let Some(mishap) = mishap.filter(|_| is_unexplained) {
        measurement.result =
            if ended.status.is_none() { CaseResult::Timeout } else { CaseResult::Crashed };
        measurement.detail = format!("with {} transfers done, {mishap}", measurement.transfers);
    }
    measurement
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
        let registered: Vec<_> =
            measurements.iter().filter(|measurement| measurement.registered).collect();
        let all_grew = |counter: fn(Usage) -> Option<i64>| {
            registered.iter().all(|measurement| {
                counter(measurement.taken)
                    .is_some_and(|bytes| bytes >= measurement.allocation as i64 / 2)
            })
        };
        if registered.iter().all(|measurement| measurement.taken.vram.is_none()) {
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
