//! Findings as text.

use super::json::{status_name, verdict_name};
use super::screen::harmless;
use crate::judge::{Finding, Status, Subject, Verdict};
use console::{Style, StyledObject};
use std::io::{self, Write};

const WIDTH: usize = 100;
const INDENT: &str = "         ";

pub fn colour_of(status: Status) -> Style {
    match status {
        Status::Ok => Style::new().green(),
        Status::Skipped => Style::new().dim(),
        Status::Unknown | Status::Warning => Style::new().yellow(),
        Status::Failure => Style::new().red(),
    }
}

/// Prints each finding once, with all the subjects for which it holds. `paint` gives a style its stream.
pub fn print(
    mut out: impl Write,
    findings: &[Finding],
    paint: fn(Style) -> Style,
) -> io::Result<()> {
    let are_alike = |one: &Finding, other: &Finding| {
        (one.status, &one.reason, &one.cure) == (other.status, &other.reason, &other.cure)
    };
    for (index, finding) in findings.iter().enumerate() {
        if findings[..index].iter().any(|earlier| are_alike(earlier, finding)) {
            continue;
        }
        let alike = findings.iter().filter(|other| are_alike(other, finding));
        let subjects: Vec<_> = alike.filter_map(|other| name(&other.subject)).collect();
        print_one(&mut out, &subjects.join(", "), finding, paint)?;
    }
    Ok(())
}

/// `subjects` may be empty.
pub fn print_one(
    mut out: impl Write,
    subjects: &str,
    finding: &Finding,
    paint: fn(Style) -> Style,
) -> io::Result<()> {
    let separator = if subjects.is_empty() { "" } else { ": " };
    let text = harmless(&format!("{subjects}{separator}{}", finding.in_full()));
    let options = textwrap::Options::new(WIDTH).initial_indent(INDENT).subsequent_indent(INDENT);
    let wrapped =
        textwrap::fill(&text, options.word_splitter(textwrap::WordSplitter::NoHyphenation));
    let status = paint(colour_of(finding.status)).apply_to(status_name(finding.status));
    writeln!(out, "{status}  {}", wrapped.trim_start())
}

pub fn verdict_in_words(verdict: Verdict, paint: fn(Style) -> Style) -> StyledObject<String> {
    let status = match verdict {
        Verdict::Pass => Status::Ok,
        Verdict::NeedsSettings | Verdict::Unverified => Status::Warning,
        Verdict::Fail => Status::Failure,
    };
    paint(colour_of(status)).apply_to(verdict_name(verdict).replace('_', " "))
}

pub fn name(subject: &Subject) -> Option<String> {
    match subject {
        Subject::Node => None,
        Subject::EveryPair => Some("every pair".into()),
        Subject::Gpu(name) | Subject::Nic(name) => Some(name.clone()),
        Subject::Pair { gpu, nic } => Some(format!("{gpu} with {nic}")),
    }
}
