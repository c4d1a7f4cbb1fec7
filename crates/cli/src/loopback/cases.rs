//! The rows of the table: each case in a process of its own.

use super::Options;
use crate::attempt::conclude;
use crate::child::Child;
use crate::output::screen::name_of;
use anyhow::Result;
use console::style;
use diagnosis::Size;
use gpu_memory::Vendor;
use jobs::{Case, CaseResult, GpuId, Job, Measurement};
use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Expected {
    DataOk,
    /// It depends on whether a peer-memory driver works.
    Either,
    FailureOrMismatch,
}

#[derive(Serialize)]
pub struct Row {
    pub case: Case,
    title: &'static str,
    expected: Expected,
    #[serde(flatten)]
    pub attempt: Measurement,
}

fn table_for(vendor: Vendor) -> [(Case, &'static str, Expected); 10] {
    let pick = |rocm, cuda| if vendor == Vendor::Rocm { rocm } else { cuda };
    [
        (Case::Host, "1 host memory", Expected::DataOk),
        (Case::Plain, "2 GPU memory, no shim", Expected::Either),
        (
            Case::WholeAllocation,
            pick("3 whole allocation, HIP export", "3 whole allocation, CUDA export"),
            Expected::DataOk,
        ),
        (
            Case::OffsetZero,
            pick(
                "4 sub-allocation, HIP export, offset 0",
                "4 sub-allocation, whole export, offset 0",
            ),
            Expected::FailureOrMismatch,
        ),
        (
            Case::RightOffset,
            pick("5 sub-allocation, HSA's offset", "5 sub-allocation, its own offset"),
            Expected::DataOk,
        ),
        (Case::ShimLinked, "6 through the shim, linked", Expected::DataOk),
        (Case::ShimDlvsym, "6 through the shim, by dlvsym", Expected::DataOk),
        (
            Case::ShimOffsetZero,
            pick("7 case 4 under the shim, repaired", "7 window export under the shim, left alone"),
            Expected::DataOk,
        ),
        (Case::PlainVmm, "8 VMM memory, no shim", Expected::Either),
        (Case::ShimVmm, "9 VMM memory through the shim", Expected::DataOk),
    ]
}

pub fn run_all(options: &Options, gpu: GpuId, nic: &str) -> Result<Vec<Row>> {
    let run = |(case, title, expected)| {
        let link = options.selection.link(nic);
        let mut child = Child::for_job(&Job::Case { case, gpu, link, size: options.size })?;
        if matches!(
            case,
            Case::ShimLinked | Case::ShimDlvsym | Case::ShimOffsetZero | Case::ShimVmm
        ) {
            // In `auto`, a peer-memory driver would hide whether the rewrite works.
            child = child.under_permissive_shim("always")?;
        }
        let ended = child.run(options.selection.limit(), |_| ())?;
        Ok(Row { case, title, expected, attempt: conclude(ended) })
    };
    table_for(gpu.vendor).into_iter().map(run).collect()
}

impl Row {
    pub const HEADING: &str = "  case\texpected\tresult\tVRAM\tsystem RAM\tdetail";
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Measurement { result, taken, detail, cause, .. } = &self.attempt;
        let (expected, is_as_expected) = match self.expected {
            Expected::DataOk => ("DATA_OK", result.is_success()),
            Expected::Either => ("either", result.is_success() || *result == CaseResult::RegFailed),
            Expected::FailureOrMismatch => ("failure", *result != CaseResult::DataOk),
        };
        let result = if is_as_expected {
            style(name_of(result)).green()
        } else {
            style(name_of(result)).red()
        };
        let [vram, system] = [taken.vram, taken.system].map(|bytes| match bytes {
            None => "-".into(),
            Some(bytes) => {
                format!("{}{}", if bytes < 0 { '-' } else { '+' }, Size(bytes.unsigned_abs()))
            }
        });
        // The cure is left to the verdict, which gives it once.
        let detail =
            if cause.is_some() { detail.split(". ").next().unwrap_or(detail) } else { detail };
        write!(f, "  {}\t{expected}\t{result}\t{vram}\t{system}\t{detail}", self.title)
    }
}
