//! Judges the routes between nodes, and how the nodes differ.

mod across_rails;
mod blame;
mod differences;
mod islands;
mod routes;
#[cfg(test)]
mod simulation;
mod speeds;
#[cfg(test)]
mod tests;

pub use routes::{Culprit, JudgedRoute, RouteEnd};

use super::Status::Warning;
use super::finding::about;
use super::{Code, Finding, NodeReport, Report, Verdict, client_choices, explain};
use crate::plan::Plan;
use crate::plan::cluster::{ClusterRail, crosses_rails};
use crate::plan::evidence::{Evidence, Groups, Health, RailRoute, routes_of};
use crate::record::{Minimum, Outcome, Record, joint_request};
use itertools::Itertools;
use speeds::Norm;

/// A rail, with its own routes and what they show.
struct TestedRail<'r, 'a> {
    rail: &'r ClusterRail<'a>,
    routes: Vec<RailRoute<'a>>,
    norm: Norm,
    evidence: Evidence,
    groups: Groups,
}

/// Adds to a report that has what each node showed by itself.
pub(super) fn judge<'a>(report: &mut Report<'a>, record: &'a Record, plans: &[Option<Plan>]) {
    let rails = std::mem::take(&mut report.rails);
    let minimum = joint_request(&record.ranks).minimum;
    let mut tested = Vec::new();
    for rail in &rails {
        let routes = routes_of(rail, &record.routes);
        let norm = Norm::of(rail, &routes, minimum);
        let evidence = Evidence::new(rail, &routes, &norm.health_of(rail, &routes));
        tested.push(TestedRail { rail, routes, norm, groups: evidence.groups(), evidence });
    }
    report.routes = record.routes.iter().map(|route| JudgedRoute::new(record, route)).collect();

    differences::judge(report, record, plans, &rails);
    let is_cut_off = judge_what_was_untested(report, record);
    let swapped = across_rails::judge_probes(report, &tested);
    let islands = islands::judge(report, &tested, &swapped);
    let works =
        |rail: &TestedRail| (0..rail.rail.ends.len()).any(|end| rail.evidence.has_right_bytes(end));
    let working = tested.iter().filter(|rail| works(rail)).count();
    for (rail, islands) in tested.iter().zip(&islands) {
        let has_working_sibling = working > usize::from(works(rail));
        blame::Blame::new(rail, islands, &swapped, is_cut_off, has_working_sibling).judge(report);
        speeds::judge_pairs(report, rail);
    }
    speeds::judge_clients(report, minimum);
    if rails.len() > 1 && !crosses_rails(&record.ranks) {
        let mut hosts = report.nodes.iter().filter_map(|node| Some(&node.inventory?.host));
        report.findings.extend(hosts.find_map(client_choices::untested_crossings));
    }
    report.findings.extend(speeds::slow_rails(&tested));
    across_rails::judge_crossings(report, &rails);
    report.findings.extend(shared_hosts(&report.nodes));
    report.rails = rails;
}

/// The health of each of one rail's routes, by which further ones are planned.
pub fn grade(rail: &ClusterRail, routes: &[RailRoute], minimum: Minimum) -> Vec<Health> {
    Norm::of(rail, routes, minimum).health_of(rail, routes)
}

/// Tells whether the deadline has cut off the tests between nodes.
fn judge_what_was_untested(report: &mut Report, record: &Record) -> bool {
    let mut is_cut_off = record.is_cut_off;
    for end in record.routes.iter().flat_map(|route| &route.ends) {
        let node = &mut report.nodes[end.rank];
        let untested = end.failed_trial().filter(|trial| trial.outcome() == Outcome::Untested);
        match untested.zip(node.inventory) {
            Some((trial, inventory)) if trial.measurement().gpu_is_busy => {
                node.leave_unverified();
                node.findings.push(explain::of_untested(inventory, trial));
            }
            Some(_) => is_cut_off = true,
            None => {}
        }
    }
    if is_cut_off {
        report.verdict = Verdict::Unverified;
        report.findings.push(explain::cut_off("the tests between nodes"));
    }
    is_cut_off
}

fn shared_hosts(nodes: &[NodeReport]) -> Option<Finding> {
    let host = nodes.iter().filter_map(|node| node.host).duplicates().next()?;
    let reason = format!(
        "several ranks run on one host, such as {host}, so they disturb each other, and their routes may not cross the fabric"
    );
    Some(about(Code::SharedHost, "ranks").is(Warning, reason, "Start one rank on each node"))
}
