//! From one pair's rows to what the operator should do.

use super::cases::Row;
use crate::attempt::{Placement, explain};
use crate::output::screen::name_of;
use crate::pairs::Pair;
use diagnosis::NicDriver;
use diagnosis::amdgpu::{self, Amdgpu, Forecast};
use gpu_memory::Vendor;
use jobs::{Case, CaseResult, Measurement};
use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    NotNeeded,
    Cured,
    Unverified,
    NotCurable,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&name_of(self).replace('_', " "))
    }
}

#[derive(Serialize)]
pub struct Verdict {
    #[serde(rename = "verdict")]
    pub answer: Answer,
    pub reason: String,
    placement: Placement,
}

pub fn of(pair: &Pair, rows: &[Row]) -> Verdict {
    let attempt =
        |case| &rows.iter().find(|row| row.case == case).expect("every case has a row").attempt;
    let [host, plain, plain_vmm, shim_vmm] =
        [Case::Host, Case::Plain, Case::PlainVmm, Case::ShimVmm].map(attempt);
    let exported =
        [Case::WholeAllocation, Case::RightOffset, Case::ShimLinked, Case::ShimDlvsym].map(attempt);
    let placement = Placement::of(&exported);
    let failure = exported[2..].iter().find(|attempt| !attempt.result.is_success());
    let is_right = |attempt: &Measurement| attempt.result == CaseResult::DataOk;
    let only_shim_serves_vmm =
        !is_right(plain_vmm) && is_right(shim_vmm) && placement.fault().is_none();

    let (answer, mut reason) = match (placement.fault(), failure) {
        _ if is_right(plain) && only_shim_serves_vmm => (
            Answer::Cured,
            cure("Ordinary GPU memory needs no shim, but VMM", pair, plain_vmm, placement),
        ),
        _ if is_right(plain) => {
            (Answer::NotNeeded, "plain registration of GPU memory works here.".into())
        }
        _ if !host.result.is_success() => (Answer::NotCurable, host_failure(host)),
        _ if plain.result == CaseResult::Registered => (Answer::Unverified, unverified("without")),
        (Some(fault), _) => (Answer::NotCurable, fault.into()),
        (None, Some(failure)) => (Answer::NotCurable, explain(pair, failure)),
        (None, None) if !is_right(host) => (Answer::Unverified, unverified("only with")),
        (None, None) => (Answer::Cured, cure("GPU", pair, plain, placement)),
    };
    if answer != Answer::NotCurable
        && !plain_vmm.result.is_success()
        && !shim_vmm.result.is_success()
    {
        reason += " VMM memory fails with and without the shim: see row 9.";
    }
    if placement == Placement::Unknown
        && rows.iter().any(|row| row.case != Case::Host && row.attempt.registered)
    {
        reason = format!("{reason} {}", Placement::UNKNOWN);
    }
    Verdict { answer, reason, placement }
}

fn unverified(how: &str) -> String {
    format!(
        "GPU memory registers {how} the shim. This NIC has no RC queue pairs, so the bytes are unverified."
    )
}

fn host_failure(host: &Measurement) -> String {
    let advice = if host.cause.is_some() {
        ""
    } else {
        ". Check --port and --gid-index, and run `dmabuf-shim doctor`."
    };
    format!("even host memory fails on this NIC: {}{advice}", host.detail)
}

fn cure(kind: &str, pair: &Pair, plain: &Measurement, placement: Placement) -> String {
    // `auto` would keep a plain region that registers and then fails.
    let mode = if plain.registered { " --mode always" } else { "" };
    let pins = || Some(NicDriver::of(&pair.nic)?.pins);
    let needs_consent = pair.gpu.id.vendor == Vendor::Rocm
        && !amdgpu::keeps_buffers_in_system_ram(&pair.places().0)
        && Amdgpu::read().is_ok_and(|amdgpu| matches!(amdgpu.forecast(pins), Forecast::Moves(_)));
    let consent = match placement {
        _ if !needs_consent => "",
        Placement::Stayed => {
            " This kernel needs DMABUF_SHIM_ALLOW_MIGRATION=on, which is safe here: the buffer stayed in VRAM."
        }
        _ => " This kernel needs DMABUF_SHIM_ALLOW_MIGRATION=on.",
    };
    format!(
        "{kind} memory fails without the shim, and gets the right bytes with it. Use `dmabuf-shim run{mode} -- COMMAND`.{consent}"
    )
}
