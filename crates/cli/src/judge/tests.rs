//! The plan, the schedule and the judge together, on built inventories and simulated workers.

use super::{Status, Subject, Verdict};
use crate::plan::Plan;
use crate::record::fixtures::{CONNECTX_6, CONNECTX_7};
use crate::record::{Access, Expectations, Inventory, NodeRecord, Record, Request, Scope, Trial};
use crate::runner::Task;
use crate::runner::one_node::Schedule;
use jobs::{CaseResult, Measurement};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

/// Whether a trial fails for a GPU and a NIC, given their names.
pub type Fails<'a> = &'a (dyn Fn(Trial, &str, &str) -> bool + Sync);

/// Runs the real schedule, with workers that fail as told.
pub fn simulate(node: &Inventory, request: Request, fails: Fails) -> NodeRecord {
    let measure = |task: &Task| {
        let failing =
            task.nics.iter().find(|nic| fails(task.trial, &task.pair.gpu.name(), &nic.name));
        let result = if failing.is_some() { CaseResult::Timeout } else { CaseResult::DataOk };
        let failed_on =
            failing.filter(|_| task.trial == Trial::EveryNic).map(|nic| nic.name.clone());
        let measurement =
            Measurement { result, failed_on, registered: true, ..Measurement::default() };
        Ok(task.record(measurement, None))
    };
    let schedule = Schedule {
        trials: &Trial::for_each_pair(request.size),
        measures_bandwidth: false,
        host: &node.host,
        measure: &measure,
        on_pair_done: &|_| (),
    };
    let mut record = NodeRecord::without_trials(request, node.clone());
    schedule.run(&Plan::new(node, &record.request.selection)).unwrap().add_to(&mut record);
    record
}

/// The failures and the warnings, each as its GPU and NIC.
fn subjects(node: &Inventory, expected: &Expectations, fails: Fails) -> [Vec<String>; 2] {
    let request = Request { expected: *expected, size: Some(1 << 30), ..Request::default() };
    let record = Record::of_one_node(Scope::OneNode, simulate(node, request, fails));
    let report = super::check(&record);
    let judgement = &report.nodes[0];

    let name = |subject: &Subject| match subject {
        Subject::Node | Subject::EveryPair => format!("{subject:?}"),
        _ => Vec::from_iter(subject.gpu().into_iter().chain(subject.nic())).join("+"),
    };
    let found = [Status::Failure, Status::Warning].map(|status| {
        let findings = judgement.findings.iter().filter(|finding| finding.status == status);
        let mut names: Vec<_> = findings.map(|finding| name(&finding.subject)).collect();
        names.sort();
        names
    });
    assert_eq!(judgement.verdict == Verdict::Pass, found[0].is_empty());
    found
}

#[test]
fn a_failed_trial_has_one_culprit() {
    let table: [(Fails, &[&str]); 7] = [
        (&|_, _, _| false, &[]),
        (&|_, _, nic| nic == "r1", &["r1"]),
        (&|_, gpu, _| gpu == "cuda:2", &["cuda:2"]),
        (&|_, gpu, nic| (gpu, nic) == ("cuda:1", "r1"), &["cuda:1+r1"]),
        (&|_, gpu, nic| (gpu, nic) == ("cuda:0", "r2"), &["cuda:0+r2"]),
        (&|trial, _, nic| matches!(trial, Trial::Large(_)) && nic == "r0", &["r0"]),
        (&|_, _, _| true, &["EveryPair"]),
    ];
    for (fails, expected) in table {
        assert_eq!(
            subjects(&Inventory::with_rails(3, false), &Expectations::default(), fails),
            [expected, &[]]
        );
    }
}

#[test]
fn a_pair_that_the_record_has_no_trial_of_never_passes() {
    let mut node = simulate(&Inventory::with_rails(2, false), Request::default(), &|_, _, _| false);
    node.pairs.pop();
    assert_eq!(
        super::check(&Record::of_one_node(Scope::OneNode, node)).verdict,
        Verdict::Unverified
    );
}

#[test]
fn a_link_fails_only_below_both_its_ends_and_its_ports_need() {
    fn narrow(node: &mut Inventory) {
        node.nic_mut("r1").place.links[0].trained.width = 8;
    }
    type Change = fn(&mut Inventory);
    let table: [(&[Change], &[&str]); 8] = [
        (&[narrow], &["r1"]),
        (&[|node| node.nic_mut("r1").place.links[0].trained.speed = 16.0], &["r1"]),
        (&[narrow, |node| node.nic_mut("r1").place.links[0].capable.width = 8], &[]),
        (&[narrow, |node| node.nics.iter_mut().for_each(|nic| nic.rate = Some(200.0))], &[]),
        (&[narrow, |node| node.host.is_virtual_machine = true], &[]),
        (&[narrow, |node| node.nic_mut("r1").place.physical_function = Some("hidden".into())], &[]),
        (&[|node| node.gpus[0].place.links[0].trained.speed = 2.5], &[]),
        (&[|node| node.gpus[0].place.links[0].trained.width = 8], &["cuda:0"]),
    ];
    for (changes, expected) in table {
        let mut node = Inventory::with_rails(2, false);
        changes.iter().for_each(|change| change(&mut node));
        assert_eq!(subjects(&node, &Expectations::default(), &|_, _, _| false), [expected, &[]]);
    }
}

#[test]
fn a_shortfall_fails_unless_it_is_expected() {
    let mut node = Inventory::with_rails(3, false);
    node.nics.pop();
    for (gpus, rails, rate, failures, warnings) in [
        (None, None, None, &["cuda:2"][..], &[][..]),
        (Some(3), Some(2), Some(400.0), &[], &["cuda:2"]),
        (Some(4), Some(2), None, &["Node"], &["cuda:2"]),
        (None, Some(3), None, &["Node", "cuda:2"], &[]),
        (None, Some(2), Some(800.0), &["r0", "r1"], &["cuda:2"]),
    ] {
        assert_eq!(
            subjects(&node, &Expectations { gpus, rails, rate }, &|_, _, _| false),
            [failures, warnings]
        );
    }
}

#[test]
fn on_a_flat_bus_the_totals_show_a_missing_device() {
    for (gpus, cards, is_whole) in [
        (8, 8, true),
        (8, 4, true),
        (8, 1, true),
        (8, 32, true),
        (8, 10, true),
        (6, 2, true),
        (1, 3, true),
        (8, 7, false),
        (8, 6, false),
        (8, 3, false),
        (8, 31, false),
        (7, 8, false),
        (7, 7, false),
        (3, 4, false),
    ] {
        let mut node = Inventory::empty();
        (0..gpus).for_each(|_| node.add_gpu(None));
        (0..cards).for_each(|card| _ = node.add_nic(&format!("r{card}"), None, CONNECTX_7));
        let [failures, warnings] = subjects(&node, &Expectations::default(), &|_, _, _| false);
        assert_eq!((failures.is_empty(), warnings), (is_whole, vec![]), "{gpus} and {cards}");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    Down,
    Unlisted,
    Slow,
    Narrow,
    Broken,
    BrokenBesideOthers,
}

/// A PCIe switch: whether its GPU is broken, and the fault of each of its rails.
type Switch = (bool, Vec<Fault>);

fn random_switch(rails: usize) -> impl Strategy<Value = Switch> {
    use Fault::*;
    let faults =
        prop::sample::select(&[Down, Unlisted, Slow, Narrow, Broken, BrokenBesideOthers][..]);
    (
        prop::bool::weighted(0.15),
        prop::collection::vec(prop_oneof![3 => Just(None), 1 => faults], rails),
    )
}

/// The node, and the fault of each faulty device by its name.
fn build(
    switches: &[Switch],
    has_spares: bool,
    is_flat: bool,
) -> (Inventory, Vec<(String, Fault)>) {
    let mut node = Inventory::empty();
    let mut planted = Vec::new();
    for (index, (is_broken, rails)) in switches.iter().enumerate() {
        let switch = (!is_flat).then_some(index);
        node.add_gpu(switch);
        planted.extend(is_broken.then(|| (format!("cuda:{index}"), Fault::Broken)));
        for (number, &fault) in rails.iter().enumerate() {
            let name = format!("r{index}-{number}");
            let nic = node.add_nic(&name, switch, CONNECTX_7);
            match fault {
                Fault::Down => nic.go_down(),
                Fault::Unlisted => nic.access = Access::Unlisted(None),
                // A flat bus shows no link, so such a rail is made slow instead.
                Fault::Narrow if !is_flat => nic.place.links[0].trained.width = 4,
                Fault::Slow | Fault::Narrow => nic.rate = Some(200.0),
                Fault::None | Fault::Broken | Fault::BrokenBesideOthers => {}
            }
            if has_spares {
                node.add_nic(&format!("{name}.1"), switch, CONNECTX_7).go_down();
            }
            planted.extend((fault != Fault::None).then_some((name, fault)));
        }
    }
    node.add_nic("front", (!is_flat).then_some(99), CONNECTX_6).has_default_route = true;
    (node, planted)
}

#[test]
fn the_judge_names_exactly_the_faults_that_are_planted_in_a_random_node() {
    // One switch is always healthy, because a culprit shows only beside a partner that works.
    let counts = (prop::sample::select(&[1, 2, 4, 8][..]), 1..=3usize);
    let switches = counts.prop_flat_map(|(gpus, rails)| {
        prop::collection::vec(random_switch(rails), gpus - 1).prop_map(move |mut switches| {
            switches.push((false, vec![Fault::None; rails]));
            switches
        })
    });
    let config = Config {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let nodes = (switches.prop_shuffle(), any::<[bool; 3]>());
    let result =
        TestRunner::new(config).run(&nodes, |(switches, [has_spares, is_flat, is_reversed])| {
            let (mut node, planted) = build(&switches, has_spares, is_flat);
            if is_reversed {
                node.nics.reverse();
            }
            let fails = |trial, gpu: &str, nic: &str| {
                let shows = |fault| {
                    fault == Fault::Broken
                        || fault == Fault::BrokenBesideOthers && trial == Trial::EveryNic
                };
                planted.iter().any(|(name, fault)| (name == gpu || name == nic) && shows(*fault))
            };
            let is_healthy = |name: &str| planted.iter().all(|(faulty, _)| faulty != name);
            let pairs = Plan::new(&node, &Default::default()).pairs;
            prop_assume!(
                pairs.iter().any(|it| is_healthy(&it.gpu.name()) && is_healthy(&it.nic.name))
            );
            let mut expected: Vec<_> = planted.iter().map(|(name, _)| name.clone()).collect();
            expected.sort();
            prop_assert_eq!(
                subjects(&node, &Expectations::default(), &fails),
                [expected, Vec::new()]
            );
            Ok(())
        });
    result.unwrap();
}
