//! The part of an earlier record that a node is compared with.

use super::{Inventory, NodeCounters, Record, Selection, TrialRecord};
use jobs::{Bandwidth, GpuId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Baseline {
    pub inventory: Inventory,
    pub selection: Selection,
    pub counters: NodeCounters,
    /// Every measurement of this node's memory.
    pub speeds: Vec<SavedSpeed>,
    /// Whether those were of each NIC against itself, and not across the fabric.
    pub was_looped: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedSpeed {
    pub gpu: GpuId,
    pub nic: String,
    pub measured: Bandwidth,
}

impl Baseline {
    /// Of a record of several nodes, this takes the one with this host name, or else the first.
    pub fn new(record: &Record, host: &str) -> Option<Self> {
        let ranks = record.ranks.iter().enumerate();
        let nodes = ranks.filter_map(|(rank, each)| Some((rank, each.node.as_ref()?)));
        let (rank, node) = nodes.min_by_key(|(_, node)| node.inventory.host.name != host)?;

        let ends =
            record.routes.iter().flat_map(|route| &route.ends).filter(|end| end.rank == rank);
        let speed = |trial: &TrialRecord| {
            let measured = trial.usual_bandwidth()?;
            Some(SavedSpeed { gpu: trial.gpu, nic: trial.nic.clone(), measured })
        };
        let trials = node.trials().chain(ends.flat_map(|end| &end.trials));
        let mut counters = node.counters.clone();
        for device in counters.values_mut() {
            device.totals.add(&std::mem::take(&mut device.rise));
        }
        Some(Self {
            inventory: node.inventory.clone(),
            selection: node.request.selection.clone(),
            counters,
            speeds: trials.filter_map(speed).collect(),
            was_looped: record.ranks.len() == 1,
        })
    }
}
