//! How a node's GPUs and rails are spread over the PCI bus. Nodes are built evenly, which is what lets
//! one show by itself that a card is surplus or missing.

use crate::record::{Nic, Place};
use itertools::Itertools;
use std::collections::BTreeMap;

/// The devices under one PCIe switch, or on a bus with no bridges, on one root bus.
#[derive(Default)]
pub struct Group<'a> {
    pub gpus: Vec<&'a Place>,
    pub rails: Vec<&'a Nic>,
}

pub struct Shape<'a> {
    pub groups: BTreeMap<Option<&'a str>, Group<'a>>,
    pub gpu_count: usize,
}

impl<'a> Shape<'a> {
    pub fn new(gpus: &[&'a Place], rails: &[&'a Nic]) -> Self {
        let mut groups: BTreeMap<_, Group> = BTreeMap::new();
        for &gpu in gpus {
            groups.entry(gpu.group()).or_default().gpus.push(gpu);
        }
        for &nic in rails {
            groups.entry(nic.place.group()).or_default().rails.push(nic);
        }
        Self { groups, gpu_count: gpus.len() }
    }

    pub fn group_of(&self, place: &Place) -> Option<&Group<'a>> {
        let is_it = |(name, _): &(&Option<&str>, _)| **name == place.group();
        self.groups.iter().find(is_it).map(|(_, group)| group)
    }

    /// The groups that have both a GPU and a rail. One root bus that holds everything tells nothing.
    pub fn served(&self) -> impl Iterator<Item = &Group<'a>> {
        let with_gpus = self.groups.values().filter(|group| !group.gpus.is_empty()).count();
        let is_telling = move |gpu: &Place| !gpu.path.bridges().is_empty() || with_gpus > 1;
        let known = self.groups.iter().filter(|(name, _)| name.is_some()).map(|(_, group)| group);
        known.filter(move |group| {
            !group.rails.is_empty() && group.gpus.first().is_some_and(|gpu| is_telling(gpu))
        })
    }

    fn served_gpus(&self) -> usize {
        self.served().map(|group| group.gpus.len()).sum()
    }

    pub fn serves_half_of_the_gpus(&self) -> bool {
        self.served_gpus() > 0 && 2 * self.served_gpus() >= self.gpu_count
    }

    /// Whether each GPU is evidently meant to have rails in its own group.
    pub fn is_regular(&self) -> bool {
        self.served_gpus() > 0 && 3 * self.served_gpus() >= 2 * self.gpu_count
    }

    /// What most served groups have. In a tie, a count that makes the node even wins, and then the
    /// greater, since a fault only lowers a count.
    pub fn usual(&self, count: impl Fn(&Group) -> usize) -> usize {
        let groups = self.groups.values().filter(|group| !group.gpus.is_empty()).count();
        let frequencies = self.served().map(count).counts().into_iter();
        let rank = |&(count, frequency): &(usize, usize)| {
            (frequency, is_even(self.gpu_count, count * groups), count)
        };
        frequencies.max_by_key(rank).map_or(0, |(count, _)| count)
    }
}

impl Group<'_> {
    pub fn cards(&self) -> usize {
        card_count(&self.rails)
    }

    /// Two virtual functions of one physical function count once.
    pub fn functions(&self) -> usize {
        self.rails.iter().map(|nic| nic.card_and_function()).unique().count()
    }
}

pub fn card_count(nics: &[&Nic]) -> usize {
    nics.iter().map(|nic| nic.card()).unique().count()
}

/// Whether each GPU has as many cards as the next, or each card as many GPUs.
pub fn is_even(gpus: usize, cards: usize) -> bool {
    gpus.min(cards) > 0 && gpus.max(cards).is_multiple_of(gpus.min(cards))
}
