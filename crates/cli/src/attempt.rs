//! Reads a worker's attempt: how it ended, where the buffer stayed, and what a failure means.

use crate::child::Ended;
use crate::pairs::Pair;
use diagnosis::{Refusal, pci};
use gpu_memory::{Usage, Vendor};
use jobs::{CaseResult, Measurement};
use serde::Serialize;

/// `IBV_WC_LOC_PROT_ERR`, and the two forms in which the far end of a loopback reports the same.
const PROTECTION_ERRORS: [u32; 3] = [4, 10, 11];

pub fn conclude(ended: Ended<Measurement>) -> Measurement {
    let mishap = ended.mishap();
    let mut attempt = ended.answer.unwrap_or_default();
    if let Some(cause) = ended.last_cause.filter(|_| attempt.cause.is_none()) {
        attempt.cause = Some(cause.code().into());
        attempt.detail = match (attempt.registered, attempt.detail.as_str()) {
            (false, _) => Refusal::from(cause).to_string(),
            (true, "") => format!("left to plain registration: {}", Refusal::from(cause)),
            (true, failure) => {
                format!("{failure}; left to plain registration: {}", Refusal::from(cause))
            }
        };
    }
    // A crash on the way out counts too, unless the case had already failed.
    let is_unexplained = attempt.result == CaseResult::Crashed || attempt.result.is_success();
    if let Some(mishap) = mishap.filter(|_| is_unexplained) {
        attempt.result =
            if ended.status.is_none() { CaseResult::Timeout } else { CaseResult::Crashed };
        attempt.detail = format!("with {} transfers done, {mishap}", attempt.transfers);
    }
    attempt
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    Stayed,
    Moved,
    Doubled,
    Unknown,
}

impl Placement {
    pub const UNKNOWN: &str =
        "Whether the buffer stays in VRAM is unknown: the driver's counters cannot be read.";

    /// Other jobs move the counters too, so every registration must tell the same story.
    pub fn of(attempts: &[&Measurement]) -> Self {
        let registered: Vec<_> = attempts.iter().filter(|attempt| attempt.registered).collect();
        let all_grew = |counter: fn(Usage) -> Option<i64>| {
            registered.iter().all(|attempt| {
                counter(attempt.taken).is_some_and(|bytes| bytes >= attempt.allocation as i64 / 2)
            })
        };
        if registered.iter().all(|attempt| attempt.taken.vram.is_none()) {
            Self::Unknown
        } else if all_grew(|taken| taken.system) {
            Self::Moved
        } else if all_grew(|taken| taken.vram) {
            Self::Doubled
        } else {
            Self::Stayed
        }
    }

    pub fn fault(self) -> Option<&'static str> {
        match self {
            Self::Stayed | Self::Unknown => None,
            Self::Moved => Some(
                "registration moves the buffer to system RAM, so DMABUF_SHIM_ALLOW_MIGRATION is not safe on this host. \
                 It takes a kernel with CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY, a NIC near the GPU, and for a \
                 NIC that pins, amdgpu from Linux 6.15 or ROCm 7.0.",
            ),
            Self::Doubled => Some(
                "registration doubles the buffer's use of VRAM, as is reported for NICs that pin, such as ionic. \
                 Leave room for that by lowering --mem-fraction-static, or upgrade amdgpu.",
            ),
        }
    }
}

/// For GPU memory that failed under the shim.
pub fn explain(pair: &Pair, attempt: &Measurement) -> String {
    let is_blocked = attempt.wc_status.is_none_or(|status| PROTECTION_ERRORS.contains(&status));
    let reading = match attempt.result {
        CaseResult::RegFailed if attempt.cause.is_some() => return attempt.detail.clone(),
        CaseResult::RegFailed => "GPU memory does not register".into(),
        CaseResult::SetupFailed => "the test could not be set up".into(),
        CaseResult::WcError | CaseResult::Timeout if attempt.registered && is_blocked => {
            format!("GPU memory registers, but the NIC cannot reach it. {}", acs_evidence(pair))
        }
        CaseResult::WcError => "the NIC cannot reach its peer; check --port and --gid-index".into(),
        // A job on several NICs comes only after a simple one has ruled this out.
        CaseResult::Crashed | CaseResult::DataMismatch
            if attempt.registered
                && attempt.failed_on.is_none()
                && pair.gpu.id.vendor == Vendor::Rocm =>
        {
            "GPU memory registers, but using it fails. That is likely amdgpu without P2PDMA, so \
             DMABUF_SHIM_ALLOW_MIGRATION is not safe on this host"
                .into()
        }
        CaseResult::DataMismatch => "GPU memory registers, but gets the wrong bytes".into(),
        _ => "GPU memory fails through the shim too".into(),
    };
    format!("{reading} ({}). Run `dmabuf-shim doctor`.", attempt.detail)
}

fn acs_evidence(pair: &Pair) -> String {
    let (gpu, nic) = pair.places();
    let bridges = gpu.bridges_to(&nic);
    let is = |state| move |bridge: &&&str| pci::redirects_peer_traffic(bridge) == state;
    match bridges.iter().find(is(Some(true))) {
        Some(bridge) => format!("That is likely PCIe ACS, which is on at {bridge}: turn it off"),
        None if bridges.is_empty() || bridges.iter().any(|bridge| is(None)(&bridge)) => {
            "The bridges between them cannot be read here, so try as root on the host".into()
        }
        None => "ACS is off between them, so look at the IOMMU, or try a nearer NIC".into(),
    }
}
