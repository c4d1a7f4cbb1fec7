//! The trials between two nodes, and how a node can be lost meanwhile.

use super::{Counters, Outcome, TrialRecord};
use jobs::CaseResult;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::time::Duration;

#[derive(Clone, Serialize, Deserialize)]
pub struct RouteRecord {
    pub purpose: Purpose,
    pub ends: [EndRecord; 2],
    /// This is false if a node was lost during the trials.
    pub is_complete: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// One of the first routes of a rail.
    Sample,
    /// A further route of a rail, to find a faulty end or to replace a lost partner.
    Retry,
    /// A route from one rail to another, for `--all-pairs`.
    Crossing,
    /// An end that fails on its own rail is tried on another, to find swapped cables.
    Probe,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct EndRecord {
    pub rank: usize,
    pub nic: String,
    /// They stop at the first that fails at either end.
    pub trials: Vec<TrialRecord>,
    /// Whether the last trial stopped only because the other end's had.
    pub was_interrupted: bool,
    /// What the NIC's counters had added by the end of these trials, since its node's record began.
    #[serde(default, skip_serializing_if = "Counters::is_empty")]
    pub rise: Counters,
}

impl EndRecord {
    /// The last trial, if it went wrong of its own accord.
    pub fn failed_trial(&self) -> Option<&TrialRecord> {
        self.trials.last().filter(|last| !self.was_interrupted && last.outcome() != Outcome::Works)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RouteOutcome {
    Works,
    Fails,
    Untested,
}

impl RouteRecord {
    pub fn outcome(&self) -> RouteOutcome {
        let failed = || self.ends.iter().filter_map(EndRecord::failed_trial);
        let has_run = self.is_complete && self.ends.iter().all(|end| !end.trials.is_empty());
        if failed().any(|trial| trial.measurement().result == CaseResult::DataMismatch) {
            RouteOutcome::Fails
        } else if !has_run || failed().any(|trial| trial.outcome() == Outcome::Untested) {
            RouteOutcome::Untested
        } else if failed().next().is_some() || self.ends.iter().any(|end| end.was_interrupted) {
            RouteOutcome::Fails
        } else {
            RouteOutcome::Works
        }
    }
}

/// Why there is no connection to a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    /// It did not join in this time.
    Absent(Duration),
    /// It sent no whole message in this time.
    Stalled(Duration),
    Closed,
    MalformedMessage,
    Deadline,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Absent(wait) => write!(f, "the node did not join within {wait:?}"),
            Self::Stalled(limit) => {
                write!(f, "the peer stalled: it sent no whole message in {limit:?}")
            }
            Self::Closed => f.write_str("the peer closed the connection before the check was done"),
            Self::MalformedMessage => {
                f.write_str("the peer sent something that is not from `dmabuf-shim check`")
            }
            Self::Deadline => f.write_str("--deadline passed before the check was done"),
        }
    }
}

impl std::error::Error for Loss {}
