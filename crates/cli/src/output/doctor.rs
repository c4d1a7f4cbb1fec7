//! `doctor`'s findings as a table, JSON and metrics.

use super::findings::{colour_of, failed_devices};
use super::json::{DeviceJson, status_name};
use super::metrics;
use super::screen::{self, Stream, harmless, wrap};
use crate::judge::{Finding, Status};
use serde::Serialize;
use std::io;

#[derive(Serialize)]
struct CheckJson<'a> {
    name: &'a str,
    code: &'static str,
    status: &'static str,
    detail: &'a str,
    cure: Option<&'a str>,
    devices: Vec<DeviceJson<'a>>,
}

/// The released statuses have no `skipped`, and an `ok` has no cure.
fn check_json(finding: &Finding) -> CheckJson<'_> {
    let status = if finding.status == Status::Skipped { Status::Ok } else { finding.status };
    let cure = finding.cure.as_deref().filter(|_| status != Status::Ok);
    CheckJson {
        name: &finding.topic,
        code: finding.code.name(),
        status: status_name(status),
        detail: &finding.reason,
        cure,
        devices: finding.devices.iter().map(Into::into).collect(),
    }
}

pub fn json(findings: &[Finding], all_is_well: bool) -> io::Result<()> {
    screen::json(
        &serde_json::json!({"ok": all_is_well, "checks": Vec::from_iter(findings.iter().map(check_json))}),
    )
}

pub fn metrics(findings: &[Finding], all_is_well: bool, ended_at: u64) -> anyhow::Result<()> {
    metrics::finding_codes(Stream::Stdout, "doctor", findings)?;
    metrics::verdict(Stream::Stdout, "doctor", all_is_well, ended_at)
}

/// The last column is wrapped only on a terminal, so that grep finds a whole line elsewhere.
pub fn table(findings: &[Finding]) -> io::Result<()> {
    const STATUS_AND_GAPS: usize = 11;
    let topics = findings.iter().map(|finding| finding.topic.chars().count());
    let taken = STATUS_AND_GAPS + topics.max().unwrap_or_default();
    let width = Stream::Stdout.width().map_or(usize::MAX, |width| width.saturating_sub(taken));
    let mut rows = Vec::new();
    for finding @ Finding { status, topic, reason, cure, .. } in findings {
        let status = colour_of(*status).apply_to(status_name(*status));
        let mut start = format!("{status}\t{}", harmless(topic));
        let cure = cure.iter().map(|cure| format!("{cure}."));
        for paragraph in [reason.clone()].into_iter().chain(cure).chain(failed_devices(finding)) {
            for line in wrap(&harmless(&paragraph), width) {
                rows.push(format!("{}\t{line}", std::mem::replace(&mut start, "\t".into())));
            }
        }
    }
    screen::table(rows)
}
