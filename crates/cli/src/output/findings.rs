//! Findings as text.

use super::json::{status_name, verdict_name};
use super::screen::{Stream, harmless, wrap};
use crate::judge::{Device, Finding, Status, Verdict};
use crate::record::Identity;
use console::{Style, StyledObject};
use itertools::Itertools;
use std::io::{self, Write};

/// The width of text that goes to a file or a pipe.
const USUAL_WIDTH: usize = 100;
const INDENT: &str = "         ";
/// The JSON has the rest.
const MOST_DEVICES_SHOWN: usize = 16;

pub fn colour_of(status: Status) -> Style {
    match status {
        Status::Ok => Style::new().green(),
        Status::Skipped => Style::new().dim(),
        Status::Unknown | Status::Warning => Style::new().yellow(),
        Status::Failure => Style::new().red(),
    }
}

/// Prints each finding once, with all the subjects for which it holds.
pub fn print(out: Stream, findings: &[Finding]) -> io::Result<()> {
    for finding in findings.iter().unique_by(|finding| statement(finding)) {
        let alike =
            Vec::from_iter(findings.iter().filter(|other| statement(other) == statement(finding)));
        let subjects = alike.iter().filter_map(|other| other.subject.name()).join(", ");
        print_alike(out, &subjects, &alike)?;
    }
    Ok(())
}

/// What a finding says, whatever its subject.
pub fn statement(finding: &Finding) -> (Status, &str, Option<&str>) {
    (finding.status, &finding.reason, finding.cure.as_deref())
}

/// Prints what these findings all say, and then how to find the devices that fail. `subjects` may be empty.
pub fn print_alike(mut out: Stream, subjects: &str, alike: &[&Finding]) -> io::Result<()> {
    let separator = if subjects.is_empty() { "" } else { ": " };
    let mut paragraphs = vec![format!("{subjects}{separator}{}", alike[0].in_full())];
    paragraphs.extend(
        alike.iter().flat_map(|finding| failed_devices(finding)).unique().take(MOST_DEVICES_SHOWN),
    );
    let width = out.width().unwrap_or(USUAL_WIDTH).saturating_sub(INDENT.len());
    let mut lines = paragraphs.iter().flat_map(|paragraph| wrap(&harmless(paragraph), width));
    let status = out.paint(colour_of(alike[0].status)).apply_to(status_name(alike[0].status));
    writeln!(out, "{status}  {}", lines.join(&format!("\n{INDENT}")))?;
    // These lines are never wrapped, so that they can be pasted into a shell.
    for (name, value) in &alike[0].exports {
        let value = harmless(value);
        let quoted = shlex::try_quote(&value).expect("a harmless text has no NUL");
        writeln!(out, "{INDENT}export {name}={quoted}")?;
    }
    Ok(())
}

/// A sentence for each device of a failure, unless its host shows nothing of it.
pub fn failed_devices(finding: &Finding) -> impl Iterator<Item = String> {
    let describe = |Device { host, name, identity }: &Device| {
        let Identity { pci_address, slot, guid, mac, uuid, firmware, board } = identity;
        let labels = ["PCI", "slot", "GUID", "MAC", "UUID", "firmware", "board"];
        let facts = labels.iter().zip([pci_address, slot, guid, mac, uuid, firmware, board]);
        let facts = facts
            .filter_map(|(label, value)| Some(format!("{label} {}", value.as_ref()?)))
            .join(", ");
        (!facts.is_empty()).then(|| format!("{name} of {host} has {facts}."))
    };
    finding.devices.iter().filter(|_| finding.status == Status::Failure).filter_map(describe)
}

/// The reasons why no trial could start, as one message.
pub fn as_error(findings: &[Finding]) -> String {
    let failures = findings.iter().filter(|finding| finding.status == Status::Failure);
    harmless(&format!(
        "{} Run `dmabuf-shim doctor` for more.",
        failures.map(Finding::in_full).join(" Also, ")
    ))
}

pub fn verdict_in_words(out: Stream, verdict: Verdict) -> StyledObject<String> {
    let status = match verdict {
        Verdict::Pass => Status::Ok,
        Verdict::NeedsSettings | Verdict::Unverified => Status::Warning,
        Verdict::Fail => Status::Failure,
    };
    out.paint(colour_of(status)).apply_to(verdict_name(verdict).replace('_', " "))
}
