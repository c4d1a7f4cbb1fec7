//! Judges what one node has, and its trials that need no other node.

use super::Status::{Failure, Skipped, Warning};
use super::bandwidth::Speed;
use super::explain::{self, PLACEMENT_IS_UNKNOWN};
use super::finding::about;
use super::{
    Code, Finding, JudgedPair, NodeReport, Subject, Verdict, bandwidth, client_choices, culprits,
    efa, setup,
};
use crate::plan::{Pair, Plan};
use crate::record::{
    Inventory, Loss, NodeRecord, Outcome, PairRecord, Placement, RankRecord, Trial, TrialRecord,
    Variables,
};
use fabric::TransportKind;
use itertools::Itertools;
use jobs::CaseResult;

const UNVERIFIED: &str =
    "GPU memory registers, but this NIC has no RC or SRD queue pairs with RDMA to test bytes with";
const MAY_NOT_LOOP: &str = "no ionic NIC here has carried even host memory to itself, which this model may be unable to do";

pub fn judge<'a>(
    rank: usize,
    record: &'a RankRecord,
    plan: Option<&Plan<'a>>,
    is_alone: bool,
) -> NodeReport<'a> {
    let mut report = NodeReport {
        rank,
        host: record.host.as_deref(),
        inventory: record.node.as_ref().map(|node| &node.inventory),
        verdict: Verdict::Pass,
        is_untestable: false,
        is_lost: record.loss.is_some(),
        settings: Variables::new(),
        pairs: Vec::new(),
        cross_checks: &[],
        findings: Vec::new(),
    };
    if let Some((node, plan)) = record.node.as_ref().zip(plan) {
        judge_own_trials(&mut report, node, plan, is_alone);
    }
    if let Some(loss) = record.loss {
        report.leave_unverified();
        report.findings.push(of_loss(loss, record.node.is_some()));
    }
    report
}

fn fabric_is_untested() -> Finding {
    about(Code::FabricUntested, "fabric").is(
        Skipped,
        "no traffic left this node: each NIC was tested against itself",
        "Test the fabric too, with --cluster, or with --listen and --connect",
    )
}

fn of_loss(loss: Loss, has_record: bool) -> Finding {
    const CURE: &str =
        "Look at that rank's own output, and at whether the node is up and can reach the first one";
    let when =
        if has_record { "during the tests between nodes" } else { "while it checked itself" };
    match loss {
        Loss::Deadline => explain::cut_off("this node's check"),
        Loss::Absent(_) => about(Code::NodeAbsent, "node").is(Failure, loss, CURE),
        _ => about(Code::NodeLost, "node").is(
            Failure,
            format!("the node was lost {when}: {loss}"),
            CURE,
        ),
    }
}

fn judge_own_trials<'a>(
    report: &mut NodeReport<'a>,
    node: &'a NodeRecord,
    plan: &Plan<'a>,
    is_alone: bool,
) {
    let NodeRecord { inventory, request, .. } = node;
    if inventory.is_cut_off {
        report.leave_unverified();
        report.findings.push(explain::cut_off("the search for this node's devices"));
        return;
    }
    report.findings = super::obstacles(inventory, plan, &request.selection);
    let of_error =
        |error| Finding { status: Failure, ..about(Code::CheckFailed, "node").ok(error) };
    report.findings.extend(node.error.iter().map(of_error));
    if !report.findings.is_empty() {
        report.is_untestable = true;
        return;
    }
    report.findings = super::before_trials(node, plan);
    report.findings.extend(is_alone.then(fabric_is_untested));
    report.findings.extend(of_trials(node));
    for &pair in &plan.pairs {
        let (judged, unproven) = judge_pair(node, pair);
        report.pairs.push(judged);
        report.findings.extend(unproven);
    }
    for &gpu in plan.gpus.iter().filter(|gpu| node.trials().all(|trial| trial.gpu != gpu.probe.id))
    {
        let subject = about(Code::NotTested, "trials").on(Subject::of_gpu(gpu));
        report.findings.push(subject.skipped("not tested: no rail works"));
    }
    let all_trials = node.trials().chain(&node.client_trials);
    for trial in all_trials.filter(|trial| trial.outcome() == Outcome::Untested) {
        report.leave_unverified();
        report.findings.push(explain::of_untested(inventory, trial));
    }
    report.findings.extend(bandwidth::judge(&mut report.pairs, request.minimum));
    report.findings.extend(of_client_trials(node, &mut report.pairs));
    report.findings.extend(client_choices::findings(node, plan));
    report.cross_checks = &node.cross_checks;
}

/// A pair that a client slows down gets that client's speed.
fn of_client_trials<'a>(node: &'a NodeRecord, pairs: &mut [JudgedPair<'a>]) -> Vec<Finding> {
    let host = &node.inventory.host;
    let mut findings = Vec::new();
    for trial in &node.client_trials {
        let pair = Pair::of_trial(&node.inventory, trial);
        let Some(judged) = pairs.iter_mut().find(|judged| judged.pair == pair) else { continue };
        judged.trials.push(trial);
        if trial.outcome() == Outcome::Fails {
            let failure = explain::of_trial(&node.inventory, trial, None);
            findings.push(Finding { subject: Subject::of_nic(pair.nic), ..failure });
        }
        let usual = judged.trials.iter().find_map(|trial| trial.usual_bandwidth());
        if let (Some(client), Some(usual), Some(theirs)) =
            (trial.client, usual, trial.measurement().bandwidth)
        {
            let speeds =
                [usual, theirs].map(|measured| Speed::new(host, pair, measured, host, pair.nic));
            let slowness =
                client_choices::slowness(client, &[(host, pair.nic)], speeds, node.request.minimum);
            judged.speed = slowness.as_ref().map(|_| speeds[1]).or(judged.speed);
            findings.extend(slowness);
        }
    }
    findings
}

fn of_trials(node: &NodeRecord) -> Vec<Finding> {
    let inventory = &node.inventory;
    let is_decided = |trial: &&TrialRecord| {
        trial.outcome() != Outcome::Untested && !node.may_not_loop(&trial.nic)
    };
    let decided = Vec::from_iter(node.trials().filter(is_decided));
    let mut findings = culprits::findings(inventory, &decided, Outcome::Fails);
    findings.extend(causes_in_the_setup(node));

    // The clients that use atomics also need RC queue pairs, so on other NICs that refusal is no news.
    let has_rc =
        |trial| Pair::of_trial(inventory, trial).nic.transport() == Some(TransportKind::Rc);
    let mut tolerated =
        Vec::from_iter(node.trials().filter(|trial| trial.outcome() <= Outcome::Declined));
    tolerated.retain(|trial| trial.trial != Trial::Atomics || has_rc(trial));
    let refusals = culprits::findings(inventory, &tolerated, Outcome::Declined);
    findings.extend(refusals.into_iter().map(|finding| Finding { status: Warning, ..finding }));
    findings
}

/// The findings of `doctor`'s that may explain a fault. They are warnings here, since the fault is
/// the failure.
fn causes_in_the_setup(node: &NodeRecord) -> Vec<Finding> {
    let faults = node.trials().filter(|trial| trial.outcome() == Outcome::Fails);
    let faults =
        faults.map(|trial| (Pair::of_trial(&node.inventory, trial), explain::symptoms(trial)));
    let (pairs, symptoms): (Vec<_>, Vec<_>) = faults.unzip();
    if pairs.is_empty() {
        return Vec::new();
    }
    let explains_one = |finding: &Finding| {
        pairs.iter().zip(&symptoms).any(|(&pair, symptoms)| {
            (finding.subject == Subject::Node || finding.subject.covers(pair))
                && finding.explains.iter().any(|symptom| symptoms.contains(symptom))
        })
    };
    let mut findings = setup::findings(&node.inventory, &pairs);
    let shared = setup_of_working_pairs(node);
    findings.retain(|finding| {
        finding.status >= Warning
            && explains_one(finding)
            && !shared.contains(&(finding.code, finding.subject.clone()))
    });
    let as_warning =
        |finding: Finding| Finding { status: Warning, ..finding.with_topic_in_reason() };
    findings.into_iter().map(as_warning).collect()
}

/// What `doctor` finds of the node as a whole on the pairs that pass each trial which fails elsewhere.
/// What those share with a pair that fails is not its cause.
fn setup_of_working_pairs(node: &NodeRecord) -> Vec<(Code, Subject)> {
    let failed = Vec::from_iter(
        node.trials().filter(|it| it.outcome() == Outcome::Fails).map(|it| it.trial),
    );
    let passes = |pair: &&PairRecord| {
        let has_passed = |kind: &Trial| {
            pair.trials.iter().any(|it| it.trial == *kind && it.outcome() == Outcome::Works)
        };
        pair.works() && pair.settings.is_empty() && failed.iter().all(has_passed)
    };
    let working = node
        .pairs
        .iter()
        .filter(passes)
        .map(|pair| Pair::of_trial(&node.inventory, &pair.trials[0]));
    let working = Vec::from_iter(working);
    let findings =
        if working.is_empty() { Vec::new() } else { setup::findings(&node.inventory, &working) };
    let doubts =
        findings.into_iter().filter(|it| it.status >= Warning && it.subject == Subject::Node);
    doubts.map(|finding| (finding.code, finding.subject)).collect()
}

/// Gives the pair as it stands before any failure is laid at it, and what it leaves open.
fn judge_pair<'a>(node: &'a NodeRecord, pair: Pair<'a>) -> (JudgedPair<'a>, Vec<Finding>) {
    let host = &node.inventory.host;
    let record = node.pair(pair.gpu.probe.id, &pair.nic.name);
    let trials = record.map_or(&[][..], |record| &record.trials);
    let settings = record.map(|record| record.settings.clone()).unwrap_or_default();
    let may_not_loop = node.may_not_loop(&pair.nic.name);
    let (verdict, reason) = match may_not_loop {
        true => (Verdict::Unverified, format!("{MAY_NOT_LOOP}.")),
        false => standing(&node.inventory, trials, &settings),
    };

    let mut findings = Vec::new();
    let mut caveats = Vec::new();
    if trials.is_empty() && pair.nic.can_be_tried() {
        let subject = about(Code::NotTested, "trials").on(Subject::of_pair(pair));
        findings.push(subject.skipped("not tested: the record has no trial of this pair"));
    }
    if may_not_loop {
        let subject = about(Code::BytesUnverified, "bytes").on(Subject::of_nic(pair.nic));
        findings.push(subject.is(
            Skipped,
            MAY_NOT_LOOP,
            "Test it between nodes, with --cluster, or with --listen and --connect",
        ));
    }
    if moves_no_bytes(trials) {
        findings.push(
            about(Code::BytesUnverified, "bytes").on(Subject::of_nic(pair.nic)).skipped(UNVERIFIED),
        );
    }
    findings.extend(efa::what_is_unproven(pair.nic, trials));
    let is_unplaced = |first: &TrialRecord| {
        first.measurement().registered && first.placement() == Placement::Unknown
    };
    if trials.first().is_some_and(is_unplaced) {
        let subject = about(Code::PlacementUnknown, "placement").on(Subject::of_gpu(pair.gpu));
        findings.push(subject.skipped(PLACEMENT_IS_UNKNOWN));
        caveats.push(format!("{PLACEMENT_IS_UNKNOWN}."));
    }
    if !settings.is_empty() && trials.iter().all(|trial| trial.outcome() != Outcome::Fails) {
        let variables = settings.iter().map(|(name, value)| format!("{name}={value}")).join(" ");
        findings.push(about(Code::NeedsSettings, "settings").is(
            Warning,
            "GPU memory works only with other settings",
            &format!("Set {variables}"),
        ));
    }
    for declined in trials.iter().filter(|trial| trial.outcome() == Outcome::Declined) {
        let detail = explain::in_full(host, declined.measurement());
        caveats.push(format!(
            "The test of {} fails: {}.",
            declined.trial,
            detail.trim_end_matches('.')
        ));
    }
    let trials = trials.iter().collect();
    let judged = JudgedPair {
        host,
        pair,
        peer: None,
        verdict,
        reason,
        settings,
        caveats,
        trials,
        speed: None,
    };
    (judged, findings)
}

fn moves_no_bytes(trials: &[TrialRecord]) -> bool {
    trials.first().is_some_and(|first| first.measurement().result == CaseResult::Registered)
}

fn standing(
    inventory: &Inventory,
    trials: &[TrialRecord],
    settings: &Variables,
) -> (Verdict, String) {
    if let Some(trial) = trials.iter().find(|trial| trial.outcome() == Outcome::Untested) {
        (Verdict::Unverified, explain::of_untested(inventory, trial).in_full())
    } else if trials.is_empty() {
        (Verdict::Unverified, "it was not tested.".into())
    } else if moves_no_bytes(trials) {
        (Verdict::Unverified, format!("{UNVERIFIED}."))
    } else if !settings.is_empty() {
        (Verdict::NeedsSettings, "the bytes are right only with the settings below.".into())
    } else {
        (Verdict::Pass, "the bytes are right.".into())
    }
}
