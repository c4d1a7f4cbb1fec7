//! What a queue pair is set up with.

use serde::{Deserialize, Serialize};
use std::fmt;

/// What the site's fabric may require of a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// `None` stands for the first active port.
    pub port: Option<u8>,
    /// `None` stands for the port's best GID, or for none if the port needs none.
    pub gid_index: Option<u8>,
    pub traffic_class: u8,
    pub service_level: u8,
    pub pkey_index: u16,
    /// The path's MTU, in bytes. `None`, or the port's own, stands for the lesser of the two ports'.
    pub mtu: Option<u32>,
    /// Whether regions ask for PCIe's relaxed ordering. `None` stands for only when measuring bandwidth.
    pub relaxed_ordering: Option<bool>,
}

/// One of the fields of `Settings`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Port,
    Mtu,
    TrafficClass,
    ServiceLevel,
    PkeyIndex,
    GidIndex,
    RelaxedOrdering,
}

impl Setting {
    /// Those that decide whether a packet arrives.
    pub const OF_THE_PATH: [Self; 6] = [
        Self::Port,
        Self::Mtu,
        Self::TrafficClass,
        Self::ServiceLevel,
        Self::PkeyIndex,
        Self::GidIndex,
    ];

    pub fn allows(self, value: u32) -> bool {
        match self {
            Self::Port => (1..=255).contains(&value),
            Self::Mtu => value.is_power_of_two() && (256..=4096).contains(&value),
            Self::TrafficClass | Self::GidIndex => value <= 255,
            Self::ServiceLevel => value <= 15,
            Self::PkeyIndex => value <= u16::MAX.into(),
            Self::RelaxedOrdering => value <= 2,
        }
    }
}

impl Settings {
    pub fn get(&self, setting: Setting) -> Option<u32> {
        match setting {
            Setting::Port => self.port.map(Into::into),
            Setting::Mtu => self.mtu,
            Setting::TrafficClass => Some(self.traffic_class.into()),
            Setting::ServiceLevel => Some(self.service_level.into()),
            Setting::PkeyIndex => Some(self.pkey_index.into()),
            Setting::GidIndex => self.gid_index.map(Into::into),
            Setting::RelaxedOrdering => self.relaxed_ordering.map(Into::into),
        }
    }

    /// `value` is one that the setting allows.
    pub fn with(mut self, setting: Setting, value: u32) -> Self {
        match setting {
            Setting::Port => self.port = Some(value as u8),
            Setting::Mtu => self.mtu = Some(value),
            Setting::TrafficClass => self.traffic_class = value as u8,
            Setting::ServiceLevel => self.service_level = value as u8,
            Setting::PkeyIndex => self.pkey_index = value as u16,
            Setting::GidIndex => self.gid_index = Some(value as u8),
            Setting::RelaxedOrdering => self.relaxed_ordering = Some(value != 0),
        }
        self
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Port => "port",
            Self::Mtu => "MTU",
            Self::TrafficClass => "traffic class",
            Self::ServiceLevel => "service level",
            Self::PkeyIndex => "partition key index",
            Self::GidIndex => "GID index",
            Self::RelaxedOrdering => "relaxed ordering",
        })
    }
}
