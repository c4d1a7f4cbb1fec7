//! A report as one short line, for Slurm's drain reason and for node-problem-detector.

use super::json::verdict_name;
use crate::judge::{Code, Finding, Status, Verdict};
use itertools::Itertools;
use std::io::{self, Write};

/// node-problem-detector cuts a message after this many bytes.
const LONGEST: usize = 80;

/// Prints the verdict, and as many of the findings that decide it as fit. A finding may come with its host.
pub fn verdict<'a>(
    out: impl Write,
    verdict: Verdict,
    findings: impl IntoIterator<Item = (Option<String>, &'a Finding)>,
) -> io::Result<()> {
    let decides = |finding: &Finding| match verdict {
        Verdict::Fail => finding.status == Status::Failure,
        Verdict::Unverified => matches!(
            finding.code,
            Code::GpuBusy | Code::Deadline | Code::NotTested | Code::BytesUnverified
        ),
        Verdict::NeedsSettings => finding.code == Code::NeedsSettings,
        Verdict::Pass => finding.status == Status::Warning,
    };
    let item = |(host, finding): (Option<String>, &Finding)| {
        host.into_iter().chain(finding.subject.name()).chain([finding.code.name().into()]).join(" ")
    };
    let deciding = findings.into_iter().filter(|(_, finding)| decides(finding));
    let items = Vec::from_iter(deciding.map(item).unique());
    let start = match (verdict, items.is_empty()) {
        (_, true) => return line(out, verdict_name(verdict)),
        (Verdict::Pass, _) => "pass, with warnings",
        _ => verdict_name(verdict),
    };
    let with = |shown: usize| {
        let more = match items.len() - shown {
            0 => String::new(),
            count => format!(", and {count} more"),
        };
        format!("{start}: {}{more}", items[..shown].join(", "))
    };
    let fitting = (1..=items.len().min(LONGEST)).rev().map(with).find(|text| text.len() <= LONGEST);
    line(out, &fitting.unwrap_or_else(|| with(1)))
}

/// The line is printable ASCII, so that no reader cuts it inside a character.
pub fn line(mut out: impl Write, text: &str) -> io::Result<()> {
    let printable = |each: char| if each == ' ' || each.is_ascii_graphic() { each } else { '?' };
    let text = String::from_iter(text.chars().map(printable));
    writeln!(out, "{}", console::truncate_str(&text, LONGEST, "..."))
}
