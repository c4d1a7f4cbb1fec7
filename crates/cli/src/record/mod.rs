//! What was seen and measured, with no verdict. A record is all that the judge needs, and all that
//! crosses the network or goes to a file.
//!
//! A saved record must open in every later release. So a new field here, or in a type that these
//! hold, needs `#[serde(default)]`. A change that an earlier release would misread also needs a new
//! format in `file`.

mod baseline;
mod bus;
mod counters;
mod devices;
pub mod file;
#[cfg(test)]
pub mod fixtures;
mod inventory;
mod place;
mod request;
mod routes;
mod trials;
mod wiring;

pub use baseline::Baseline;
pub use bus::{Absence, BusGpu, Vacancies};
pub use counters::{CounterKind, Counters, DeviceCounters, NodeCounters};
pub use devices::{Access, Gpu, Identity, Nic};
pub use inventory::{Configured, Host, Inventory, Libibverbs, MissingNodes, RocmHost, Variables};
pub use place::{Lanes, PcieLink, Place};
pub use request::{Client, Expectations, GpuName, Minimum, NicName, Request, Selection};
pub use routes::{EndRecord, Loss, Purpose, RouteOutcome, RouteRecord};
pub use trials::{Change, Experiment, Outcome, PairRecord, Placement, Trial, TrialRecord};
pub use wiring::{LogicalState, Member, PortState, Wiring};

use diagnosis::NicDriver;
use jobs::GpuId;
use serde::{Deserialize, Serialize};
use std::time::UNIX_EPOCH;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub scope: Scope,
    /// In seconds since 1970.
    pub ended_at: u64,
    pub ranks: Vec<RankRecord>,
    /// In the order in which they were tested.
    pub routes: Vec<RouteRecord>,
    /// Whether the deadline kept some routes from being tested.
    pub is_cut_off: bool,
}

/// The command that made a record, which decides how its report is shown.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Doctor,
    OneNode,
    TwoNodes { own_rank: usize },
    Cluster,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RankRecord {
    /// A node that never came has no name, unless the launcher lists the hosts.
    pub host: Option<String>,
    /// This is `None` if the node did not finish its own trials.
    pub node: Option<NodeRecord>,
    pub loss: Option<Loss>,
}

/// What one node has, and its trials that need no other node.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeRecord {
    pub request: Request,
    pub inventory: Inventory,
    pub pairs: Vec<PairRecord>,
    /// The trials that were run outside those pairs, to find a fault's culprit.
    pub cross_checks: Vec<TrialRecord>,
    /// The trials that were run again with a client's settings, on pairs that work.
    #[serde(default)]
    pub client_trials: Vec<TrialRecord>,
    #[serde(default)]
    pub counters: NodeCounters,
    /// Why the command could not run its trials, such as a missing file of its own.
    pub error: Option<String>,
}

impl Record {
    /// A record that ends now, and has no routes.
    pub fn new(scope: Scope, ranks: Vec<RankRecord>) -> Self {
        let ended_at = UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        Self { scope, ended_at, ranks, routes: Vec::new(), is_cut_off: false }
    }

    pub fn of_one_node(scope: Scope, node: NodeRecord) -> Self {
        let host = Some(node.inventory.host.name.clone());
        Self::new(scope, vec![RankRecord { host, node: Some(node), loss: None }])
    }

    /// Whether every rank and device that it names is in it. The judge relies on that.
    pub fn is_consistent(&self) -> bool {
        let has_its_ranks = match self.scope {
            Scope::Doctor | Scope::OneNode => {
                matches!(self.ranks[..], [RankRecord { node: Some(_), .. }])
            }
            Scope::TwoNodes { own_rank } => self.ranks.len() == 2 && own_rank < 2,
            Scope::Cluster => !self.ranks.is_empty(),
        };
        let is_whole = |rank: &RankRecord| {
            rank.node.as_ref().map_or(rank.loss.is_some(), NodeRecord::is_consistent)
        };
        let is_known = |end: &EndRecord| {
            let node = self.ranks.get(end.rank).and_then(|rank| rank.node.as_ref());
            node.is_some_and(|node| {
                node.inventory.nic(&end.nic).is_some()
                    && end.trials.iter().all(|trial| node.has_devices_of(trial))
            })
        };
        has_its_ranks
            && self.ranks.iter().all(is_whole)
            && self.routes.iter().flat_map(|route| &route.ends).all(is_known)
    }
}

impl NodeRecord {
    pub fn without_trials(request: Request, inventory: Inventory) -> Self {
        Self {
            request,
            inventory,
            pairs: Vec::new(),
            cross_checks: Vec::new(),
            client_trials: Vec::new(),
            counters: NodeCounters::new(),
            error: None,
        }
    }

    pub fn pair(&self, gpu: GpuId, nic: &str) -> Option<&PairRecord> {
        self.pairs.iter().find(|pair| pair.gpu == gpu && pair.nic == nic)
    }

    pub fn trials(&self) -> impl Iterator<Item = &TrialRecord> {
        self.pairs.iter().flat_map(|pair| &pair.trials).chain(&self.cross_checks)
    }

    /// ionic is not known to carry traffic to itself. If no NIC of that driver here has, with any
    /// settings, the trials say nothing against this one.
    pub fn may_not_loop(&self, nic: &str) -> bool {
        let is_ionic = |name: &str| {
            let driver = self.inventory.nic(name).and_then(Nic::known_driver);
            driver.is_some_and(NicDriver::may_not_loop)
        };
        let got_nothing = |trial: &TrialRecord| {
            trial.calls_for_experiments()
                && trial.measurement().unconnected.is_none()
                && trial.experiments.iter().all(|experiment| !experiment.works)
        };
        is_ionic(nic)
            && self.trials().any(|trial| trial.nic == nic)
            && self.trials().filter(|trial| is_ionic(&trial.nic)).all(got_nothing)
    }

    pub fn has_hung_on(&self, nic: &str) -> bool {
        self.trials().chain(&self.client_trials).any(|trial| trial.nic == nic && trial.has_hung())
    }

    pub fn is_consistent(&self) -> bool {
        self.trials().chain(&self.client_trials).all(|trial| self.has_devices_of(trial))
    }

    fn has_devices_of(&self, trial: &TrialRecord) -> bool {
        let mut nics = trial.nics.iter().chain([&trial.nic]);
        self.inventory.gpu(trial.gpu).is_some() && nics.all(|nic| self.inventory.nic(nic).is_some())
    }
}

/// The tests between nodes are those that any node asks for, with the strictest minimum.
pub fn joint_request(ranks: &[RankRecord]) -> Request {
    let mut joint = Request::default();
    for NodeRecord { request, .. } in ranks.iter().filter_map(|rank| rank.node.as_ref()) {
        joint.measures_bandwidth |= request.measures_bandwidth;
        joint.minimum = joint.minimum.and(request.minimum);
    }
    joint
}
