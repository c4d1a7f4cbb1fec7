//! What a failed trial means, and what to do about it.

use super::finding::Symptom;
use super::{addressing, efa};
use crate::explanation::Explanation;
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

pub fn of_placement(placement: Placement) -> Option<Explanation> {
    match placement {
        Placement::Stayed | Placement::Unknown => None,
        Placement::Moved => Some(Explanation::new(
            "registration moves the buffer to system RAM, so DMABUF_SHIM_ALLOW_MIGRATION is not safe on this host",
            "Use a kernel with CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY, a NIC near the GPU, and for a \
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
    if let Some(explanation) = of_the_fabric(host, pair, measurement) {
        return explanation;
    }
    // A job on several NICs, or on a large region, comes only after a simple one has worked.
    let may_lack_p2pdma =
        *registered && measurement.failed_on.is_none() && pair.gpu.probe.id.vendor == Vendor::Rocm;
    let (reading, cure) = match result {
        CaseResult::RegFailed if measurement.cause.is_some() => {
            let (reason, cure) = detail.trim_end_matches('.').split_once(". ").unwrap_or((detail, RUN_DOCTOR));
            return Explanation::new(reason, cure);
        }
        CaseResult::RegFailed => ("GPU memory does not register", RUN_DOCTOR.into()),
        CaseResult::SetupFailed => ("the test could not be set up", RUN_DOCTOR.into()),
        _ if is_unreachable(measurement) => ("GPU memory registers, but the NIC cannot reach it", acs_evidence(host, pair)),
        CaseResult::WcError => ("a transfer failed after host memory had got through", "Look at the link's error counters and the kernel's log".into()),
        CaseResult::Crashed | CaseResult::DataMismatch if may_lack_p2pdma => (
            "GPU memory registers, but using it fails",
            "That is likely amdgpu without P2PDMA, so DMABUF_SHIM_ALLOW_MIGRATION is not safe on this host".into(),
        ),
        CaseResult::DataMismatch => ("GPU memory registers, but gets the wrong bytes", RUN_DOCTOR.into()),
        _ => ("GPU memory fails through the shim too", RUN_DOCTOR.into()),
    };
    Explanation::new(format!("{reading} ({detail})"), cure)
}

pub fn of_the_fabric(host: &Host, pair: Pair, measurement: &Measurement) -> Option<Explanation> {
    let efa_status = measurement.wc_status.filter(|_| efa::is_efa(pair.nic));
    let efa_cure = efa_status.and_then(efa::cure_for_status);
    let (reading, cure) = match measurement.result {
        _ if !measurement.on_host_memory => ("the NIC cannot reach its peer", efa_cure?.into()),
        CaseResult::WcError | CaseResult::Timeout => (
            "not even host memory gets through, so the GPU is not at fault",
            efa_cure.map_or_else(|| addressing::settings_to_try(host, pair.nic), Into::into),
        ),
        CaseResult::DataMismatch | CaseResult::Crashed => (
            "even host memory fails on this NIC",
            "Look at the kernel's log, and at the NIC's firmware".into(),
        ),
        _ => return None,
    };
    let reason = format!("{reading} ({})", measurement.detail);
    Some(Explanation { reason, cure, is_of_the_fabric: true })
}

pub(super) fn is_unreachable(measurement: &Measurement) -> bool {
    matches!(measurement.result, CaseResult::WcError | CaseResult::Timeout)
        && measurement.registered
        && !measurement.on_host_memory
        && measurement.wc_status.is_none_or(|status| PROTECTION_ERRORS.contains(&status))
}

fn acs_evidence(host: &Host, pair: Pair) -> String {
    let bridges = pair.gpu.place.path.bridges_to(&pair.nic.place.path);
    match bridges.iter().find(|bridge| host.acs.get(**bridge) == Some(&true)) {
        Some(bridge) => format!("That is likely PCIe ACS, which is on at {bridge}: turn it off"),
        None if bridges.is_empty() || bridges.iter().any(|bridge| !host.acs.contains_key(*bridge)) => {
            "PCIe ACS may be the cause. Run this as root on the host, where the bridges between the two can be read".into()
        }
        None => "ACS is off between them, so look at the IOMMU and the kernel's log, or try a nearer NIC".into(),
    }
}

pub(super) fn symptoms(measurement: &Measurement, placement: Placement) -> Vec<Symptom> {
    let cause = measurement.cause.as_deref().and_then(Cause::from_code);
    let of_result = match measurement.result {
        _ if measurement.on_host_memory => None,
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
