//! Judges bandwidth across a cluster. What all nodes share is one finding, and not one for each.

use super::{Cluster, TestedRail};
use crate::judge::bandwidth::{self, Minimum, Shortfall, Speed, TOLERATED_SHARE};
use crate::judge::{Finding, Subject};
use crate::peers::{Health, PairSpeed, RouteResult, TestedRoute};
use itertools::Itertools;
use std::collections::BTreeMap;

/// What the routes of one rail are compared with.
pub struct Standard {
    typical: Option<Speed>,
    minimum: Option<Minimum>,
}

impl From<&PairSpeed> for Speed {
    fn from(&PairSpeed { measured, ceiling, .. }: &PairSpeed) -> Self {
        Self { measured, ceiling }
    }
}

/// Each speed that a route has, with the index of the end at which it was measured.
fn speeds_of(route: &TestedRoute) -> Vec<(usize, &PairSpeed)> {
    let RouteResult::Passed(speeds) = &route.result else { return Vec::new() };
    let ends = route.ends.into_iter().zip(speeds);
    ends.flat_map(|(end, speeds)| speeds.iter().map(move |speed| (end, speed))).collect()
}

impl Standard {
    /// Each pair counts once, with its best speed, since a slow end also slows both its neighbours'
    /// routes. Retries are left out, so that the standard does not move while they are planned.
    pub fn of(routes: &[TestedRoute], minimum: Option<Minimum>) -> Self {
        let speeds = routes.iter().filter(|route| !route.is_retry).flat_map(speeds_of);
        let by_pair =
            speeds.map(|(end, speed)| ((end, &speed.gpu), Speed::from(speed))).into_grouping_map();
        let best = by_pair.max_by(|_, one, other| one.slower().total_cmp(&other.slower()));
        Self { typical: bandwidth::typical(best.into_values()), minimum }
    }

    /// The worst shortfall on a route that is not explained by one end's PCIe path.
    pub fn shortfall_of(&self, route: &TestedRoute) -> Option<Shortfall> {
        let shortfalls =
            speeds_of(route).into_iter().filter_map(|(_, speed)| self.shortfall(speed.into()));
        shortfalls.filter(|each| !each.points_at_pcie).max_by_key(|each| each.status)
    }

    /// Leaves out a shortfall that the rail's typical speed has too.
    fn shortfall(&self, speed: Speed) -> Option<Shortfall> {
        let typical = self.typical;
        let shortfall = speed.shortfall(typical.map(|typical| typical.slower()), self.minimum)?;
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
pub fn judge_pairs(cluster: &mut Cluster, tested: &TestedRail, standard: &Standard) {
    let mut best: BTreeMap<(usize, &str), (bool, Speed)> = BTreeMap::new();
    for route in &tested.routes {
        let is_good = super::routes::health(route, standard) == Health::Good;
        for (end, measured) in speeds_of(route) {
            let speed = Speed::from(measured);
            let kept = best.entry((end, &measured.gpu)).or_insert((is_good, speed));
            if (is_good, speed.slower()) > (kept.0, kept.1.slower()) {
                *kept = (is_good, speed);
            }
        }
    }
    for ((end, gpu), (_, speed)) in best {
        let end = tested.rail.ends[end];
        let nic = cluster.rail_at(end).name.clone();
        let node = &mut cluster.nodes[end.rank];
        node.findings.extend(bandwidth::gaps(&speed, &Subject::Nic(nic.clone()), standard.minimum));
        if let Some(shortfall) = standard.shortfall(speed).filter(|each| each.points_at_pcie) {
            node.findings.push(
                shortfall.finding(Subject::Pair { gpu: gpu.into(), nic: nic.clone() }, false),
            );
        }
        node.speeds.push((gpu.into(), nic, speed));
    }
}

/// The rails that are slow on most nodes.
pub fn slow_rails(rails: &[TestedRail], standards: &[Standard]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (TestedRail { rail, routes }, standard) in rails.iter().zip(standards) {
        let siblings = rails
            .iter()
            .zip(standards)
            .filter(|(other, _)| other.rail.example.rate == rail.example.rate);
        let of_siblings = bandwidth::typical(siblings.filter_map(|(_, standard)| standard.typical));
        let shortfall = standard.typical.and_then(|typical| {
            typical.shortfall(of_siblings.map(|speed| speed.slower()), standard.minimum)
        });
        let Some(shortfall) = shortfall else { continue };
        let mut finding = shortfall.finding(Subject::Nic(rail.example.name.clone()), false);
        finding.reason = match routes.len() {
            1 => format!("{}. {}", finding.reason, super::blame::CANNOT_TELL),
            _ => format!("on most nodes, {}", finding.reason),
        };
        findings.push(finding);
    }
    findings
}
