//! `loopback`'s rows as a table and as JSON.

use super::findings;
use super::json::{FindingJson, MeasurementJson, placement_name, result_name};
use super::screen::{self, Stream, harmless};
use crate::judge::loopback::{JudgedRows, Verdict};
use crate::judge::{Finding, explain};
use crate::plan::loopback::Expected;
use crate::record::Host;
use crate::runner::loopback::{Row, Sweep, SweepEnd, Swept};
use console::style;
use diagnosis::{Refusal, Size};
use jobs::{Case, CaseResult, Goal, Measurement};
use serde_json::{Value, json};
use std::io;

fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::NotNeeded => "not_needed",
        Verdict::Cured => "cured",
        Verdict::Unverified => "unverified",
        Verdict::NotCurable => "not_curable",
    }
}

fn case_name(case: Case) -> &'static str {
    match case {
        Case::Host => "host",
        Case::Plain => "plain",
        Case::WholeAllocation => "whole_allocation",
        Case::OffsetZero => "offset_zero",
        Case::RightOffset => "right_offset",
        Case::ShimLinked => "shim_linked",
        Case::ShimDlvsym => "shim_dlvsym",
        Case::ShimOffsetZero => "shim_offset_zero",
        Case::PlainVmm => "plain_vmm",
        Case::ShimVmm => "shim_vmm",
        Case::ShimAtomics => "shim_atomics",
    }
}

fn worst(pairs: &[JudgedRows]) -> Verdict {
    pairs.iter().map(|judged| judged.verdict).max().unwrap_or(Verdict::NotCurable)
}

fn memory_name(sweep: Sweep) -> &'static str {
    if sweep.on_gpu { "GPU" } else { "host" }
}

pub fn sweep_title(sweep: Sweep) -> String {
    match sweep.goal {
        Goal::LargestRegion => format!("largest {} region", memory_name(sweep)),
        Goal::Total => format!("total of {} regions", memory_name(sweep)),
    }
}

fn sweep_detail(end: &SweepEnd) -> String {
    match end {
        SweepEnd::ReachedTheCap => "reached the cap".into(),
        SweepEnd::OutOfMemory => "no more memory could be allocated".into(),
        SweepEnd::Refused(cause) => Refusal::from(*cause).to_string(),
        SweepEnd::CutShort(ending) => ending.to_string(),
    }
}

fn row_json(host: &Host, row: &Row) -> Value {
    let mut fields = json!(MeasurementJson::new(host, &row.measurement));
    fields["case"] = case_name(row.case).into();
    fields["title"] = row.title.into();
    fields["expected"] = json!(match row.expected {
        Expected::DataOk => "data_ok",
        Expected::Either => "either",
        Expected::FailureOrMismatch => "failure_or_mismatch",
    });
    fields
}

fn sweep_json(Swept { sweep, bytes, end }: &Swept) -> Value {
    let goal = if sweep.goal == Goal::Total { "total" } else { "largest_region" };
    let cause = if let SweepEnd::Refused(cause) = end { Some(cause.code()) } else { None };
    json!({"memory": memory_name(*sweep), "goal": goal, "bytes": bytes, "cause": cause, "detail": sweep_detail(end)})
}

pub fn json(pairs: &[JudgedRows], findings: &[Finding]) -> io::Result<()> {
    let pair_json = |judged: &JudgedRows| {
        json!({
            "gpu": judged.pair.gpu.name(),
            "nic": judged.pair.nic.name,
            "verdict": verdict_name(judged.verdict),
            "reason": judged.reason,
            "placement": placement_name(judged.placement),
            "cases": Vec::from_iter(judged.rows.iter().map(|row| row_json(judged.host, row))),
            "sweep": Vec::from_iter(judged.sweeps.iter().map(sweep_json)),
        })
    };
    screen::json(&json!({
        "verdict": verdict_name(worst(pairs)),
        "pairs": Vec::from_iter(pairs.iter().map(pair_json)),
        "findings": Vec::from_iter(findings.iter().map(FindingJson::from)),
    }))
}

fn in_words(verdict: Verdict) -> String {
    verdict_name(verdict).replace('_', " ")
}

pub fn table(judged: &JudgedRows) -> io::Result<()> {
    const HEADING: &str = "  test\texpected\tresult\tVRAM\tsystem RAM\tdetail";
    screen::line(
        style(format_args!("{} with {}", judged.pair.gpu.name(), harmless(&judged.pair.nic.name)))
            .bold(),
    )?;
    screen::table([HEADING.into()].into_iter().chain(judged.rows.iter().map(row_text)))?;
    let sweep_text = |swept: &Swept| {
        format!(
            "  {}\t{}\t{}",
            sweep_title(swept.sweep),
            Size(swept.bytes),
            sweep_detail(&swept.end)
        )
    };
    screen::table(judged.sweeps.iter().map(sweep_text))?;
    let verdict = harmless(&format!("{}: {}", in_words(judged.verdict), judged.reason));
    let lines = screen::wrap(&verdict, Stream::Stdout.width().unwrap_or(usize::MAX));
    screen::line(format_args!("{}\n", lines.join("\n")))
}

pub fn summary(pairs: &[JudgedRows], found: &[Finding]) -> io::Result<()> {
    findings::print(Stream::Stdout, found)?;
    let count = pairs.iter().filter(|judged| judged.verdict == worst(pairs)).count();
    screen::line(format_args!(
        "Verdict: {}, on {count} of {} pairs.",
        in_words(worst(pairs)),
        pairs.len()
    ))
}

fn row_text(row: &Row) -> String {
    let Measurement { result, taken, .. } = &row.measurement;
    let (expected, is_as_expected) = match row.expected {
        Expected::DataOk => ("DATA_OK", result.is_success()),
        Expected::Either => ("either", result.is_success() || *result == CaseResult::RegFailed),
        Expected::FailureOrMismatch => ("failure", *result != CaseResult::DataOk),
    };
    let result = style(result_name(*result));
    let result = if is_as_expected { result.green() } else { result.red() };
    let [vram, system] = [taken.vram, taken.system].map(|bytes| match bytes {
        None => "-".into(),
        Some(bytes) => {
            format!("{}{}", if bytes < 0 { '-' } else { '+' }, Size(bytes.unsigned_abs()))
        }
    });
    // The cure is left to the verdict, which gives it once.
    let detail = harmless(&explain::observation(&row.measurement));
    format!("  {}\t{expected}\t{result}\t{vram}\t{system}\t{detail}", row.title)
}
