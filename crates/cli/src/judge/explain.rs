//! What a failed trial means, and what to do about it.

use super::efa;
use super::finding::Symptom;
use crate::node::Host;
use crate::plan::Pair;
use crate::runner::Placement;
use diagnosis::Cause;
use gpu_memory::Vendor;
use jobs::{CaseResult, Measurement};

/// `IBV_WC_LOC_PROT_ERR`, and the two forms in which the far end of a loopback reports the same.
const PROTECTION_ERRORS: [u32; 3] = [4, 10, 11];
const RUN_DOCTOR: &str = "Run `dmabuf-shim doctor`";
pub const PLACEMENT_IS_UNKNOWN: &str =
    "Whether the buffer stays in VRAM is unknown: the driver's counters cannot be read";

#[derive(Clone, PartialEq, Eq)]
pub struct Explanation {
    pub reason: String,
    pub cure: String,
}

impl Explanation {
    fn new(reason: impl ToString, cure: impl ToString) -> Self {
        Self { reason: reason.to_string(), cure: cure.to_string() }
    }

    pub fn in_full(&self) -> String {
        format!("{}. {}.", self.reason, self.cure)
    }
}

pub fn of_placement(placement: Placement) -> Option<Explanation> {
    match placement {
        Placement::Stayed | Placement::Unknown => None,
        Placement::Moved => Some(Explanation::new(
            "registration moves the buffer to system RAM, so DMABUF_SHIM_ALLOW_MIGRATION is not safe on this host",
            "It takes a kernel with CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY, a NIC near the GPU, and for a \
             NIC that pins, amdgpu from Linux 6.15 or ROCm 7.0",
        )),
        Placement::Doubled => Some(Explanation::new(
            "registration doubles the buffer's use of VRAM, as is reported for NICs that pin, such as ionic",
            "Leave room for that by lowering --mem-fraction-static, or upgrade amdgpu",
        )),
    }
}

/// Explains GPU memory that has failed under the shim.
pub fn of_failure(host: &Host, pair: Pair, measurement: &Measurement) -> Explanation {
    let Measurement { result, detail, registered, .. } = measurement;
    // A job on several NICs, or on a large region, comes only after a simple one has worked.
    let may_lack_p2pdma =
        *registered && measurement.failed_on.is_none() && pair.gpu.probe.id.vendor == Vendor::Rocm;
    let efa_cure =
        measurement.wc_status.filter(|_| efa::is_efa(pair.nic)).and_then(efa::cure_for_status);
    if let Some(cure) = efa_cure {
        return Explanation::new(format!("the NIC cannot reach its peer ({detail})"), cure);
    }
    let (reading, cure) = match result {
        CaseResult::RegFailed if measurement.cause.is_some() => {
            let (reason, cure) = detail.trim_end_matches('.').split_once(". ").unwrap_or((detail, RUN_DOCTOR));
            return Explanation::new(reason, cure);
        }
        CaseResult::RegFailed => ("GPU memory does not register", RUN_DOCTOR.into()),
        CaseResult::SetupFailed => ("the test could not be set up", RUN_DOCTOR.into()),
        _ if is_unreachable(measurement) => ("GPU memory registers, but the NIC cannot reach it", acs_evidence(host, pair)),
        CaseResult::WcError => ("the NIC cannot reach its peer", "Check --port and --gid-index".into()),
        CaseResult::Crashed | CaseResult::DataMismatch if may_lack_p2pdma => (
            "GPU memory registers, but using it fails",
            "That is likely amdgpu without P2PDMA, so DMABUF_SHIM_ALLOW_MIGRATION is not safe on this host".into(),
        ),
        CaseResult::DataMismatch => ("GPU memory registers, but gets the wrong bytes", RUN_DOCTOR.into()),
        _ => ("GPU memory fails through the shim too", RUN_DOCTOR.into()),
    };
    Explanation::new(format!("{reading} ({detail})"), cure)
}

fn is_unreachable(measurement: &Measurement) -> bool {
    matches!(measurement.result, CaseResult::WcError | CaseResult::Timeout)
        && measurement.registered
        && measurement.wc_status.is_none_or(|status| PROTECTION_ERRORS.contains(&status))
}

fn acs_evidence(host: &Host, pair: Pair) -> String {
    let bridges = pair.gpu.place.path.bridges_to(&pair.nic.place.path);
    match bridges.iter().find(|bridge| host.acs.get(**bridge) == Some(&true)) {
        Some(bridge) => format!("That is likely PCIe ACS, which is on at {bridge}: turn it off"),
        None if bridges.is_empty() || bridges.iter().any(|bridge| !host.acs.contains_key(*bridge)) => {
            "The bridges between them cannot be read here, so try as root on the host".into()
        }
        None => "ACS is off between them, so look at the IOMMU and the kernel's log, or try a nearer NIC".into(),
    }
}

pub(super) fn symptoms(measurement: &Measurement, placement: Placement) -> Vec<Symptom> {
    let cause = measurement.cause.as_deref().and_then(Cause::from_code);
    let of_result = match measurement.result {
        CaseResult::SetupFailed => Some(Symptom::NotSetUp),
        CaseResult::RegFailed => Some(Symptom::Refused),
        CaseResult::DataMismatch => Some(Symptom::WrongBytes),
        _ => is_unreachable(measurement).then_some(Symptom::Unreachable),
    };
    let symptoms = [
        of_result,
        cause.map(Symptom::RefusedFor),
        placement.is_fault().then_some(Symptom::BufferMoved),
    ];
    symptoms.into_iter().flatten().collect()
}
