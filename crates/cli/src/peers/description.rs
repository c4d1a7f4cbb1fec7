//! What a node tells its peers about itself.

use crate::node::{Host, Nic};
use crate::plan::{Pair, Plan, ceiling};
use anyhow::{Result, anyhow};
use fabric::Gid;
use serde::{Deserialize, Serialize};
use std::hash::{BuildHasher, RandomState};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    pub host: String,
    /// A random number, by which a node knows its own message if that comes back.
    pub nonce: u64,
    pub gpus: usize,
    pub rails: Vec<Rail>,
    pub kernel: String,
    pub gpu_driver: Option<String>,
    pub is_in_pod: bool,
    /// The first failure that the node has found in its own inventory.
    pub failure: Option<String>,
    pub extras: Extras,
}

/// The tests that both nodes run if either asks for them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Extras {
    pub crosses_rails: bool,
    pub bandwidth: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rail {
    pub name: String,
    pub pci_address: Option<String>,
    /// How many pairs the node will try on this rail, which is 0 if it is down or unusable.
    pub pairs: u8,
    /// `--all-pairs` adds the front-end NICs, which no client would cross with a rail.
    pub is_front_end: bool,
    pub is_ethernet: bool,
    pub driver: Option<String>,
    /// In Gb/s.
    pub rate: Option<f64>,
    /// The payload, in Gb/s, that the port can carry.
    pub ceiling: Option<f64>,
    pub mtu: Option<u32>,
    pub lid: u16,
    pub gid: Option<Gid>,
}

impl Description {
    /// `pairs` are those that the node will test with its peers.
    pub fn new(host: &Host, plan: &Plan, pairs: &[Pair]) -> Result<Self> {
        let mut rails = Vec::new();
        for nic in &plan.rails {
            let pairs = pairs.iter().filter(|pair| pair.has_nic(nic) && nic.can_be_tried()).count();
            let pairs = pairs.try_into().map_err(|_| {
                anyhow!("nodes test at most 255 GPUs on a NIC with each other; use --gpu")
            })?;
            rails.push(Rail { pairs, is_front_end: !plan.is_rail(nic), ..Rail::of(host, nic) });
        }
        Ok(Self {
            host: host.name.clone(),
            nonce: RandomState::new().hash_one(&host.name),
            gpus: plan.gpus.len(),
            rails,
            kernel: host.kernel_release.clone(),
            gpu_driver: host.gpu_driver.clone(),
            is_in_pod: host.is_in_pod,
            ..Self::default()
        })
    }
}

impl Rail {
    pub fn of(host: &Host, nic: &Nic) -> Self {
        let port = nic.port();
        Self {
            name: nic.name.clone(),
            pci_address: nic.place.address().map(Into::into),
            is_ethernet: port.is_some_and(|port| port.is_ethernet),
            driver: nic.driver_version.clone(),
            rate: nic.rate,
            ceiling: ceiling::of_port(nic),
            mtu: port.map(|port| port.mtu),
            lid: port.map_or(0, |port| port.lid),
            gid: nic.gid(&host.fabric),
            ..Self::default()
        }
    }

    /// Names this end of a route so that an operator can look it up on a switch.
    pub fn with_address(&self, host: &str) -> String {
        match self.gid {
            Some(gid) => format!("{} of {host} at GID {gid}", self.name),
            None => format!("{} of {host} at LID {}", self.name, self.lid),
        }
    }
}
