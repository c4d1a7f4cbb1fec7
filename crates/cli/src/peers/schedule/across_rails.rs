//! The routes from one rail to another.

use super::{Schedule, ring};
use crate::plan::cluster::{ClusterRail, End};
use crate::plan::evidence::Evidence;
use crate::record::{Purpose, RouteOutcome, RouteRecord};
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};

/// A node with more dead rails than this has another fault than swapped cables.
const MOST_SWAPPED: usize = 4;
/// This many rounds try each two of those rails with each other.
const PROBING_ROUNDS: usize = MOST_SWAPPED * (MOST_SWAPPED - 1) / 2;

/// A rail, and what its own routes have shown.
type TestedRail<'r, 'a> = (&'r ClusterRail<'a>, Evidence);

/// One of a node's ends that is dead on its own rail, and the rail that it is to be tried on.
#[derive(Clone, Copy)]
struct Probe {
    rank: usize,
    own_rail: usize,
    other_rail: usize,
}

impl Schedule<'_> {
    /// Each two dead rails of a node are tried one way, and the other way too if that works.
    pub(super) fn probe_for_swapped_cables(&self, rails: &[TestedRail]) -> Vec<RouteRecord> {
        let mut dead_rails: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        let mut partners = Vec::new();
        for (index, (rail, evidence)) in rails.iter().enumerate() {
            let groups = evidence.groups();
            let usable = rail.own_ends().iter().enumerate().filter(|(_, end)| self.can_test(end));
            let (mut working, mut others): (Vec<_>, Vec<_>) =
                usable.partition(|(end, _)| groups.is_in_the_main(*end));
            // Of two nodes neither is known to work, so the second is taken as the partner.
            if working.is_empty() && others.len() == 2 {
                working.extend(others.pop());
            }
            // Nodes whose cables are all swapped alike work with each other, as an island.
            let is_dead = |end| {
                groups.is_stranded(end) && (evidence.has_failed(end) || groups.size_at(end) > 1)
            };
            for (_, end) in others.into_iter().filter(|(end, _)| is_dead(*end)) {
                dead_rails.entry(end.rank).or_default().push(index);
            }
            partners.push(Vec::from_iter(working.into_iter().map(|(_, end)| end)));
        }
        let mut probes = Vec::new();
        for (rank, dead) in dead_rails.into_iter().filter(|(_, dead)| dead.len() <= MOST_SWAPPED) {
            let both = dead.into_iter().tuple_combinations();
            probes.extend(both.map(|(own_rail, other_rail)| Probe { rank, own_rail, other_rail }));
        }
        let mut tested = self.probe(probes, rails, &partners);
        let worked = tested.iter().filter(|(_, route)| route.outcome() == RouteOutcome::Works);
        let mirrored = worked.map(|(probe, _)| Probe {
            own_rail: probe.other_rail,
            other_rail: probe.own_rail,
            ..*probe
        });
        tested.extend(self.probe(mirrored.collect(), rails, &partners));
        tested.into_iter().map(|(_, route)| route).collect()
    }

    /// `partners` has the ends of each rail that a probe may go to.
    fn probe<'a>(
        &self,
        mut waiting: Vec<Probe>,
        rails: &[TestedRail<'_, 'a>],
        partners: &[Vec<&End<'a>>],
    ) -> Vec<(Probe, RouteRecord)> {
        let mut tested = Vec::new();
        for _ in 0..PROBING_ROUNDS {
            let mut probes = Vec::new();
            let mut round = Vec::new();
            let mut busy = BTreeSet::new();
            for probe in std::mem::take(&mut waiting) {
                let end = rails[probe.own_rail].0.end_of(probe.rank);
                let is_free =
                    |other: &&&End| other.rank != probe.rank && !busy.contains(&other.rank);
                match end.zip(partners[probe.other_rail].iter().find(is_free)) {
                    Some((end, &partner)) if busy.insert(probe.rank) => {
                        busy.insert(partner.rank);
                        probes.push(probe);
                        round.push([end, partner]);
                    }
                    _ => waiting.push(probe),
                }
            }
            tested.extend(probes.into_iter().zip(self.test(&round, Purpose::Probe)));
        }
        tested
    }

    /// On each link of a ring of the nodes, every rail is tried with the rail some places further on.
    /// The links share out those distances, so that each two rails meet somewhere in both directions.
    pub(super) fn cross_rails(&self, rails: &[TestedRail], ranks: usize) -> Vec<RouteRecord> {
        let mut working: Vec<BTreeMap<usize, &End>> = Vec::new();
        for (rail, evidence) in rails {
            let ends = rail.own_ends().iter().enumerate();
            let ends =
                ends.filter(|(index, end)| evidence.has_right_bytes(*index) && !end.is_front_end);
            working.push(ends.map(|(_, end)| (end.rank, end)).collect());
        }
        working.retain(|ends| !ends.is_empty());
        let takes_part = |rank: &usize| {
            working.iter().any(|ends| ends.contains_key(rank)) && !self.tester.is_lost(*rank)
        };
        let ring = ring(&Vec::from_iter((0..ranks).filter(takes_part)));
        let distances = working.len().saturating_sub(1);

        let mut routes = Vec::new();
        let mut links_used = 0;
        for (index, links) in ring.iter().cycle().enumerate() {
            if distances == 0 || (index >= ring.len() && links_used >= distances) {
                break;
            }
            for rail in 0..working.len() {
                let route = |(link, [first, second]): (usize, &[usize; 2])| {
                    let other = (rail + 1 + (links_used + link) % distances) % working.len();
                    Some([*working[rail].get(first)?, *working[other].get(second)?])
                };
                let round = Vec::from_iter(links.iter().enumerate().filter_map(route));
                routes.extend(self.test(&round, Purpose::Crossing));
            }
            links_used += links.len();
        }
        routes
    }
}
