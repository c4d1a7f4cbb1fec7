//! Works out which of each node's rails are the same rail of the cluster.

use crate::peers::matching::same_rails;
use crate::peers::{Description, Rail};
use itertools::Itertools;
use std::cmp::Ordering;

/// One node's NIC on a rail.
#[derive(Clone, Copy)]
pub struct End {
    pub rank: usize,
    /// An index into the node's own list of rails.
    pub rail: usize,
    /// How many of its pairs passed the node's check of itself. An end with none is not tested.
    pub pairs: usize,
}

pub struct ClusterRail {
    /// The rail as one of the nodes has it.
    pub example: Rail,
    /// There is at most one for each node, in the order of the ranks.
    pub ends: Vec<End>,
}

/// `nodes` has the description of each rank that has one.
pub fn group_rails(nodes: &[Option<&Description>]) -> Vec<ClusterRail> {
    let present = || nodes.iter().flatten();
    let usual_count = commonest(present().map(|node| node.rails.len()).filter(|&count| count > 0));
    let Some(reference) = present().find(|node| Some(node.rails.len()) == usual_count) else {
        return Vec::new();
    };
    let new_rail = |rail: &Rail| ClusterRail { example: rail.clone(), ends: Vec::new() };
    let (mut usual, mut extra) = (Vec::from_iter(reference.rails.iter().map(new_rail)), Vec::new());
    for (rank, node) in nodes.iter().enumerate() {
        let Some(node) = node else { continue };
        let matched = same_rails(&reference.rails, &node.rails);
        let mut vacant =
            (0..usual.len()).filter(|&index| matched.iter().all(|pair| pair.0 != index));
        let mut extras_used = 0;
        for (index, rail) in node.rails.iter().enumerate() {
            let own_match = matched.iter().find(|pair| pair.1 == index).map(|pair| pair.0);
            let cluster_rail = match own_match.or_else(|| vacant.next()) {
                Some(position) => &mut usual[position],
                None => {
                    extras_used += 1;
                    if extra.len() < extras_used {
                        extra.push(new_rail(rail));
                    }
                    &mut extra[extras_used - 1]
                }
            };
            cluster_rail.ends.push(End { rank, rail: index, pairs: rail.pairs.into() });
        }
    }
    usual.extend(extra);
    usual
}

/// Of values that are equally common, the greatest is taken, since a fault lowers a count or a rate.
pub fn commonest<T: PartialOrd>(values: impl Iterator<Item = T>) -> Option<T> {
    let sorted = values.sorted_by(|one, other| one.partial_cmp(other).unwrap_or(Ordering::Equal));
    sorted.dedup_with_count().max_by_key(|(count, _)| *count).map(|(_, value)| value)
}
