//! One statement about a node: its subject, status, reason and cure.

use crate::node::{Gpu, Nic};
use crate::plan::Pair;
use diagnosis::Cause;
use serde::{Deserialize, Serialize};

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Status {
    Ok,
    Skipped,
    Unknown,
    Warning,
    Failure,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subject {
    Node,
    /// Every pair that was tried shows the same, so no one device is at fault.
    EveryPair,
    Gpu(String),
    Nic(String),
    Pair {
        gpu: String,
        nic: String,
    },
}

impl Subject {
    pub fn of_gpu(gpu: &Gpu) -> Self {
        Self::Gpu(gpu.name())
    }

    pub fn of_nic(nic: &Nic) -> Self {
        Self::Nic(nic.name.clone())
    }

    pub fn of_pair(pair: Pair) -> Self {
        Self::Pair { gpu: pair.gpu.name(), nic: pair.nic.name.clone() }
    }

    pub fn gpu(&self) -> Option<&str> {
        match self {
            Self::Gpu(gpu) | Self::Pair { gpu, .. } => Some(gpu),
            _ => None,
        }
    }

    pub fn nic(&self) -> Option<&str> {
        match self {
            Self::Nic(nic) | Self::Pair { nic, .. } => Some(nic),
            _ => None,
        }
    }

    pub fn covers(&self, pair: Pair) -> bool {
        self.covers_names(&pair.gpu.name(), &pair.nic.name)
    }

    pub fn covers_names(&self, gpu: &str, nic: &str) -> bool {
        *self != Self::Node
            && self.gpu().is_none_or(|own| own == gpu)
            && self.nic().is_none_or(|own| own == nic)
    }
}

/// How a trial has failed, as far as that points to a cause in the node's set-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    NotSetUp,
    Refused,
    RefusedFor(Cause),
    Unreachable,
    WrongBytes,
    BufferMoved,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub subject: Subject,
    /// What was looked at, which `doctor` gives as the line's name.
    pub topic: String,
    pub status: Status,
    /// Neither this nor the cure ends in a full stop.
    pub reason: String,
    pub cure: Option<String>,
    /// `check` shows a finding about the set-up only if a trial has one of these symptoms.
    #[serde(skip)]
    pub explains: &'static [Symptom],
}

/// A finding whose result is not yet known.
pub struct About(Finding);

pub fn about(topic: impl ToString) -> About {
    let (topic, reason) = (topic.to_string(), String::new());
    About(Finding {
        subject: Subject::Node,
        topic,
        status: Status::Ok,
        reason,
        cure: None,
        explains: &[],
    })
}

impl About {
    pub fn on(self, subject: Subject) -> Self {
        Self(Finding { subject, ..self.0 })
    }

    pub fn explaining(self, explains: &'static [Symptom]) -> Self {
        Self(Finding { explains, ..self.0 })
    }

    pub fn ok(self, reason: impl ToString) -> Finding {
        Finding { reason: reason.to_string(), ..self.0 }
    }

    pub fn skipped(self, reason: impl ToString) -> Finding {
        Finding { status: Status::Skipped, ..self.ok(reason) }
    }

    pub fn is(self, status: Status, reason: impl ToString, cure: &str) -> Finding {
        Finding { status, cure: Some(cure.into()), ..self.ok(reason) }
    }
}

impl Finding {
    /// The reason and the cure, as sentences.
    pub fn in_full(&self) -> String {
        match &self.cure {
            Some(cure) => format!("{}. {cure}.", self.reason),
            None => format!("{}.", self.reason),
        }
    }

    pub fn with_topic_in_reason(self) -> Self {
        Self { reason: format!("{}: {}", self.topic, self.reason), ..self }
    }
}
