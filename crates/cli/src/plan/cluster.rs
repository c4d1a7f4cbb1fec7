//! Works out which of each node's rails are the same rail of the cluster.

use super::matching::{NIC_KEYS, counterparts};
use super::{Pair, Plan};
use crate::clients;
use crate::record::{
    Client, EndRecord, Inventory, Nic, NodeRecord, Outcome, PairRecord, RankRecord,
};
use itertools::Itertools;
use std::cmp::Ordering;

pub struct ClusterPlan<'a> {
    /// The plan of each rank that has a record.
    pub nodes: Vec<Option<Plan<'a>>>,
    /// The rails that most nodes have come first.
    pub rails: Vec<ClusterRail<'a>>,
}

pub struct ClusterRail<'a> {
    /// The rail's name on one of the nodes.
    pub name: &'a str,
    /// There is at most one for each node, in the order of the ranks, and then the stand-in.
    pub ends: Vec<End<'a>>,
    /// Whether fewer than half of the nodes have this rail.
    pub is_extra: bool,
}

/// One node's NIC on a rail.
#[derive(Clone)]
pub struct End<'a> {
    pub rank: usize,
    pub inventory: &'a Inventory,
    pub nic: &'a Nic,
    /// The pairs that moved the right bytes by themselves. Only these are tested with other nodes,
    /// so that a known fault costs no partner a time-out.
    pub pairs: Vec<Pair<'a>>,
    /// The clients whose settings fail on this NIC by itself.
    pub failed_clients: Vec<Client>,
    /// `--all-pairs` adds the front-end NICs, which no client would cross with a rail.
    pub is_front_end: bool,
    /// Whether it is of another rail, and here only because this one works on a single node.
    pub is_stand_in: bool,
}

impl<'a> ClusterPlan<'a> {
    pub fn new(ranks: &'a [RankRecord]) -> Self {
        let mut nodes = Vec::new();
        let mut ends = Vec::new();
        for (rank, RankRecord { node, .. }) in ranks.iter().enumerate() {
            let plan =
                node.as_ref().map(|node| Plan::new(&node.inventory, &node.request.selection));
            if let Some((node, plan)) = node.as_ref().zip(plan.as_ref())
                && !plan.pairs.is_empty()
            {
                ends.push(Vec::from_iter(
                    plan.rails.iter().map(|nic| End::new(rank, node, plan, nic)),
                ));
            }
            nodes.push(plan);
        }
        let mut rails = group(ends);
        for index in 0..rails.len() {
            let stand_in = stand_in_for(&rails[index], &rails);
            rails[index].ends.extend(stand_in);
        }
        Self { nodes, rails }
    }
}

/// Whether the routes from one rail to another are tested: on request, or for a named client that uses them.
pub fn crosses_rails(ranks: &[RankRecord]) -> bool {
    ranks.iter().filter_map(|rank| rank.node.as_ref()).any(|node| {
        let host = &node.inventory.host;
        node.request.selection.all_pairs
            || host.clients.iter().any(|&client| clients::crosses_rails(client, host))
    })
}

impl<'a> End<'a> {
    fn new(rank: usize, node: &'a NodeRecord, plan: &Plan<'a>, nic: &'a Nic) -> Self {
        let moves_bytes = |pair: &Pair| {
            let record = node.pair(pair.gpu.probe.id, &pair.nic.name);
            pair.has_nic(nic)
                && (record.is_some_and(PairRecord::moves_bytes) || node.may_not_loop(&nic.name))
        };
        let of_clients = node.client_trials.iter().filter(|trial| trial.nic == nic.name);
        let failed = of_clients.filter(|trial| trial.outcome() == Outcome::Fails);
        Self {
            rank,
            inventory: &node.inventory,
            nic,
            pairs: plan.pairs.iter().copied().filter(moves_bytes).collect(),
            failed_clients: failed.filter_map(|trial| trial.client).collect(),
            is_front_end: !plan.is_rail(nic),
            is_stand_in: false,
        }
    }

    pub fn is_usable(&self) -> bool {
        !self.pairs.is_empty()
    }
}

impl<'a> ClusterRail<'a> {
    pub fn own_ends(&self) -> &[End<'a>] {
        &self.ends[..self.ends.len() - usize::from(self.has_stand_in())]
    }

    pub fn has_stand_in(&self) -> bool {
        self.ends.last().is_some_and(|end| end.is_stand_in)
    }

    pub fn end_of(&self, rank: usize) -> Option<&End<'a>> {
        self.index_of(rank).map(|index| &self.ends[index])
    }

    /// The index in `ends` of a route's end, if that is on this rail.
    pub fn position(&self, end: &EndRecord) -> Option<usize> {
        let is_it = |&index: &usize| {
            (self.ends[index].rank, &self.ends[index].nic.name) == (end.rank, &end.nic)
        };
        self.index_of(end.rank).filter(is_it).or(Some(self.ends.len() - 1).filter(is_it))
    }

    fn index_of(&self, rank: usize) -> Option<usize> {
        self.own_ends().binary_search_by_key(&rank, |end| end.rank).ok()
    }
}

/// `nodes` has the ends of each node.
fn group(nodes: Vec<Vec<End>>) -> Vec<ClusterRail> {
    let usual_count = commonest(nodes.iter().map(Vec::len));
    let reference = nodes.iter().find(|ends| Some(ends.len()) == usual_count);
    let reference = Vec::from_iter(reference.into_iter().flatten().map(|end| end.nic));
    let node_count = nodes.len();
    let mut rails = vec![Vec::new(); reference.len()];
    for ends in nodes {
        let matched =
            counterparts(&reference, &Vec::from_iter(ends.iter().map(|end| end.nic)), &NIC_KEYS);
        // A NIC with no match takes the place of a rail that its node lacks, or else a new one.
        let mut vacant = (0..).filter(|&rail| !matched.contains(&Some(rail)));
        for (end, rail) in ends.into_iter().zip(&matched) {
            let rail = rail.or_else(|| vacant.next()).expect("the range is endless");
            rails.resize(rails.len().max(rail + 1), Vec::new());
            rails[rail].push(end);
        }
    }
    let mut grouped = Vec::new();
    for (index, ends) in rails.into_iter().enumerate() {
        let example = reference.get(index).copied().unwrap_or(ends[0].nic);
        grouped.push(ClusterRail {
            name: &example.name,
            is_extra: 2 * ends.len() < node_count,
            ends,
        });
    }
    grouped
}

/// A rail that works on only one node is still tested, with another node's first rail that works.
fn stand_in_for<'a>(rail: &ClusterRail, rails: &[ClusterRail<'a>]) -> Option<End<'a>> {
    let only = rail.ends.iter().filter(|end| end.is_usable()).exactly_one().ok()?;
    let mut all = rails.iter().flat_map(ClusterRail::own_ends);
    let other = all.find(|end| end.is_usable() && !end.is_front_end && end.rank != only.rank)?;
    Some(End { is_stand_in: true, ..other.clone() })
}

/// Of values that are equally common, the greatest is taken, since a fault lowers a count or a rate.
pub fn commonest<T: PartialOrd>(values: impl Iterator<Item = T>) -> Option<T> {
    let sorted = values.sorted_by(|one, other| one.partial_cmp(other).unwrap_or(Ordering::Equal));
    sorted.dedup_with_count().max_by_key(|(count, _)| *count).map(|(_, value)| value)
}
