//! Judges the routes from one rail to another: those that look for swapped cables, and `--all-pairs`.

use super::TestedRail;
use super::routes::{Culprit, JudgedRoute, RouteEnd};
use crate::clients;
use crate::judge::Status::Failure;
use crate::judge::finding::about;
use crate::judge::{Code, Finding, Report, Subject};
use crate::plan::cluster::{ClusterRail, End};
use crate::record::{Client, Purpose, RouteOutcome};
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};

/// For each rank with swapped cables, the NICs concerned, and the rail that each reaches.
pub struct Swapped<'a>(BTreeMap<usize, BTreeMap<&'a str, &'a str>>);

impl Swapped<'_> {
    pub fn contains(&self, end: &End) -> bool {
        self.0.get(&end.rank).is_some_and(|nics| nics.contains_key(&*end.nic.name))
    }
}

/// The index of an end among a rail's own.
fn place_on(rail: &ClusterRail, end: &RouteEnd) -> Option<usize> {
    rail.position(end.record).filter(|&index| !rail.ends[index].is_stand_in)
}

pub fn judge_probes<'a>(report: &mut Report<'a>, rails: &[TestedRail<'_, 'a>]) -> Swapped<'a> {
    let rail_of = |end: &RouteEnd| {
        rails.iter().find_map(|tested| Some((tested, place_on(tested.rail, end)?)))
    };
    let mut swapped: BTreeMap<usize, BTreeMap<&str, &str>> = BTreeMap::new();
    let mut undecided = BTreeSet::new();
    for JudgedRoute { record, ends, .. } in &report.routes {
        if record.purpose != Purpose::Probe || record.outcome() != RouteOutcome::Works {
            continue;
        }
        for [near, far] in [[ends[0], ends[1]], [ends[1], ends[0]]] {
            let Some(((own, end), (other, partner))) = rail_of(&near).zip(rail_of(&far)) else {
                continue;
            };
            if own.groups.is_stranded(end) {
                swapped
                    .entry(near.record.rank)
                    .or_default()
                    .insert(&near.nic.name, other.rail.name);
                let is_outnumbered = other.groups.size_at(partner) > own.groups.size_at(end);
                undecided.extend((!is_outnumbered).then_some(near.record.rank));
            }
        }
    }
    for (&rank, nics) in &swapped {
        let reached = nics
            .iter()
            .map(|(nic, rail)| format!("{nic} reaches the other nodes' {rail}"))
            .join(", and ");
        let place = if undecided.contains(&rank) { ", on this node or on its partner" } else { "" };
        let subject = Subject::Nics(nics.keys().map(|&nic| nic.into()).collect());
        report.nodes[rank].findings.push(about(Code::CablesSwapped, "rails").on(subject).is(
            Failure,
            format!("cables are swapped{place}: {reached}, in place of its own rail"),
            "Plug each of these NICs into its own rail's switch",
        ));
    }
    Swapped(swapped)
}

/// Two rails that never reach each other are one finding. A route that fails between two rails which
/// meet elsewhere is a finding of its own.
pub fn judge_crossings(report: &mut Report, rails: &[ClusterRail]) {
    let rails_of = |route: &JudgedRoute| {
        BTreeSet::from(
            route.ends.map(|end| rails.iter().position(|rail| place_on(rail, &end).is_some())),
        )
    };
    let is_crossing = |route: &&mut JudgedRoute| route.record.purpose == Purpose::Crossing;
    let mut crossings = Vec::from_iter(report.routes.iter_mut().filter(is_crossing));
    let working = crossings.iter().filter(|route| route.record.outcome() == RouteOutcome::Works);
    let joined = BTreeSet::from_iter(working.map(|route| rails_of(route)));
    let mut isolated = 0;
    for route in &mut crossings {
        let has_no_traffic = route.problem.as_ref().is_some_and(|it| it.code == Code::NoTraffic);
        let trials = route.record.ends.iter().flat_map(|end| &end.trials);
        let can_work = trials.flat_map(|trial| &trial.experiments).any(|it| it.works);
        if has_no_traffic && !can_work && !joined.contains(&rails_of(route)) {
            route.culprit = Some(Culprit::Route);
            isolated += 1;
        } else {
            report
                .findings
                .extend(route.take_the_blame(&report.nodes, "each end works on its own rail"));
        }
    }
    if isolated > 0 {
        let reason = format!(
            "the rails are isolated from each other: {isolated} of the {} routes from one rail to another fail, though each of those rails works",
            crossings.len()
        );
        let mut hosts = report.nodes.iter().filter_map(|node| Some(&node.inventory?.host));
        let in_use = hosts.next().map(clients::in_use).filter(|in_use| !in_use.is_empty());
        let affinities = in_use
            .unwrap_or(Client::ALL.into())
            .into_iter()
            .filter_map(|it| it.entry().rail_affinity);
        let exports =
            affinities.map(|choice| (choice.variable.into(), choice.value.into())).collect();
        let cure = "Add routes between the rails, or have the client keep each transfer on one rail with its variable, and leave out --all-pairs";
        let finding = about(Code::RailsIsolated, "rails").is(Failure, reason, cure);
        report.findings.push(Finding { exports, ..finding });
    }
}
