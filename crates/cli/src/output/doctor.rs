//! `doctor`'s findings as a table and as JSON.

use super::findings::colour_of;
use super::json::status_name;
use super::screen::{self, harmless};
use crate::judge::{Finding, Status};
use serde::Serialize;
use std::io;

#[derive(Serialize)]
struct CheckJson<'a> {
    name: &'a str,
    status: &'static str,
    detail: &'a str,
    cure: Option<&'a str>,
}

/// The released statuses have no `skipped`, and an `ok` has no cure.
fn check_json(finding: &Finding) -> CheckJson<'_> {
    let status = if finding.status == Status::Skipped { Status::Ok } else { finding.status };
    let cure = finding.cure.as_deref().filter(|_| status != Status::Ok);
    CheckJson { name: &finding.topic, status: status_name(status), detail: &finding.reason, cure }
}

pub fn json(findings: &[Finding], all_is_well: bool) -> io::Result<()> {
    screen::json(
        &serde_json::json!({"ok": all_is_well, "checks": Vec::from_iter(findings.iter().map(check_json))}),
    )
}

pub fn table(findings: &[Finding]) -> io::Result<()> {
    let mut rows = Vec::new();
    for Finding { status, topic, reason, cure, .. } in findings {
        let status = colour_of(*status).apply_to(status_name(*status));
        rows.push(format!("{status}\t{}\t{}", harmless(topic), harmless(reason)));
        rows.extend(cure.iter().map(|cure| format!("\t\t{cure}.")));
    }
    screen::table(rows)
}
