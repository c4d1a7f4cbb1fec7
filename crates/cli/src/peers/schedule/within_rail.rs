//! The routes of one rail, in at most twelve rounds.
//!
//! 1. The ends form a ring, so that each is tested with two others.
//! 2. An end that has not worked is tried with ends that have, and one that has worked with only one
//!    other gets a second.
//! 3. If a route has failed, the groups of ends that nothing has joined yet are tried with each other.
//!    That tells ends which are bad from ends which are on an island.

use super::{Schedule, ring};
use crate::plan::cluster::ClusterRail;
use crate::plan::evidence::Evidence;
use crate::record::{Purpose, RouteRecord};
use itertools::Itertools;
use std::collections::BTreeSet;

const RETRY_ROUNDS: usize = 3;
const JOINING_ROUNDS: usize = 6;
/// A rail on which nothing works is given up sooner, since each of its rounds waits for a time-out.
const JOINING_ROUNDS_IN_VAIN: usize = 2;
/// An end that has never worked is retried until it has failed with this many good ones. One more
/// than its neighbours in the ring tells a bad end from two bad routes.
const ENOUGH_FAILURES: usize = 3;

impl Schedule<'_> {
    pub(super) fn test_rail(&self, rail: &ClusterRail) -> Vec<RouteRecord> {
        let usable = || Vec::from_iter(rail.ends.iter().positions(|end| self.can_test(end)));
        let test = |round: Vec<[usize; 2]>, purpose| {
            let routes = round.into_iter().map(|route| route.map(|end| &rail.ends[end]));
            self.test(&Vec::from_iter(routes), purpose)
        };
        let mut routes = Vec::new();
        for round in ring(&usable()) {
            routes.extend(test(round, Purpose::Sample));
        }
        for _ in 0..RETRY_ROUNDS {
            routes.extend(test(retries(&usable(), &self.evidence(rail, &routes)), Purpose::Retry));
        }
        for round in 0..JOINING_ROUNDS {
            let evidence = self.evidence(rail, &routes);
            let any = |has: fn(&Evidence, usize) -> bool| {
                (0..rail.ends.len()).any(|end| has(&evidence, end))
            };
            let is_in_vain = round >= JOINING_ROUNDS_IN_VAIN && !any(Evidence::has_right_bytes);
            if is_in_vain || !any(Evidence::has_failed) {
                break;
            }
            routes.extend(test(joins(&usable(), &evidence), Purpose::Retry));
        }
        routes
    }
}

fn retries(usable: &[usize], evidence: &Evidence) -> Vec<[usize; 2]> {
    let (good, doubtful): (Vec<usize>, Vec<usize>) =
        usable.iter().partition(|&&end| evidence.is_good(end));
    let unsettled =
        doubtful.iter().filter(|&&end| evidence.witnesses(end).count() < ENOUGH_FAILURES);
    let needy = unsettled.chain(good.iter().filter(|&&end| evidence.good_partners(end) < 2));
    // While no end is known to be good, the doubtful ones are tried with each other.
    let mut free =
        BTreeSet::from_iter(if good.is_empty() { &doubtful } else { &good }.iter().copied());
    let mut round = Vec::new();
    let mut busy = BTreeSet::new();
    for &end in needy {
        let opposite = (end + evidence.end_count() / 2) % evidence.end_count();
        let mut candidates = free.range(opposite..).chain(free.range(..opposite)).copied();
        let is_new = |&other: &usize| other != end && !evidence.partners(end).contains(&other);
        if !busy.contains(&end)
            && let Some(partner) = candidates.find(is_new)
        {
            round.push([end, partner]);
            for taken in [end, partner] {
                free.remove(&taken);
                busy.insert(taken);
            }
        }
    }
    round
}

/// Larger groups choose first. Lone ends meet their nearest ranks first, which tend to share a switch.
fn joins(usable: &[usize], evidence: &Evidence) -> Vec<[usize; 2]> {
    let groups = evidence.groups();
    let mut free = vec![Vec::new(); groups.members.len()];
    usable.iter().for_each(|&end| free[groups.of_end[end]].push(end));
    let mut round = Vec::new();
    for one in 0..free.len() {
        for other in one + 1..free.len() {
            if free[one].is_empty() {
                break;
            }
            if free[other].is_empty() || groups.are_apart(one, other) {
                continue;
            }
            let mut routes =
                free[one].iter().copied().cartesian_product(free[other].iter().copied());
            if let Some((ours, theirs)) =
                routes.find(|(ours, theirs)| !evidence.partners(*ours).contains(theirs))
            {
                round.push([ours, theirs]);
                free[one].retain(|&end| end != ours);
                free[other].retain(|&end| end != theirs);
            }
        }
    }
    round
}
