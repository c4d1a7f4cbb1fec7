//! From one pair's rows to what the operator should do.

use super::cases::Row;
use crate::screen::name_of;
use diagnosis::NicDriver;
use diagnosis::amdgpu::{Amdgpu, Forecast};
use gpu_memory::{Usage, Vendor};
use jobs::{Attempt, Case, CaseResult};
use serde::Serialize;
use std::fmt;

/// `IBV_WC_LOC_PROT_ERR`, and the two forms in which the far end of a loopback reports the same.
const PROTECTION_ERRORS: [u32; 3] = [4, 10, 11];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    NotNeeded,
    Cured,
    NotCurable,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&name_of(self).replace('_', " "))
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Placement {
    Stayed,
    Moved,
    Doubled,
    Unknown,
}

#[derive(Serialize)]
pub struct Verdict {
    #[serde(rename = "verdict")]
    pub answer: Answer,
    pub reason: String,
    placement: Placement,
}

pub fn of(vendor: Vendor, nic: &str, rows: &[Row]) -> Verdict {
    let attempt =
        |case| &rows.iter().find(|row| row.case == case).expect("every case has a row").attempt;
    let (host, plain) = (attempt(Case::Host), attempt(Case::Plain));
    let through_shim = [Case::ShimLinked, Case::ShimDlvsym].map(attempt);
    let placement = placement(&[
        attempt(Case::WholeAllocation),
        attempt(Case::RightOffset),
        through_shim[0],
        through_shim[1],
    ]);
    let failure = through_shim.into_iter().find(|attempt| attempt.result != CaseResult::DataOk);
    let (answer, reason) = match (failure, placement) {
        _ if plain.result == CaseResult::DataOk => {
            (Answer::NotNeeded, "plain registration of GPU memory works here.".into())
        }
        _ if host.result != CaseResult::DataOk => (Answer::NotCurable, host_failure(host)),
        (_, Placement::Moved) => (Answer::NotCurable, MOVED.into()),
        (_, Placement::Doubled) => (Answer::NotCurable, DOUBLED.into()),
        (Some(failure), _) => (Answer::NotCurable, gpu_failure(vendor, failure)),
        (None, _) => (Answer::Cured, cure(vendor, nic, plain, placement)),
    };
    Verdict { answer, reason, placement }
}

/// Other jobs move the counters too, so every registration must tell the same story.
fn placement(attempts: &[&Attempt]) -> Placement {
    let registered: Vec<_> = attempts.iter().filter(|attempt| attempt.registered).collect();
    let all_grew = |counter: fn(Usage) -> Option<i64>| {
        registered.iter().all(|attempt| {
            counter(attempt.taken).is_some_and(|bytes| bytes >= attempt.allocation as i64 / 2)
        })
    };
    if registered.iter().all(|attempt| attempt.taken.vram.is_none()) {
        Placement::Unknown
    } else if all_grew(|taken| taken.system) {
        Placement::Moved
    } else if all_grew(|taken| taken.vram) {
        Placement::Doubled
    } else {
        Placement::Stayed
    }
}

const MOVED: &str = "registration moves the buffer to system RAM, likely because amdgpu has no P2PDMA here. \
    DMABUF_SHIM_ALLOW_MIGRATION is not safe on this host. Boot a kernel with CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY.";
const DOUBLED: &str = "registration doubles the buffer's use of VRAM, as is reported for NICs that pin, such as ionic. \
    Leave room for that by lowering --mem-fraction-static, or upgrade amdgpu.";

fn host_failure(host: &Attempt) -> String {
    let advice = if host.cause.is_some() {
        ""
    } else {
        ". Check --port and --gid-index, and run `dmabuf-shim doctor`."
    };
    format!("even host memory fails on this NIC: {}{advice}", host.detail)
}

fn gpu_failure(vendor: Vendor, attempt: &Attempt) -> String {
    let is_blocked = attempt.wc_status.is_some_and(|status| PROTECTION_ERRORS.contains(&status));
    let reading = match attempt.result {
        CaseResult::RegFailed if attempt.cause.is_some() => return attempt.detail.clone(),
        CaseResult::WcError | CaseResult::Timeout
            if attempt.registered && (is_blocked || attempt.wc_status.is_none()) =>
        {
            "GPU memory registers and host memory works, but the NIC cannot reach the GPU. That is likely PCIe ACS: \
             turn it off on the bridges between them"
        }
        CaseResult::Crashed | CaseResult::DataMismatch
            if attempt.registered && vendor == Vendor::Rocm =>
        {
            "GPU memory registers, but using it fails. That is likely amdgpu without P2PDMA, so \
             DMABUF_SHIM_ALLOW_MIGRATION is not safe on this host"
        }
        _ => "GPU memory fails through the shim too",
    };
    format!("{reading} ({}). Run `dmabuf-shim doctor`.", attempt.detail)
}

fn cure(vendor: Vendor, nic: &str, plain: &Attempt, placement: Placement) -> String {
    // `auto` would keep a plain region that registers and then fails.
    let mode = if plain.registered { " --mode always" } else { "" };
    let needs_consent = vendor == Vendor::Rocm
        && Amdgpu::read().is_ok_and(|amdgpu| {
            matches!(amdgpu.forecast(|| Some(NicDriver::of(nic)?.pins)), Forecast::Moves(_))
        });
    let consent = match placement {
        _ if !needs_consent => "",
        Placement::Stayed => {
            " This kernel needs DMABUF_SHIM_ALLOW_MIGRATION=on, which is safe here: the buffer stayed in VRAM."
        }
        _ => {
            " This kernel needs DMABUF_SHIM_ALLOW_MIGRATION=on. Whether the buffer then moves is unknown: amdgpu's counters cannot be read."
        }
    };
    format!(
        "GPU memory fails without the shim, and gets the right bytes with it. Use `dmabuf-shim run{mode} -- COMMAND`.{consent}"
    )
}
