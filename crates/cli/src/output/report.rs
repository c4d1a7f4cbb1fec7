//! A summary as a table, as JSON and as metrics.

use crate::output::metrics::{self, Family};
use crate::output::screen;
use crate::traces::summary::{Counts, Summary, Times};
use anyhow::Result;
use diagnosis::Cause;
use serde_json::{Map, Value, json};
use std::io::stdout;

/// A longer name is cut in the table, where it would pad every row.
const WIDEST_NAME: usize = 100;

pub fn json(summary: &Summary) -> Result<()> {
    let micros = |times: &Times| json!({"median": times.median(), "worst": times.worst});
    let by_host = |value: &dyn Fn(&(Counts, Times)) -> Value| -> Map<_, _> {
        summary.by_host.iter().map(|(host, found)| (host.clone(), value(found))).collect()
    };
    Ok(screen::json(&json!({
        "total": summary.total,
        "by_host": by_host(&|(counts, _)| json!(counts)),
        "by_process": summary.named(&summary.by_process),
        "by_nic": summary.named(&summary.by_nic),
        "by_gpu": summary.named(&summary.by_gpu),
        "by_cause": summary.causes(),
        "micros": micros(&summary.times),
        "micros_by_host": by_host(&|(_, times)| micros(times)),
        "registered_again": summary.registered_again,
        "skipped_lines": summary.skipped_lines,
        "unreadable": summary.unreadable,
        "notes": summary.why_nothing_was_rewritten(),
    }))?)
}

fn row(kind: &str, name: &str, counts: Counts) -> String {
    let mut shown: String = name.escape_debug().take(WIDEST_NAME + 1).collect();
    if shown.chars().count() > WIDEST_NAME {
        shown.push_str("...");
    }
    format!("{kind} {shown}\t{}", counts.named().map(|(_, count)| count.to_string()).join("\t"))
}

/// Failures come first. With several hosts, what has no failure is left out unless `shows_all` is set.
pub fn table(summary: &Summary, shows_all: bool) -> Result<()> {
    let timed =
        |row: String, times: &Times| format!("{row}\t{} µs\t{} µs", times.median(), times.worst);
    let causes = summary.causes();
    let mut rows = Vec::new();
    for (host, (counts, times)) in &summary.by_host {
        rows.push((counts.failed > 0, timed(row("host", host, *counts), times)));
    }
    for (kind, groups) in [
        ("NIC", &summary.named(&summary.by_nic)),
        ("GPU", &summary.named(&summary.by_gpu)),
        ("process", &summary.named(&summary.by_process)),
        ("cause", &causes),
    ] {
        rows.extend(groups.iter().map(|(name, &counts)| {
            (counts.failed > 0 || kind == "cause", row(kind, name, counts))
        }));
    }
    let is_folded = summary.by_host.len() > 1 && !shows_all;
    rows.retain(|(is_notable, _)| *is_notable || !is_folded);
    rows.sort_by_key(|(is_notable, _)| !is_notable);
    let heading = "\trewritten\tplain\toffset corrected\tfailed\tmedian\tworst".into();
    let total = timed(row("total", "", summary.total), &summary.times);
    screen::table([heading, total].into_iter().chain(rows.into_iter().map(|(_, row)| row)))?;
    if is_folded {
        let healthy =
            Vec::from_iter(summary.by_host.values().filter(|(counts, _)| counts.failed == 0));
        let idle =
            healthy.iter().filter(|(counts, _)| counts.rewritten + counts.repaired == 0).count();
        screen::line(format_args!(
            "\n{} of {} hosts had no failure, and {idle} of those rewrote nothing. --all shows every row.",
            healthy.len(),
            summary.by_host.len()
        ))?;
    }
    for cause in causes.keys().filter_map(|code| Cause::from_code(code)) {
        screen::line(format_args!(
            "\n{}: {}. {}.",
            cause.code(),
            cause.explanation(),
            cause.cure()
        ))?;
    }
    if summary.registered_again > 0 {
        screen::line(format_args!(
            "\nStale regions whose range was registered again, and so are no failure: {}",
            summary.registered_again
        ))?;
    }
    if summary.skipped_lines > 0 {
        screen::line(format_args!(
            "\nLines skipped as torn, overlong or of an unknown format: {}",
            summary.skipped_lines
        ))?;
    }
    let notes = summary.why_nothing_was_rewritten();
    if !notes.is_empty() {
        screen::line(format_args!(
            "\nNothing was rewritten. Likely reasons:\n- {}",
            notes.join("\n- ")
        ))?;
    }
    Ok(())
}

pub fn metrics(summary: &Summary) -> Result<()> {
    let mut registrations =
        Family::new("registrations_total", "Traced registrations.", ["host", "nic", "result"]);
    for ((host, nic), counts) in &summary.by_nic.0 {
        for (result, count) in counts.named() {
            registrations.set([host, nic, result], count as f64);
        }
    }
    let mut failures =
        Family::new("failures_total", "Failed registrations, by cause.", ["host", "cause"]);
    for ((host, cause), counts) in &summary.by_cause.0 {
        failures.set([host, cause], counts.failed as f64);
    }
    let mut median =
        Family::new("registration_median_seconds", "A registration's median time.", ["host"]);
    let mut worst =
        Family::new("registration_worst_seconds", "A registration's longest time.", ["host"]);
    for (host, (_, times)) in &summary.by_host {
        median.set([host], times.median() as f64 / 1e6);
        worst.set([host], times.worst as f64 / 1e6);
    }
    failures.print(stdout())?;
    let help = "Files that could not be read, and folders with no trace.";
    metrics::value(stdout(), "unreadable_files", help, summary.unreadable.len() as f64)?;
    median.print(stdout())?;
    worst.print(stdout())?;
    registrations.print(stdout())?;
    metrics::value(
        stdout(),
        "skipped_lines",
        "Trace lines that could not be read.",
        summary.skipped_lines as f64,
    )
}
