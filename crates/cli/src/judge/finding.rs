//! One statement about a node: its code, subject, status, reason and cure.

use super::Code;
use crate::plan::Pair;
use crate::record::{Gpu, Identity, Inventory, Nic, Variables};
use diagnosis::Cause;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Status {
    Ok,
    Skipped,
    Unknown,
    Warning,
    Failure,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Node,
    /// Every pair that was tried shows the same, so no one device is at fault.
    EveryPair,
    Gpu(String),
    Nic(String),
    /// One fault of several NICs together.
    Nics(Vec<String>),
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

    pub fn nics(&self) -> &[String] {
        match self {
            Self::Nic(nic) | Self::Pair { nic, .. } => std::slice::from_ref(nic),
            Self::Nics(nics) => nics,
            _ => &[],
        }
    }

    pub fn nic(&self) -> Option<&str> {
        self.nics().first().map(String::as_str)
    }

    pub fn name(&self) -> Option<String> {
        match self {
            Self::Node => None,
            Self::EveryPair => Some("every pair".into()),
            Self::Gpu(name) | Self::Nic(name) => Some(name.clone()),
            Self::Nics(names) => Some(names.join(", ")),
            Self::Pair { gpu, nic } => Some(format!("{gpu} with {nic}")),
        }
    }

    pub fn covers(&self, pair: Pair) -> bool {
        *self != Self::Node
            && (self.nics().is_empty() || self.nics().contains(&pair.nic.name))
            && self.gpu().is_none_or(|own| own == pair.gpu.name())
    }
}

/// A GPU or a NIC, named so that someone can find it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub host: String,
    pub name: String,
    pub identity: Identity,
}

impl Device {
    pub fn of_nic(host: &str, nic: &Nic) -> Self {
        Self { host: host.into(), name: nic.name.clone(), identity: nic.identity.clone() }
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub code: Code,
    pub subject: Subject,
    /// What was looked at, which `doctor` gives as the line's name.
    pub topic: String,
    pub status: Status,
    /// Neither this nor the cure ends in a full stop.
    pub reason: String,
    pub cure: Option<String>,
    /// Whether this fault's own evidence has chosen the cure, so that other rails' cannot better it.
    pub has_evident_cure: bool,
    /// The variables that the cure asks for.
    pub exports: Variables,
    /// The devices that a warning or a failure is about.
    pub devices: Vec<Device>,
    /// `check` shows a finding about the set-up only if a trial has one of these symptoms.
    pub explains: &'static [Symptom],
}

/// A finding whose result is not yet known.
pub struct About(Finding);

pub fn about(code: Code, topic: impl ToString) -> About {
    About(Finding {
        code,
        subject: Subject::Node,
        topic: topic.to_string(),
        status: Status::Ok,
        reason: String::new(),
        cure: None,
        has_evident_cure: false,
        exports: Variables::new(),
        devices: Vec::new(),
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

    /// Whether the fault is in the NIC, the fabric or their settings, so that no GPU is to blame.
    pub fn is_of_the_fabric(&self) -> bool {
        matches!(
            self.code,
            Code::NoTraffic | Code::ClientFails | Code::HostMemoryFails | Code::SlowRail
        )
    }

    /// A single trial's cure for the fabric is other settings. This gives it `cure` instead, for when
    /// the same settings work elsewhere.
    pub(super) fn with_settings_ruled_out(self, cure: &str) -> Self {
        match self.is_of_the_fabric() && !self.has_evident_cure {
            true => Self { cure: Some(cure.into()), ..self },
            false => self,
        }
    }

    /// The same finding in other words, about another subject.
    pub(super) fn retold(&self, subject: Subject, topic: &str, reason: String) -> Self {
        Self { subject, topic: topic.into(), reason, ..self.clone() }
    }

    /// Looks up the subject's devices on their node, unless they are known already.
    pub(super) fn identify(&mut self, host: &str, inventory: &Inventory) {
        if self.status < Status::Warning || !self.devices.is_empty() {
            return;
        }
        for gpu in inventory.gpus.iter().filter(|gpu| self.subject.gpu() == Some(&gpu.name())) {
            self.devices.push(Device {
                host: host.into(),
                name: gpu.name(),
                identity: gpu.identity.clone(),
            });
        }
        let nics = self.subject.nics().iter().filter_map(|name| inventory.nic(name));
        self.devices.extend(nics.map(|nic| Device::of_nic(host, nic)));
    }

    pub fn with_topic_in_reason(self) -> Self {
        Self { reason: format!("{}: {}", self.topic, self.reason), ..self }
    }
}
