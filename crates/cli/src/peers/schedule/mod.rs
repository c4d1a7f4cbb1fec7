//! Decides who is tested with whom, in a number of rounds that does not grow with the cluster.

mod across_rails;
mod within_rail;

use crate::plan::cluster::{ClusterPlan, ClusterRail, End};
use crate::plan::evidence::{Evidence, Health, RailRoute, routes_of};
use crate::record::{Purpose, RouteRecord};
use itertools::Itertools;

pub trait Tester {
    fn is_lost(&self, rank: usize) -> bool;

    /// Tests these routes at once. No node is in two of them. It gives none after the deadline.
    fn test_round(&self, routes: &[[&End; 2]], purpose: Purpose) -> Vec<RouteRecord>;
}

pub struct Schedule<'s> {
    pub tester: &'s dyn Tester,
    /// This gives the health of each of a rail's routes so far.
    pub grade: &'s dyn Fn(&ClusterRail, &[RailRoute]) -> Vec<Health>,
    pub crosses_rails: bool,
    pub on_rail: &'s dyn Fn(&ClusterRail),
}

impl Schedule<'_> {
    pub fn run(&self, plan: &ClusterPlan) -> Vec<RouteRecord> {
        let mut routes = Vec::new();
        let mut rails = Vec::new();
        for rail in &plan.rails {
            (self.on_rail)(rail);
            let tested = self.test_rail(rail);
            rails.push((rail, self.evidence(rail, &tested)));
            routes.extend(tested);
        }
        routes.extend(self.probe_for_swapped_cables(&rails));
        if self.crosses_rails {
            routes.extend(self.cross_rails(&rails, plan.nodes.len()));
        }
        routes
    }

    fn evidence(&self, rail: &ClusterRail, tested: &[RouteRecord]) -> Evidence {
        let routes = routes_of(rail, tested);
        Evidence::new(rail, &routes, &(self.grade)(rail, &routes))
    }

    fn can_test(&self, end: &End) -> bool {
        end.is_usable() && !self.tester.is_lost(end.rank)
    }

    fn test(&self, round: &[[&End; 2]], purpose: Purpose) -> Vec<RouteRecord> {
        if round.is_empty() { Vec::new() } else { self.tester.test_round(round, purpose) }
    }
}

/// The links of a ring, in up to three rounds. Neighbours in the ring are half the cluster apart, so
/// that routes leave their leaf switch.
fn ring(members: &[usize]) -> Vec<Vec<[usize; 2]>> {
    let (lower, upper) = members.split_at(members.len().div_ceil(2));
    let order = Vec::from_iter(lower.iter().interleave(upper).copied());
    let links = if order.len() > 2 { order.len() } else { order.len() / 2 };
    let mut rounds = vec![Vec::new(); 3];
    for link in 0..links {
        let next = (link + 1) % order.len();
        // In a ring of odd length, the last link meets the first.
        let round = if next == 0 && link % 2 == 0 { 2 } else { link % 2 };
        rounds[round].push([order[link], order[next]]);
    }
    rounds.retain(|round| !round.is_empty());
    rounds
}
