//! Judges bandwidth across a cluster. What all nodes share is one finding, and not one for each.

use super::TestedRail;
use crate::judge::bandwidth::{self, Shortfall, Speed, TOLERATED_SHARE, Typical};
use crate::judge::{Finding, Report, Subject, client_choices};
use crate::plan::Pair;
use crate::plan::cluster::ClusterRail;
use crate::plan::evidence::{Health, RailRoute};
use crate::record::{Minimum, Purpose, RouteOutcome};
use itertools::Itertools;
use jobs::GpuId;
use std::collections::BTreeMap;

/// What the routes of one rail are compared with.
pub struct Norm {
    typical: Typical,
    minimum: Minimum,
}

/// Each speed that a route has, by the index of its end and the GPU there.
fn speeds_of(rail: &ClusterRail, route: &RailRoute) -> Vec<((usize, GpuId), Speed)> {
    let mut speeds = Vec::new();
    for side in (0..2).filter(|_| route.record.outcome() == RouteOutcome::Works) {
        let inventory = rail.ends[route.ends[side]].inventory;
        let far_end = &rail.ends[route.ends[1 - side]];
        for trial in &route.record.ends[side].trials {
            let Some(measured) = trial.usual_bandwidth() else { continue };
            let pair = Pair::of_trial(inventory, trial);
            let speed =
                Speed::new(&inventory.host, pair, measured, &far_end.inventory.host, far_end.nic);
            speeds.push(((route.ends[side], trial.gpu), speed));
        }
    }
    speeds
}

impl Norm {
    /// Each pair counts once, with its best speed, since a slow end also slows both its neighbours'
    /// routes. Retries are left out, so that the norm does not move while they are planned.
    pub fn of(rail: &ClusterRail, routes: &[RailRoute], minimum: Minimum) -> Self {
        let samples = routes.iter().filter(|route| route.record.purpose == Purpose::Sample);
        let by_pair = samples.flat_map(|route| speeds_of(rail, route)).into_grouping_map();
        let best = by_pair.max_by(|_, one, other| one.slower().total_cmp(&other.slower()));
        let in_order = best.into_iter().sorted_by_key(|(pair, _)| *pair).map(|(_, speed)| speed);
        Self { typical: Typical::of(in_order), minimum }
    }

    pub fn health_of(&self, rail: &ClusterRail, routes: &[RailRoute]) -> Vec<Health> {
        routes.iter().map(|route| self.health(rail, route)).collect()
    }

    fn health(&self, rail: &ClusterRail, route: &RailRoute) -> Health {
        match route.record.outcome() {
            RouteOutcome::Untested => Health::Unknown,
            RouteOutcome::Fails => Health::Failed,
            RouteOutcome::Works if self.slowness(rail, route).is_some() => Health::Slow,
            RouteOutcome::Works => Health::Good,
        }
    }

    /// The worst shortfall on a route that is not explained by one end's PCIe path.
    pub fn slowness(&self, rail: &ClusterRail, route: &RailRoute) -> Option<Finding> {
        let shortfalls =
            speeds_of(rail, route).into_iter().filter_map(|(_, speed)| self.shortfall(speed));
        let worst =
            shortfalls.filter(|each| !each.points_at_pcie).max_by_key(|each| each.status)?;
        Some(worst.finding(Subject::Node, false))
    }

    /// Leaves out a shortfall that the rail's typical speed has too.
    fn shortfall(&self, speed: Speed) -> Option<Shortfall> {
        let typical = self.typical.like(&speed);
        let shortfall = speed.shortfall(typical, self.minimum)?;
        let is_shared = typical.is_some_and(|typical| {
            speed.slower() >= TOLERATED_SHARE * typical.slower()
                && typical
                    .shortfall(None, self.minimum)
                    .is_some_and(|theirs| theirs.status >= shortfall.status)
        });
        (!is_shared).then_some(shortfall)
    }
}

/// Gives each pair its best speed, and finds those whose GPU memory is slower than host memory.
pub fn judge_pairs(report: &mut Report, TestedRail { rail, routes, norm, .. }: &TestedRail) {
    let mut best: BTreeMap<(usize, GpuId), (bool, Speed)> = BTreeMap::new();
    for route in routes {
        let is_good = norm.health(rail, route) == Health::Good;
        for (pair, speed) in speeds_of(rail, route) {
            let kept = best.entry(pair).or_insert((is_good, speed));
            if (is_good, speed.slower()) > (kept.0, kept.1.slower()) {
                *kept = (is_good, speed);
            }
        }
    }
    for ((end, gpu), (_, speed)) in best {
        let end = &rail.ends[end];
        let node = &mut report.nodes[end.rank];
        let is_it =
            |pair: Pair| pair.gpu.probe.id == gpu && pair.has_nic(end.nic) && !end.is_stand_in;
        let Some(judged) = node.pairs.iter_mut().find(|judged| is_it(judged.pair)) else {
            continue;
        };
        judged.speed = Some(speed);
        node.findings.extend(bandwidth::gaps(&speed, end.nic, norm.minimum));
        if let Some(shortfall) = norm.shortfall(speed).filter(|each| each.points_at_pcie) {
            node.findings.push(shortfall.finding(Subject::of_pair(judged.pair), false));
        }
    }
}

/// Finds the NICs that a client's settings slow down on every route, and gives their pairs that speed.
pub fn judge_clients(report: &mut Report, minimum: Minimum) {
    let mut best = BTreeMap::new();
    for (route, side) in report.routes.iter().cartesian_product(0..2) {
        let [end, peer] = [route.ends[side], route.ends[1 - side]];
        let ends = [end, peer].map(|end| (&end.inventory.host, end.nic));
        let trials = &end.record.trials;
        for (trial, client) in trials.iter().filter_map(|trial| Some((trial, trial.client?))) {
            let usual =
                trials.iter().rfind(|it| it.gpu == trial.gpu && it.usual_bandwidth().is_some());
            let [Some(usual), Some(theirs)] = [usual, Some(trial)].map(|it| route.speed(side, it?))
            else {
                continue;
            };
            let slowness = client_choices::slowness(client, &ends, [usual, theirs], minimum);
            let new = (Pair::of_trial(end.inventory, trial), theirs, slowness);
            let kept = best.entry((end.record.rank, &end.nic.name, client)).or_insert(new.clone());
            if theirs.slower() > kept.1.slower() {
                *kept = new;
            }
        }
    }
    for ((rank, ..), (pair, speed, slowness)) in best {
        let node = &mut report.nodes[rank];
        let slowed =
            node.pairs.iter_mut().filter(|judged| judged.pair == pair && slowness.is_some());
        slowed.for_each(|judged| judged.speed = Some(speed));
        node.findings.extend(slowness);
    }
}

/// The rails that are slow on most nodes.
pub fn slow_rails(rails: &[TestedRail]) -> Vec<Finding> {
    let of_all_rails = Typical::of(rails.iter().flat_map(|tested| tested.norm.typical.speeds()));
    let mut findings = Vec::new();
    for TestedRail { rail, routes, norm, .. } in rails {
        let shortfall =
            |typical: Speed| typical.shortfall(of_all_rails.like(&typical), norm.minimum);
        let worst = norm.typical.speeds().filter_map(shortfall).max_by_key(|each| each.status);
        let Some(worst) = worst else { continue };
        let mut finding = worst.finding(Subject::Nic(rail.name.into()), false);
        finding.reason = match routes.len() {
            1 => format!("{}. {}", finding.reason, super::blame::CANNOT_TELL),
            _ => format!("on most nodes, {}", finding.reason),
        };
        findings.push(finding);
    }
    findings
}
