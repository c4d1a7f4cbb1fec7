//! The fabric settings that an environment gives to NCCL and to the transfer libraries.
//!
//! `check` only ever suggests them. Each library reads its own variables alone, so a default taken
//! from one of them would pass a node on which another fails.

use std::collections::BTreeMap;
use std::fmt;

/// An option of `check` that sets up its queue pairs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flag {
    TrafficClass,
    ServiceLevel,
    PkeyIndex,
    GidIndex,
}

const VARIABLES: [(Flag, &[&str]); 4] = [
    (
        Flag::TrafficClass,
        &["MORI_IO_TC", "MORI_RDMA_TC", "MC_IB_TC", "UCX_IB_TRAFFIC_CLASS", "NCCL_IB_TC"],
    ),
    (Flag::ServiceLevel, &["MORI_IO_SL", "MORI_RDMA_SL", "MC_IB_SL", "UCX_IB_SL", "NCCL_IB_SL"]),
    (Flag::PkeyIndex, &["MC_PKEY_INDEX", "NCCL_IB_PKEY"]),
    (
        Flag::GidIndex,
        &["MORI_IB_GID_INDEX", "MC_GID_INDEX", "UCX_IB_GID_INDEX", "NCCL_IB_GID_INDEX"],
    ),
];

pub struct ClientSetting {
    pub flag: Flag,
    pub value: u16,
    pub variable: &'static str,
}

pub fn reads(variable: &str) -> bool {
    VARIABLES.iter().any(|(_, variables)| variables.contains(&variable))
}

/// Leaves out a variable whose value is no number, such as `auto` or -1.
pub fn settings(environment: &BTreeMap<String, String>) -> Vec<ClientSetting> {
    let mut settings = Vec::new();
    for (flag, variables) in VARIABLES {
        for &variable in variables {
            let value = environment.get(variable).and_then(|text| parse_int::parse(text).ok());
            settings.extend(value.map(|value| ClientSetting { flag, value, variable }));
        }
    }
    settings
}

impl Flag {
    /// The value that is in use, unless it was left to the port.
    pub fn value_in(self, settings: &fabric::Settings) -> Option<u16> {
        match self {
            Self::TrafficClass => Some(settings.traffic_class.into()),
            Self::ServiceLevel => Some(settings.service_level.into()),
            Self::PkeyIndex => Some(settings.pkey_index),
            Self::GidIndex => settings.gid_index.map(Into::into),
        }
    }
}

impl fmt::Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::TrafficClass => "--traffic-class",
            Self::ServiceLevel => "--service-level",
            Self::PkeyIndex => "--pkey-index",
            Self::GidIndex => "--gid-index",
        })
    }
}
