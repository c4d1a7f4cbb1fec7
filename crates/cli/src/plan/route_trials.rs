//! The trials of one route between two nodes.

use super::Pair;
use super::cluster::End;
use crate::clients;
use crate::record::{Client, Purpose, Trial};
use itertools::Itertools;

#[derive(Clone, Copy)]
pub struct RouteTrial<'a> {
    pub trial: Trial,
    pub pairs: [Pair<'a>; 2],
    /// The client whose settings replace the usual ones.
    pub client: Option<Client>,
}

pub fn of_route<'a>(
    ends: [&End<'a>; 2],
    purpose: Purpose,
    measures_bandwidth: bool,
) -> Vec<RouteTrial<'a>> {
    let is_within_a_rail = matches!(purpose, Purpose::Sample | Purpose::Retry);
    let kinds = [
        Some(Trial::Exchange),
        (is_within_a_rail && measures_bandwidth).then_some(Trial::Bandwidth),
    ];
    let turns = if is_within_a_rail {
        // The end with fewer GPUs on this rail goes round again.
        let count = ends[0].pairs.len().max(ends[1].pairs.len());
        Vec::from_iter((0..count).map(|turn| ends.map(|end| end.pairs[turn % end.pairs.len()])))
    } else {
        let nearest = |end: &End<'a>| end.pairs.iter().copied().max_by_key(Pair::nearness);
        vec![ends.map(|end| nearest(end).expect("the end is usable"))]
    };
    let mut trials = Vec::new();
    for &pairs in &turns {
        trials.extend(kinds.into_iter().flatten().map(|trial| RouteTrial {
            trial,
            pairs,
            client: None,
        }));
    }
    // A client that has failed on its own node would only cost the partner a time-out.
    let in_use = ends.iter().flat_map(|end| clients::in_use(&end.inventory.host)).unique();
    for client in
        in_use.filter(|client| ends.iter().all(|end| !end.failed_clients.contains(client)))
    {
        let is_needed = |&trial: &Trial| {
            ends.iter()
                .any(|end| clients::needs_own_trial(client, &end.inventory.host, end.nic, trial))
        };
        let pairs = turns[turns.len() - 1];
        let own = kinds.into_iter().flatten().filter(is_needed);
        trials.extend(own.map(|trial| RouteTrial { trial, pairs, client: Some(client) }));
    }
    trials
}
