//! Decides who is tested with whom on one rail, in at most six rounds for any number of nodes.
//!
//! The ends first form a ring, so that each is tested with two others. Then an end that has not worked
//! is tried with ends that have, and an end that has worked with only one other gets a second.

use super::{End, PairSpeed};
use crate::explanation::Explanation;
use itertools::Itertools;
use std::collections::BTreeSet;

const RETRY_ROUNDS: usize = 3;
/// An end that has never worked is retried until it has failed with this many good ones. One more
/// than its neighbours in the ring tells a bad end from two bad routes.
const ENOUGH_FAILURES: usize = 3;

pub trait Tester {
    fn is_lost(&self, rank: usize) -> bool;

    /// Tests these routes at once. No node is in two of them.
    fn test_round(&self, routes: &[[End; 2]]) -> Vec<RouteResult>;
}

/// Each array has an entry for each end.
pub enum RouteResult {
    Passed([Vec<PairSpeed>; 2]),
    Failed([Option<Explanation>; 2]),
    NodeLost,
}

pub struct TestedRoute {
    /// Indices into the rail's ends.
    pub ends: [usize; 2],
    pub is_retry: bool,
    pub result: RouteResult,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Health {
    Good,
    /// The route fails, or is slow.
    Bad,
    Unknown,
}

/// The partners with which each end has had a good route, and a bad one.
pub struct Evidence {
    good: Vec<Vec<usize>>,
    bad: Vec<Vec<usize>>,
}

impl Evidence {
    pub fn new(ends: usize, routes: &[TestedRoute], health: &[Health]) -> Self {
        let mut evidence = Self { good: vec![Vec::new(); ends], bad: vec![Vec::new(); ends] };
        for (&TestedRoute { ends: [first, second], .. }, health) in routes.iter().zip(health) {
            let partners = match health {
                Health::Good => &mut evidence.good,
                Health::Bad => &mut evidence.bad,
                Health::Unknown => continue,
            };
            partners[first].push(second);
            partners[second].push(first);
        }
        evidence
    }

    pub fn is_good(&self, end: usize) -> bool {
        !self.good[end].is_empty()
    }

    pub fn partners(&self, end: usize) -> impl Iterator<Item = usize> {
        self.good[end].iter().chain(&self.bad[end]).copied()
    }

    /// The partners that failed with this end, and that work with others.
    pub fn witnesses(&self, end: usize) -> impl Iterator<Item = usize> {
        self.bad[end].iter().copied().filter(|&partner| self.is_good(partner))
    }
}

/// `grade` gives the health of each of the routes so far.
pub fn test_rail(
    ends: &[End],
    tester: &impl Tester,
    grade: impl Fn(&[TestedRoute]) -> Vec<Health>,
) -> Vec<TestedRoute> {
    let usable = || {
        Vec::from_iter(
            (0..ends.len()).filter(|&end| ends[end].pairs > 0 && !tester.is_lost(ends[end].rank)),
        )
    };
    let test = |round: Vec<[usize; 2]>, is_retry| {
        let results = tester
            .test_round(&Vec::from_iter(round.iter().map(|route| route.map(|end| ends[end]))));
        round.into_iter().zip(results).map(move |(ends, result)| TestedRoute {
            ends,
            is_retry,
            result,
        })
    };
    let mut routes =
        Vec::from_iter(ring(&usable()).into_iter().flat_map(|round| test(round, false)));
    for _ in 0..RETRY_ROUNDS {
        let round = retries(&usable(), &Evidence::new(ends.len(), &routes, &grade(&routes)));
        if round.is_empty() {
            break;
        }
        routes.extend(test(round, true));
    }
    routes
}

/// Neighbours in the ring are half the cluster apart, so that routes leave their leaf switch.
fn ring(ends: &[usize]) -> Vec<Vec<[usize; 2]>> {
    let (lower, upper) = ends.split_at(ends.len().div_ceil(2));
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

fn retries(usable: &[usize], evidence: &Evidence) -> Vec<[usize; 2]> {
    let (good, doubtful): (Vec<usize>, Vec<usize>) =
        usable.iter().partition(|&&end| evidence.is_good(end));
    let unsettled =
        doubtful.iter().filter(|&&end| evidence.witnesses(end).count() < ENOUGH_FAILURES);
    let needy = unsettled.chain(good.iter().filter(|&&end| evidence.good[end].len() < 2));
    // While no end is known to be good, the doubtful ones are tried with each other.
    let mut free =
        BTreeSet::from_iter(if good.is_empty() { &doubtful } else { &good }.iter().copied());
    let (mut round, mut busy) = (Vec::new(), BTreeSet::new());
    for &end in needy {
        let opposite = (end + evidence.good.len() / 2) % evidence.good.len();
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
