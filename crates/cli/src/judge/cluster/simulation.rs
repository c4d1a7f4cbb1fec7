//! A cluster with planted faults, on which the real plan and schedule make a record.

use super::grade;
use crate::judge::tests::simulate;
use crate::peers::schedule::{Schedule, Tester};
use crate::plan::cluster::{ClusterPlan, End};
use crate::record::fixtures::CONNECTX_7;
use crate::record::{
    EndRecord, Inventory, Loss, Minimum, NodeRecord, Purpose, RankRecord, Record, Request,
    RouteRecord, Scope, Trial, Variables,
};
use crate::runner::Task;
use itertools::Itertools;
use jobs::{Bandwidth, CaseResult, Measurement};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

pub const RAILS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EndFault {
    Drops,
    WrongBytes,
    SlowWire,
    SlowPcie,
    /// It fails its own node's trials.
    Broken,
    Down,
}

/// How a node differs from the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Oddity {
    LostGpu,
    /// The cables of these two rails are swapped.
    Swapped(usize, usize),
    FasterPorts,
    OneMoreRail,
}

/// Its rails are isolated from each other, unless they are routed.
#[derive(Default)]
pub struct Simulation {
    pub nodes: usize,
    /// By rank and rail.
    pub bad_ends: BTreeMap<(usize, usize), EndFault>,
    pub oddities: BTreeMap<usize, Oddity>,
    /// By the lower rank, the higher rank and the rail.
    pub bad_routes: BTreeSet<(usize, usize, usize)>,
    /// The ranks that reach only each other.
    pub island: BTreeSet<usize>,
    /// The round from which each of these ranks is dead.
    pub deaths: BTreeMap<usize, usize>,
    pub is_routed: bool,
    pub crosses_rails: bool,
    pub minimum: Minimum,
    pub noise: RefCell<Option<fastrand::Rng>>,
    /// The share of a rate that noise may take away.
    pub spread: f64,
    pub rounds: Cell<usize>,
    /// The round at which the deadline passes.
    pub deadline: Option<usize>,
}

pub fn rail_of(nic: &str) -> usize {
    nic[1..].parse().unwrap()
}

impl Simulation {
    pub fn of(nodes: usize) -> Self {
        Self { nodes, ..Self::default() }
    }

    pub fn record(&self) -> Record {
        let usual = self.node(usize::MAX);
        let rank = |rank| {
            let mut faults = self.bad_ends.range((rank, 0)..(rank + 1, 0));
            let is_usual = !self.oddities.contains_key(&rank)
                && !faults.any(|(_, fault)| matches!(fault, EndFault::Broken | EndFault::Down));
            let node = if is_usual { usual.clone() } else { self.node(rank) };
            RankRecord { host: Some(format!("n{rank}")), node: Some(node), loss: None }
        };
        let mut ranks = Vec::from_iter((0..self.nodes).map(rank));
        let schedule = Schedule {
            tester: self,
            grade: &|rail, routes| grade(rail, routes, self.minimum),
            crosses_rails: self.crosses_rails,
            on_rail: &|_| (),
        };
        let routes = schedule.run(&ClusterPlan::new(&ranks));
        for (rank, each) in ranks.iter_mut().enumerate() {
            each.loss = self.is_lost(rank).then_some(Loss::Closed);
        }
        let is_cut_off = self.deadline.is_some_and(|last| self.rounds.get() > last);
        Record { routes, is_cut_off, ..Record::new(Scope::Cluster, ranks) }
    }

    fn node(&self, rank: usize) -> NodeRecord {
        let mut node = Inventory::with_rails(RAILS, false);
        match self.oddities.get(&rank) {
            Some(Oddity::LostGpu) => node.hide_gpu(RAILS - 1),
            Some(Oddity::FasterPorts) => {
                node.nics.iter_mut().for_each(|nic| nic.rate = Some(440.0))
            }
            Some(Oddity::OneMoreRail) => {
                node.add_gpu(Some(RAILS));
                node.add_nic(&format!("r{RAILS}"), Some(RAILS), CONNECTX_7);
            }
            Some(Oddity::Swapped(..)) | None => {}
        }
        let bad_ends = &self.bad_ends;
        let has = |nic: &str, fault| bad_ends.get(&(rank, rail_of(nic))) == Some(&fault);
        node.nics
            .iter_mut()
            .filter(|nic| has(&nic.name, EndFault::Down))
            .for_each(|nic| nic.go_down());
        let request = Request { minimum: self.minimum, ..Request::default() };
        simulate(&node, request, &|_, _, nic| has(nic, EndFault::Broken))
    }

    /// The rail whose switch this end's cable leads to.
    fn switch_of(&self, end: &End) -> usize {
        match (self.oddities.get(&end.rank), rail_of(&end.nic.name)) {
            (Some(&Oddity::Swapped(one, other)), rail) if rail == one => other,
            (Some(&Oddity::Swapped(one, other)), rail) if rail == other => one,
            (_, rail) => rail,
        }
    }

    fn route(&self, ends: [&End; 2], purpose: Purpose) -> RouteRecord {
        let faults =
            ends.map(|end| self.bad_ends.get(&(end.rank, rail_of(&end.nic.name))).copied());
        let [first, second] = ends.map(|end| end.rank);
        let gets_through = !faults.contains(&Some(EndFault::Drops))
            && !self.bad_routes.contains(&(
                first.min(second),
                first.max(second),
                self.switch_of(ends[0]),
            ))
            && self.island.contains(&first) == self.island.contains(&second)
            && (self.is_routed || self.switch_of(ends[0]) == self.switch_of(ends[1]));
        let wire = if faults.contains(&Some(EndFault::SlowWire)) { 39.0 } else { 365.0 };
        let end = |side: usize| {
            let gpu = if faults[side] == Some(EndFault::SlowPcie) { wire / 4.0 } else { wire };
            let mut measurement = Measurement { registered: true, ..Measurement::default() };
            if !gets_through {
                measurement = Measurement {
                    result: CaseResult::Timeout,
                    on_host_memory: true,
                    ..measurement
                };
            } else if faults.contains(&Some(EndFault::WrongBytes)) {
                measurement.result = CaseResult::DataMismatch;
            } else {
                let [gpu_write, gpu_read, host_write, host_read] =
                    [gpu, gpu, wire, wire].map(|rate| self.noisy(rate));
                let bandwidth =
                    Bandwidth { gpu_write, gpu_read, host_write, host_read, is_near_the_nic: true };
                measurement = Measurement {
                    result: CaseResult::DataOk,
                    bandwidth: Some(bandwidth),
                    ..measurement
                };
            }
            let task = Task::new(Trial::Bandwidth, ends[side].pairs[0], &Variables::new());
            let nic = ends[side].nic.name.clone();
            EndRecord {
                rank: ends[side].rank,
                nic,
                trials: vec![task.record(measurement, None)],
                was_interrupted: false,
                rise: Default::default(),
            }
        };
        let is_complete = !self.is_lost(first) && !self.is_lost(second);
        RouteRecord { purpose, ends: [0, 1].map(end), is_complete }
    }

    fn noisy(&self, rate: f64) -> f64 {
        rate * (1.0 - self.spread * self.noise.borrow_mut().as_mut().map_or(0.0, |rng| rng.f64()))
    }
}

impl Tester for Simulation {
    fn is_lost(&self, rank: usize) -> bool {
        self.deaths.get(&rank).is_some_and(|&round| round <= self.rounds.get())
    }

    fn test_round(&self, routes: &[[&End; 2]], purpose: Purpose) -> Vec<RouteRecord> {
        assert!(routes.iter().flatten().map(|end| end.rank).all_unique());
        self.rounds.set(self.rounds.get() + 1);
        let is_in_time = self.deadline.is_none_or(|last| self.rounds.get() <= last);
        routes.iter().filter(|_| is_in_time).map(|&ends| self.route(ends, purpose)).collect()
    }
}
