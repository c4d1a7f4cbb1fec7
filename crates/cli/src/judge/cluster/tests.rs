//! Plans and judges simulated clusters, in which faults are planted at seeded random.

use super::*;
use crate::explanation::Explanation;
use crate::judge::{Status, Subject};
use crate::peers::{self as cluster, PairSpeed, RouteResult, Tester};
use jobs::Bandwidth;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

const RAILS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Planted {
    Drops,
    SlowWire,
    SlowPcie,
}

#[derive(Default)]
struct Simulation {
    nodes: usize,
    /// By rank and rail.
    bad_ends: BTreeMap<(usize, usize), Planted>,
    /// By the lower rank, the higher rank and the rail.
    bad_routes: BTreeSet<(usize, usize, usize)>,
    /// The round from which each of these ranks is dead.
    deaths: BTreeMap<usize, usize>,
    noise: RefCell<Option<fastrand::Rng>>,
    /// The share of a rate that noise may take away.
    spread: f64,
    rounds: Cell<usize>,
}

impl Simulation {
    fn of(nodes: usize) -> Self {
        Self { nodes, ..Self::default() }
    }

    fn result(&self, ends: [End; 2]) -> RouteResult {
        let planted = ends.map(|end| self.bad_ends.get(&(end.rank, end.rail)).copied());
        let route = (ends[0].rank.min(ends[1].rank), ends[0].rank.max(ends[1].rank), ends[0].rail);
        if ends.iter().any(|end| self.is_lost(end.rank)) {
            return RouteResult::NodeLost;
        }
        if planted.contains(&Some(Planted::Drops)) || self.bad_routes.contains(&route) {
            let failure = Explanation {
                reason: "no completion".into(),
                cure: "Try".into(),
                is_of_the_fabric: true,
            };
            return RouteResult::Failed([Some(failure), None]);
        }
        let wire = if planted.contains(&Some(Planted::SlowWire)) { 200.0 } else { 390.0 };
        let noisy = |rate: f64| {
            rate * (1.0
                - self.spread * self.noise.borrow_mut().as_mut().map_or(0.0, |rng| rng.f64()))
        };
        RouteResult::Passed(planted.map(|planted| {
            let gpu = if planted == Some(Planted::SlowPcie) { 100.0 } else { wire };
            let [gpu_write, gpu_read, host_write, host_read] = [gpu, gpu, wire, wire].map(noisy);
            let measured =
                Bandwidth { gpu_write, gpu_read, host_write, host_read, is_near_the_nic: true };
            vec![PairSpeed { gpu: "cuda:0".into(), measured, ceiling: Some(392.0) }]
        }))
    }

    fn run(&self, minimum: Option<Minimum>) -> Cluster {
        let rail = |index| Rail { name: format!("{index}"), pairs: 1, ..Rail::default() };
        let description = Description {
            gpus: 8,
            rails: (0..RAILS).map(rail).collect(),
            ..Description::default()
        };
        let mut rails = Vec::new();
        for rail in cluster::group_rails(&vec![Some(&description); self.nodes]) {
            let routes = cluster::test_rail(&rail.ends, self, |routes| grade(routes, minimum));
            rails.push(TestedRail { rail, routes });
        }
        let node = |rank| Node {
            rank,
            host: Some(format!("n{rank}")),
            description: Some(description.clone()),
            loss: self.is_lost(rank).then(|| "it died".into()),
            verdict: Verdict::Pass,
            findings: Vec::new(),
            speeds: Vec::new(),
        };
        Cluster::judge((0..self.nodes).map(node).collect(), &rails, minimum)
    }
}

impl Tester for Simulation {
    fn is_lost(&self, rank: usize) -> bool {
        self.deaths.get(&rank).is_some_and(|&round| round <= self.rounds.get())
    }

    fn test_round(&self, routes: &[[End; 2]]) -> Vec<RouteResult> {
        assert!(routes.iter().flatten().map(|end| end.rank).all_unique());
        self.rounds.set(self.rounds.get() + 1);
        routes.iter().map(|&ends| self.result(ends)).collect()
    }
}

/// The rank and rail of each warning or failure about a node's rail.
fn blamed(cluster: &Cluster) -> BTreeSet<(usize, usize)> {
    let of_node = |node: &Node| {
        let serious = node.findings.iter().filter(|finding| finding.status >= Status::Warning);
        Vec::from_iter(
            serious
                .filter_map(|finding| Some((node.rank, finding.subject.nic()?.parse().unwrap()))),
        )
    };
    cluster.nodes.iter().flat_map(of_node).collect()
}

fn partners(cluster: &Cluster) -> BTreeMap<&(usize, String), usize> {
    let complete = cluster.routes.iter().filter(|route| route.is_complete);
    complete.flat_map(|route| &route.ends).counts().into_iter().collect()
}

#[test]
fn exactly_the_planted_ends_are_named_in_a_number_of_rounds_that_does_not_grow() {
    for (nodes, seeds) in
        (3..=12).map(|nodes| (nodes, 40)).chain([(33, 20), (64, 10), (257, 3), (1024, 2)])
    {
        for seed in 0..seeds {
            let (mut rng, mut simulation) = (fastrand::Rng::with_seed(seed), Simulation::of(nodes));
            let most = nodes * RAILS / 20;
            while simulation.bad_ends.len()
                < if seed % 2 == 0 { most } else { 1 + seed as usize % most }
            {
                let (rank, rail) = (rng.usize(..nodes), rng.usize(..RAILS));
                let kind =
                    rng.choice([Planted::Drops, Planted::SlowWire, Planted::SlowPcie]).unwrap();
                simulation.bad_ends.insert((rank, rail), kind);
            }
            (simulation.noise, simulation.spread) = (Some(rng).into(), 0.05);
            let minimum = (seed % 3 > 0).then_some(Minimum::PercentOfCeiling(80.0));
            let cluster = simulation.run(minimum);

            let case = format!("{nodes} nodes, seed {seed}");
            assert_eq!(blamed(&cluster), simulation.bad_ends.keys().copied().collect(), "{case}");
            assert_eq!(cluster.findings, [], "{case}");
            let fatal = simulation
                .bad_ends
                .iter()
                .filter(|(_, kind)| minimum.is_some() || **kind == Planted::Drops);
            let bad_hosts = cluster.nodes.iter().filter(|node| node.is_bad()).map(|node| node.rank);
            assert_eq!(
                Vec::from_iter(bad_hosts),
                Vec::from_iter(fatal.map(|(end, _)| end.0).dedup()),
                "{case}"
            );
            let partners = partners(&cluster);
            assert!(
                partners.len() == nodes * RAILS && partners.values().all(|&count| count >= 2),
                "{case}"
            );
            assert!(simulation.rounds.get() <= 6 * RAILS, "{case}");
        }
    }
}

/// Random faults seldom meet on one rail, where they are hardest to tell apart.
#[test]
fn every_way_to_put_all_the_faults_on_one_rail_of_a_small_cluster() {
    for nodes in 3..=8 {
        let kinds = [Planted::Drops, Planted::SlowWire, Planted::SlowPcie];
        let faults = nodes * RAILS / 20;
        let kinds = std::iter::repeat_n(kinds, faults).multi_cartesian_product();
        for (ranks, kinds) in (0..nodes).combinations(faults).cartesian_product(kinds) {
            let bad_ends: BTreeMap<_, _> = ranks.iter().map(|&rank| (rank, 0)).zip(kinds).collect();
            let planted = BTreeSet::from_iter(bad_ends.keys().copied());
            let cluster = Simulation { bad_ends, ..Simulation::of(nodes) }.run(None);
            assert_eq!((blamed(&cluster), cluster.findings), (planted, vec![]), "{nodes} nodes");
        }
    }
}

#[test]
fn a_healthy_cluster_passes_with_no_retry() {
    for nodes in [1, 2, 3, 4, 1023] {
        let cluster = Simulation::of(nodes).run(Some(Minimum::Gbps(350.0)));
        assert!(cluster.passes() && cluster.routes.iter().all(|route| !route.is_retry));
    }
}

#[test]
fn with_no_minimum_even_erratic_rates_only_warn() {
    for (nodes, seed) in (2..10).cartesian_product(0..20) {
        let noise = Some(fastrand::Rng::with_seed(seed)).into();
        assert!(Simulation { noise, spread: 0.7, ..Simulation::of(nodes) }.run(None).passes());
    }
}

#[test]
fn two_nodes_cannot_tell_the_ends_apart() {
    for kind in [Planted::Drops, Planted::SlowWire] {
        let simulation = Simulation { bad_ends: [((1, 3), kind)].into(), ..Simulation::of(2) };
        let cluster = simulation.run(Some(Minimum::Gbps(350.0)));
        let of_nodes = cluster.nodes.iter().flat_map(|node| &node.findings);
        let failures =
            Vec::from_iter(of_nodes.chain(&cluster.findings).filter(|each| each.status == Failure));
        assert!(!cluster.passes() && !failures.is_empty());
        for failure in failures {
            assert!(
                failure.reason.contains("cannot tell the ends apart")
                    && failure.subject.nic() == Some("3")
            );
        }
    }
}

/// Rank 0's neighbours in a ring of eight are 4 and 7.
#[test]
fn bad_routes_between_good_ends_are_blamed_on_no_node() {
    let simulation = Simulation { bad_routes: [(0, 4, 1), (0, 7, 1)].into(), ..Simulation::of(8) };
    let cluster = simulation.run(None);
    assert!(!cluster.passes() && cluster.nodes.iter().all(|node| node.verdict == Verdict::Pass));
    assert_eq!(cluster.findings.len(), 2);
    assert!(
        cluster.findings[0].reason.starts_with("the route between 1 of n0 at LID 0 and 1 of n4")
    );
}

#[test]
fn a_fault_of_a_whole_rail_is_one_finding() {
    for kind in [Planted::Drops, Planted::SlowWire, Planted::SlowPcie] {
        let bad_ends = (0..64).map(|rank| ((rank, 5), kind)).collect();
        let cluster = Simulation { bad_ends, ..Simulation::of(64) }.run(Some(Minimum::Gbps(350.0)));
        assert!(!cluster.passes() && !cluster.nodes.iter().any(Node::is_bad));
        let subjects = Vec::from_iter(cluster.findings.iter().map(|finding| &finding.subject));
        assert_eq!(subjects, [&Subject::Nic("5".into())]);
    }
}

#[test]
fn a_node_that_dies_costs_no_other_its_two_partners() {
    for round in 0..4 {
        let simulation = Simulation {
            deaths: [(2, round), (6, round + 1)].into(),
            bad_ends: [((7, 0), Planted::Drops)].into(),
            ..Simulation::of(9)
        };
        let cluster = simulation.run(None);
        assert_eq!(blamed(&cluster), [(7, 0)].into());
        let bad_hosts = cluster.nodes.iter().filter(|node| node.verdict != Verdict::Pass);
        assert_eq!(Vec::from_iter(bad_hosts.map(|node| node.rank)), [2, 6, 7]);
        assert!(
            partners(&cluster).iter().all(|(end, &count)| count >= 2 || [2, 6].contains(&end.0))
        );
    }
}
