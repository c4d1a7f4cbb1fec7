//! What the routes of one rail show together: who works with whom. Further routes are planned from
//! this, and faults are located from it.

use super::cluster::ClusterRail;
use crate::record::{Purpose, RouteRecord};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A route within one rail.
#[derive(Clone, Copy)]
pub struct RailRoute<'a> {
    /// Its index among the routes that it was picked from.
    pub index: usize,
    /// Indices into the rail's ends.
    pub ends: [usize; 2],
    pub record: &'a RouteRecord,
}

pub fn routes_of<'a>(rail: &ClusterRail, routes: &'a [RouteRecord]) -> Vec<RailRoute<'a>> {
    let mut found = Vec::new();
    for (index, record) in routes.iter().enumerate() {
        if matches!(record.purpose, Purpose::Sample | Purpose::Retry)
            && let [Some(first), Some(second)] =
                record.ends.each_ref().map(|end| rail.position(end))
        {
            found.push(RailRoute { index, ends: [first, second], record });
        }
    }
    found
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Good,
    Slow,
    Failed,
    Unknown,
}

/// For each end, its partners and the health of the route to each.
pub struct Evidence(Vec<Vec<(usize, Health)>>);

impl Evidence {
    pub fn new(rail: &ClusterRail, routes: &[RailRoute], health: &[Health]) -> Self {
        let mut partners = vec![Vec::new(); rail.ends.len()];
        for (&RailRoute { ends: [first, second], .. }, &health) in routes.iter().zip(health) {
            if health != Health::Unknown {
                partners[first].push((second, health));
                partners[second].push((first, health));
            }
        }
        Self(partners)
    }

    pub fn end_count(&self) -> usize {
        self.0.len()
    }

    fn partners_with(&self, end: usize, wanted: &[Health]) -> impl Iterator<Item = usize> {
        self.0[end]
            .iter()
            .filter(|(_, health)| wanted.contains(health))
            .map(|(partner, _)| *partner)
    }

    pub fn partners(&self, end: usize) -> impl Iterator<Item = usize> {
        self.0[end].iter().map(|(partner, _)| *partner)
    }

    pub fn good_partners(&self, end: usize) -> usize {
        self.partners_with(end, &[Health::Good]).count()
    }

    pub fn is_good(&self, end: usize) -> bool {
        self.good_partners(end) > 0
    }

    /// The partners with which this end has moved the right bytes, at whatever speed.
    fn reached(&self, end: usize) -> impl Iterator<Item = usize> {
        self.partners_with(end, &[Health::Good, Health::Slow])
    }

    pub fn has_right_bytes(&self, end: usize) -> bool {
        self.reached(end).next().is_some()
    }

    pub fn has_failed(&self, end: usize) -> bool {
        self.partners_with(end, &[Health::Failed]).next().is_some()
    }

    /// The partners that were bad with this end, and that are good with others.
    pub fn witnesses(&self, end: usize) -> impl Iterator<Item = usize> {
        let bad = self.partners_with(end, &[Health::Slow, Health::Failed]);
        bad.filter(|&partner| self.is_good(partner))
    }

    /// Sorts the ends into groups that right bytes have joined, directly or through others.
    pub fn groups(&self) -> Groups {
        let mut members = Vec::new();
        let mut is_placed = vec![false; self.end_count()];
        for first in 0..self.end_count() {
            let mut group = Vec::new();
            let mut waiting = vec![first];
            while let Some(end) = waiting.pop() {
                if !std::mem::replace(&mut is_placed[end], true) {
                    group.push(end);
                    waiting.extend(self.reached(end));
                }
            }
            group.sort();
            members.extend((!group.is_empty()).then_some(group));
        }
        members.sort_by_key(|group| Reverse(group.len()));

        let mut of_end = vec![0; self.end_count()];
        for (index, group) in members.iter().enumerate() {
            group.iter().for_each(|&end| of_end[end] = index);
        }
        let mut failures = BTreeMap::new();
        for end in 0..self.end_count() {
            for partner in self.partners_with(end, &[Health::Failed]) {
                *failures.entry((of_end[end], of_end[partner])).or_default() += 1;
            }
        }
        Groups { members, of_end, failures }
    }
}

pub struct Groups {
    /// The largest group comes first.
    pub members: Vec<Vec<usize>>,
    pub of_end: Vec<usize>,
    failures: BTreeMap<(usize, usize), usize>,
}

impl Groups {
    /// Whether this end works with the rail's largest group.
    pub fn is_in_the_main(&self, end: usize) -> bool {
        self.of_end[end] == 0 && self.size_at(end) > 1
    }

    /// Whether this end works with no other, or only on a lesser island.
    pub fn is_stranded(&self, end: usize) -> bool {
        self.size_at(end) == 1 || self.are_apart(0, self.of_end[end])
    }

    pub fn size_at(&self, end: usize) -> usize {
        self.members[self.of_end[end]].len()
    }

    /// Between two groups of several ends, one failure may be only a bad route.
    pub fn are_apart(&self, one: usize, other: usize) -> bool {
        let needed = self.members[one].len().min(self.members[other].len()).min(2);
        one != other && self.failures.get(&(one, other)).is_some_and(|&count| count >= needed)
    }
}
