//! Plans and judges simulated clusters, in which faults are planted at seeded random.

use super::simulation::EndFault::{self, *};
use super::simulation::{Oddity, RAILS, Simulation, rail_of};
use crate::judge::{self, Code, Finding, Report, Status, Subject, Verdict};
use crate::record::{Minimum, Purpose, Record, RouteOutcome, file};
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};

/// A rail takes up to twelve rounds, and the search for swapped cables up to twelve in all.
const MOST_ROUNDS: usize = 12 * (RAILS + 1) + 12;
const AT_LEAST_350: Minimum = Minimum { gbps: Some(350.0), percent_of_ceiling: None };

fn failures(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    findings.iter().filter(|finding| finding.status == Status::Failure)
}

/// The rank and rail of each end that has a failure.
fn blamed(report: &Report) -> BTreeSet<(usize, usize)> {
    let mut ends = BTreeSet::new();
    for node in &report.nodes {
        let nics = failures(&node.findings).flat_map(|finding| finding.subject.nics());
        ends.extend(nics.map(|nic| (node.rank, rail_of(nic))));
    }
    ends
}

fn bad_hosts(report: &Report) -> BTreeSet<usize> {
    report.nodes.iter().filter(|node| node.is_bad()).map(|node| node.rank).collect()
}

fn codes(findings: &[Finding]) -> Vec<Code> {
    failures(findings).map(|finding| finding.code).collect()
}

/// How many routes each end has been tested on.
fn partners(record: &Record) -> BTreeMap<(usize, &str), usize> {
    let tested = record.routes.iter().filter(|route| route.outcome() != RouteOutcome::Untested);
    tested
        .flat_map(|route| &route.ends)
        .map(|end| (end.rank, &*end.nic))
        .counts()
        .into_iter()
        .collect()
}

fn assert_replay_agrees(record: &Record, live: &Report) {
    let mut saved = Vec::new();
    file::write(&mut saved, record).unwrap();
    let record = file::parse(&saved).unwrap();
    let replayed = judge::check(&record);
    assert_eq!((replayed.verdict, &replayed.findings), (live.verdict, &live.findings));
    for (replayed, live) in replayed.nodes.iter().zip_eq(&live.nodes) {
        assert_eq!((replayed.verdict, &replayed.findings), (live.verdict, &live.findings));
    }
}

/// Each rail keeps more than half of its ends healthy, and at least two, since faults show only beside those.
fn with_random_faults(nodes: usize, seed: u64) -> Simulation {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut simulation = Simulation::of(nodes);
    let mut ranks = Vec::from_iter(0..nodes);
    rng.shuffle(&mut ranks);
    let mut odd_ranks = ranks.into_iter().take(rng.usize(..=(nodes - 1) / 2).min(2 + nodes / 4));
    for oddity in [Oddity::FasterPorts, Oddity::OneMoreRail] {
        if rng.u8(..4) == 0 {
            simulation.oddities.extend(odd_ranks.next().map(|rank| (rank, oddity)));
        }
    }
    for rank in odd_ranks {
        let rail = rng.usize(..RAILS);
        match rng.u8(..10) {
            0 => _ = simulation.oddities.insert(rank, Oddity::LostGpu),
            1 => {
                _ = simulation
                    .oddities
                    .insert(rank, Oddity::Swapped(rail, (rail + rng.usize(1..RAILS)) % RAILS))
            }
            2 => _ = simulation.deaths.insert(rank, rng.usize(..2 * RAILS)),
            _ => {
                for _ in 0..rng.usize(1..=3) {
                    let fault = rng.choice([Drops, WrongBytes, SlowWire, SlowPcie, Broken, Down]);
                    simulation.bad_ends.insert((rank, rng.usize(..RAILS)), fault.unwrap());
                }
            }
        }
    }
    simulation.minimum.percent_of_ceiling = rng.bool().then_some(80.0);
    Simulation { noise: Some(rng).into(), spread: 0.05, ..simulation }
}

#[test]
fn no_fault_passes_no_healthy_device_is_blamed_and_a_replay_agrees() {
    let sizes = (3..=12).map(|nodes| (nodes, 40)).chain([(33, 20), (64, 10), (257, 3), (1024, 1)]);
    for (nodes, seed) in sizes.flat_map(|(nodes, seeds)| (0..seeds).map(move |seed| (nodes, seed)))
    {
        let simulation = with_random_faults(nodes, seed);
        let record = simulation.record();
        let report = judge::check(&record);

        let mut ends = BTreeSet::from_iter(simulation.bad_ends.keys().copied());
        let mut hosts = BTreeSet::from_iter(simulation.deaths.keys().copied());
        for (&rank, &oddity) in &simulation.oddities {
            match oddity {
                Oddity::Swapped(one, other) => ends.extend([(rank, one), (rank, other)]),
                Oddity::LostGpu => _ = hosts.insert(rank),
                Oddity::FasterPorts | Oddity::OneMoreRail => {}
            }
        }
        hosts.extend(ends.iter().map(|(rank, _)| rank));
        let case = format!(
            "{nodes} nodes, seed {seed}: {:?} {:?}",
            simulation.bad_ends, simulation.oddities
        );
        assert_eq!((blamed(&report), bad_hosts(&report)), (ends, hosts.clone()), "{case}");
        assert_eq!(
            report.verdict,
            if hosts.is_empty() { Verdict::Pass } else { Verdict::Fail },
            "{case}"
        );
        assert!(simulation.rounds.get() <= MOST_ROUNDS, "{case}");
        assert_replay_agrees(&record, &report);
    }
}

#[test]
fn no_fault_of_two_nodes_passes_and_no_other_rail_is_blamed() {
    for (fault, rank) in
        [Drops, WrongBytes, SlowWire, SlowPcie, Broken, Down].into_iter().cartesian_product(0..2)
    {
        let record =
            Simulation { bad_ends: [((rank, 3), fault)].into(), ..Simulation::of(2) }.record();
        let report = judge::check(&record);
        for seen in [0, 1].map(|rank| report.seen_from(rank)) {
            assert_eq!(seen.verdict, Verdict::Fail, "{fault:?}");
            for failure in failures(&seen.findings) {
                assert!(
                    failure.subject.nic() == Some("r3") || failure.code == Code::PeerFailed,
                    "{failure:?}"
                );
                let is_of_the_route = matches!(fault, Drops | WrongBytes | SlowWire);
                assert_eq!(failure.reason.contains("cannot tell the ends apart"), is_of_the_route);
            }
        }
        assert_replay_agrees(&record, &report);
    }
}

/// Random faults seldom meet on one rail, where they are hardest to tell apart.
#[test]
fn every_way_to_put_all_the_faults_on_one_rail_of_a_small_cluster() {
    for nodes in 3..=8 {
        let faults = nodes * RAILS / 20;
        let kinds =
            std::iter::repeat_n([Drops, SlowWire, SlowPcie], faults).multi_cartesian_product();
        for (ranks, kinds) in (0..nodes).combinations(faults).cartesian_product(kinds) {
            let bad_ends: BTreeMap<_, EndFault> =
                ranks.iter().map(|&rank| (rank, 0)).zip(kinds).collect();
            let planted = BTreeSet::from_iter(bad_ends.keys().copied());
            let record = Simulation { bad_ends, ..Simulation::of(nodes) }.record();
            let report = judge::check(&record);
            assert_eq!((blamed(&report), report.findings), (planted, vec![]), "{nodes} nodes");
        }
    }
}

#[test]
fn a_healthy_cluster_passes_with_two_partners_for_each_end_and_no_retry() {
    for nodes in [1, 2, 3, 4, 1023] {
        let record = Simulation { minimum: AT_LEAST_350, ..Simulation::of(nodes) }.record();
        assert!(judge::check(&record).passes());
        assert!(record.routes.iter().all(|route| route.purpose == Purpose::Sample));
        assert_eq!(partners(&record).values().sum::<usize>(), nodes * RAILS * (nodes - 1).min(2));
    }
}

#[test]
fn with_no_minimum_erratic_rates_above_half_only_warn() {
    for (nodes, seed) in (2..10).cartesian_product(0..10) {
        let noise = Some(fastrand::Rng::with_seed(seed)).into();
        let record = Simulation { noise, spread: 0.49, ..Simulation::of(nodes) }.record();
        assert!(judge::check(&record).passes());
    }
}

/// Rank 0's neighbours in a ring of eight are 4 and 7.
#[test]
fn bad_routes_between_good_ends_are_blamed_on_no_node() {
    let record =
        Simulation { bad_routes: [(0, 4, 1), (0, 7, 1)].into(), ..Simulation::of(8) }.record();
    let report = judge::check(&record);
    assert!(!report.passes() && report.nodes.iter().all(|node| node.verdict == Verdict::Pass));
    assert_eq!(codes(&report.findings), [Code::NoTraffic; 2]);
    assert!(
        report.findings[0].reason.starts_with("the route between r1 of n0 at LID 0 and r1 of n4")
    );
}

#[test]
fn a_fault_of_a_whole_rail_is_one_finding() {
    for fault in [Drops, SlowWire, SlowPcie] {
        let bad_ends = (0..64).map(|rank| ((rank, 5), fault)).collect();
        let record = Simulation { bad_ends, ..Simulation::of(64) }.record();
        let report = judge::check(&record);
        assert!(report.verdict == Verdict::Fail && bad_hosts(&report).is_empty());
        let subjects = Vec::from_iter(report.findings.iter().map(|finding| &finding.subject));
        assert_eq!(subjects, [&Subject::Nic("r5".into())]);
    }
}

#[test]
fn islands_are_one_finding_that_blames_no_host() {
    let mut rng = fastrand::Rng::with_seed(1);
    let of_eight = (2..=4).flat_map(|size| (0..8).combinations(size)).map(|island| (8, island));
    let halves = [4, 64, 1024].map(|nodes| (nodes, Vec::from_iter(0..nodes / 2)));
    let scattered = [(64, 2), (64, 7), (64, 32), (1024, 24), (1024, 500)];
    let scattered = scattered.map(|(nodes, size)| (nodes, rng.choose_multiple(0..nodes, size)));
    for (nodes, island) in of_eight.chain(halves).chain(scattered) {
        let size = island.len();
        let simulation =
            Simulation { island: island.into_iter().collect(), ..Simulation::of(nodes) };
        let record = simulation.record();
        let report = judge::check(&record);
        let case = format!("{size} of {nodes}: {:.2000}", format!("{:?}", report.findings));
        assert!(report.nodes.iter().all(|node| node.verdict == Verdict::Pass), "{case}");
        assert_eq!(codes(&report.findings), [Code::Islands], "{case}");
        for size in [size, nodes - size] {
            assert!(report.findings[0].reason.contains(&format!(" {size} nodes (")), "{case}");
        }
        assert!(simulation.rounds.get() <= MOST_ROUNDS, "{case}");
    }
}

#[test]
fn swapped_cables_are_one_finding_that_names_both_rails() {
    for nodes in [2, 3, 8] {
        let record =
            Simulation { oddities: [(1, Oddity::Swapped(2, 5))].into(), ..Simulation::of(nodes) }
                .record();
        let report = judge::check(&record);
        let findings = &report.nodes[1].findings;
        assert_eq!(codes(findings), [Code::CablesSwapped]);
        assert_eq!(findings[0].subject.nics(), ["r2", "r5"]);
        assert_eq!(findings[0].reason.contains("or on its partner"), nodes == 2);
    }
}

#[test]
fn a_rack_whose_cables_are_all_swapped_alike_is_no_island() {
    let oddities = (8..12).map(|rank| (rank, Oddity::Swapped(0, 1))).collect();
    let record = Simulation { oddities, ..Simulation::of(16) }.record();
    let report = judge::check(&record);
    assert_eq!((bad_hosts(&report), codes(&report.findings)), ((8..12).collect(), vec![]));
    assert_eq!(codes(&report.nodes[9].findings), [Code::CablesSwapped]);
}

#[test]
fn all_pairs_joins_each_two_rails_and_each_end_in_rounds_that_do_not_grow() {
    for nodes in [2, 3, 4, 9, 200] {
        let routed = Simulation { crosses_rails: true, is_routed: true, ..Simulation::of(nodes) };
        let mut record = routed.record();
        assert!(judge::check(&record).passes());
        record.routes.retain(|route| route.purpose == Purpose::Crossing);
        let joined = record.routes.iter().map(|route| route.ends.each_ref().map(|end| &end.nic));
        assert_eq!(joined.unique().count(), RAILS * (RAILS - 1));
        assert_eq!(partners(&record).len(), nodes * RAILS);
        assert!(routed.rounds.get() <= 3 * RAILS + RAILS * (RAILS - 1));

        let record = Simulation { crosses_rails: true, ..Simulation::of(nodes) }.record();
        let report = judge::check(&record);
        assert_eq!(
            (codes(&report.findings), bad_hosts(&report)),
            (vec![Code::RailsIsolated], [].into())
        );
    }
}

#[test]
fn a_node_that_dies_costs_no_other_its_two_partners() {
    for round in 0..4 {
        let deaths = [(2, round), (6, round + 1)].into();
        let record =
            Simulation { deaths, bad_ends: [((7, 0), Drops)].into(), ..Simulation::of(9) }.record();
        let report = judge::check(&record);
        assert_eq!((blamed(&report), bad_hosts(&report)), ([(7, 0)].into(), [2, 6, 7].into()));
        assert!(
            partners(&record).iter().all(|(end, &count)| count >= 2 || [2, 6].contains(&end.0))
        );
    }
}

#[test]
fn a_deadline_never_leaves_a_pass_or_a_healthy_host_blamed() {
    for deadline in 0..2 * RAILS {
        let healthy = Simulation { deadline: Some(deadline), ..Simulation::of(6) };
        assert_eq!(judge::check(&healthy.record()).verdict, Verdict::Unverified);
        let bad_ends = [((2, 0), Drops)].into();
        let record =
            Simulation { bad_ends, deadline: Some(deadline), ..Simulation::of(6) }.record();
        let report = judge::check(&record);
        assert!(!report.passes() && bad_hosts(&report).is_subset(&[2].into()));
    }
}
