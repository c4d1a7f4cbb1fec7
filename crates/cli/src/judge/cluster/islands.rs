//! Finds groups of nodes that work among themselves and not with each other. No host is to blame for that.

use super::TestedRail;
use super::across_rails::Swapped;
use crate::judge::Status::Failure;
use crate::judge::finding::about;
use crate::judge::{Code, Report, Subject};
use itertools::Itertools;
use std::collections::BTreeMap;

const MOST_HOSTS_NAMED: usize = 16;

/// The island of each of a rail's ends that is on one.
pub struct Islands(BTreeMap<usize, usize>);

impl Islands {
    pub fn part(&self, ends: [usize; 2]) -> bool {
        matches!(ends.map(|end| self.0.get(&end)), [Some(one), Some(other)] if one != other)
    }
}

/// Gives the islands of each rail. Rails whose islands hold the same nodes share one finding.
pub fn judge(report: &mut Report, rails: &[TestedRail], swapped: &Swapped) -> Vec<Islands> {
    let mut rails_by_islands: BTreeMap<Vec<Vec<usize>>, Vec<&str>> = BTreeMap::new();
    let mut found = Vec::new();
    for TestedRail { rail, groups, .. } in rails {
        let is_island = |(index, ends): &(usize, &Vec<usize>)| {
            ends.len() > 1 && (*index == 0 || groups.are_apart(0, *index))
        };
        let islands = Vec::from_iter(groups.members.iter().enumerate().filter(is_island));
        let is_explained =
            |ends: &Vec<usize>| ends.iter().all(|&end| swapped.contains(&rail.ends[end]));
        let unexplained = islands.iter().map(|(_, ends)| *ends).filter(|ends| !is_explained(ends));
        let ranks = Vec::from_iter(
            unexplained.map(|ends| ends.iter().map(|&end| rail.ends[end].rank).collect()),
        );
        if ranks.len() > 1 {
            rails_by_islands.entry(ranks).or_default().push(rail.name);
        }
        let members =
            islands.into_iter().flat_map(|(index, ends)| ends.iter().map(move |&end| (end, index)));
        found.push(Islands(members.collect()));
    }
    for (islands, rails) in rails_by_islands {
        let describe = |ranks: &Vec<usize>| {
            let names = ranks
                .iter()
                .take(MOST_HOSTS_NAMED)
                .map(|&rank| report.nodes[rank].name())
                .join(", ");
            let more = if ranks.len() > MOST_HOSTS_NAMED { ", ..." } else { "" };
            format!("{} nodes ({names}{more})", ranks.len())
        };
        let reason = format!(
            "the fabric is in {} islands, each of which works within itself and reaches no other: {}",
            islands.len(),
            islands.iter().map(describe).join("; ")
        );
        let cure = "Check the links and the routing between those islands' switches, and their VLANs and partitions";
        let subject = Subject::Nics(rails.into_iter().map(Into::into).collect());
        report.findings.push(about(Code::Islands, "fabric").on(subject).is(Failure, reason, cure));
    }
    found
}
