//! Judges error counters. Only a rise can fail a device, since a total may be months old.

use super::Status::{Failure, Skipped, Warning};
use super::cures::CHECK_THE_CABLE;
use super::finding::about;
use super::links::RESEAT;
use super::{Code, Finding, Report, Status, Subject};
use crate::plan::Plan;
use crate::record::{CounterKind, Counters, NodeCounters, NodeRecord, Record};
use itertools::Itertools;

/// Booting and maintenance take a link down a few times.
const MANY_FLAPS: u64 = 10;
/// `link_downed` has eight bits, and stops here.
const LINK_DOWNED_TOP: u64 = 255;

fn subject_of(plan: &Plan, device: &str) -> Subject {
    match plan.rails.iter().any(|nic| nic.name == device) {
        true => Subject::Nic(device.into()),
        false => Subject::Gpu(device.into()),
    }
}

/// What the totals show by themselves, and which could not be read.
pub fn of_totals(counters: &NodeCounters, plan: &Plan) -> Vec<Finding> {
    let flaps = |totals: &Counters| {
        let downs = totals.iter().filter(|counter| counter.kind == CounterKind::LinkDown);
        downs.map(|counter| counter.value).max().unwrap_or(0)
    };
    let of_rails = plan.rails.iter().filter_map(|nic| counters.get(&nic.name));
    let steadiest = of_rails.map(|rail| flaps(&rail.totals)).min().filter(|_| plan.rails.len() > 1);
    let mut findings = Vec::new();
    for (device, totals) in counters.iter().map(|(device, each)| (device, &each.totals)) {
        let notable = totals.iter().filter(|counter| match counter.kind {
            CounterKind::LinkDown => {
                counter.value >= MANY_FLAPS.saturating_add(steadiest.unwrap_or(0))
                    || (counter.name, counter.value) == ("link_downed", LINK_DOWNED_TOP)
            }
            kind => kind == CounterKind::Unrecoverable,
        });
        let notable =
            notable.map(|it| format!("{} of {} is {}", it.name, it.holder, it.value)).join(", ");
        if !notable.is_empty() {
            let subject = about(Code::ErrorTotals, format!("counters of {device}"));
            findings.push(subject.on(subject_of(plan, device)).is(
                Warning,
                format!("it has flapped or failed at some time since it started: {notable}"),
                "To see whether that goes on, save a record now with --save, and give it as --baseline later. A link_downed of 255 has stopped counting, and needs a reset first",
            ));
        }
    }
    let is_unread =
        |name: &String| counters.get(name).is_some_and(|it| !it.totals.cover_the_link());
    let unread = Vec::from_iter(plan.rails.iter().map(|nic| nic.name.clone()).filter(is_unread));
    if !unread.is_empty() {
        findings.push(about(Code::CountersUnread, "counters").on(Subject::Nics(unread)).skipped(
            "the error counters were not read: sysfs does not show them, as in a container with a network of its own",
        ));
    }
    findings
}

/// Adds what rose during the tests, on each node and between them, to a report that has all else.
pub fn judge_tests(report: &mut Report, record: &Record, plans: &[Option<Plan>]) {
    let counters_of = |node: &NodeRecord| node.counters.clone();
    let mut nodes = Vec::from_iter(record.ranks.iter().map(|it| it.node.as_ref().map(counters_of)));
    for end in record.routes.iter().flat_map(|route| &route.ends) {
        let of_rail = nodes[end.rank].as_mut().and_then(|node| node.get_mut(&end.nic));
        of_rail.into_iter().for_each(|rail| rail.rise.merge(&end.rise));
    }
    for ((node, counters), plan) in report.nodes.iter_mut().zip(nodes).zip(plans) {
        let Some((counters, plan)) = counters.zip(plan.as_ref()) else { continue };
        for (device, counters) in counters {
            let names_it = |subject: &Subject| subject.nics().contains(&device);
            let mut all = node.findings.iter().chain(&report.findings);
            let has_fault = all.any(|each| each.status >= Warning && names_it(&each.subject));
            let subject = subject_of(plan, &device);
            node.findings.extend(of_rise(&counters.rise, subject, "during the check", has_fault));
        }
    }
}

/// Any traffic loses a packet now and then, so that is a warning only where it may explain a fault.
pub fn of_rise(rise: &Counters, subject: Subject, when: &str, has_fault: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (kind, counters) in rise.by_kind() {
        let Some((code, status, what, cure)) = reading(kind, has_fault) else { continue };
        let rises = counters
            .iter()
            .map(|it| format!("{} of {} rose by {}", it.name, it.holder, it.value))
            .join(", ");
        let topic = format!("counters of {}", subject.name().unwrap_or_default());
        let reason = format!("{what} {when}: {rises}");
        findings.push(about(code, topic).on(subject.clone()).is(status, reason, cure));
    }
    findings
}

fn reading(
    kind: CounterKind,
    has_fault: bool,
) -> Option<(Code, Status, &'static str, &'static str)> {
    Some(match kind {
        CounterKind::LinkDown => {
            (Code::LinkFlapped, Failure, "the link flaps: it went down", CHECK_THE_CABLE)
        }
        CounterKind::Unrecoverable => (
            Code::FatalErrors,
            Failure,
            "the device or its PCIe link had a fatal error",
            "Look in the kernel's log for the device that it names",
        ),
        CounterKind::LinkError => {
            (Code::LinkErrors, Warning, "the link had errors", CHECK_THE_CABLE)
        }
        CounterKind::PcieError => (Code::PcieErrors, Warning, "a PCIe link had errors", RESEAT),
        CounterKind::LostPacket => (
            Code::PacketsLost,
            if has_fault { Warning } else { Skipped },
            "packets were lost",
            "If transfers fail or are slow, look at the switches' drop and pause counters",
        ),
        CounterKind::RemoteAccess | CounterKind::ReceiverNotReady => return None,
    })
}
