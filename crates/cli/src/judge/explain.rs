//! What a failed trial means, and what to do about it.

use super::Status::{Failure, Skipped};
use super::cures::{self, NO_KNOWN_CAUSE};
use super::finding::{Symptom, about};
use super::{Code, Finding, Subject, efa, no_traffic};
use crate::plan::Pair;
use crate::record::{Host, Inventory, Nic, Placement, Trial, TrialRecord};
use diagnosis::amdgpu::Amdgpu;
use diagnosis::{Cause, Size};
use gpu_memory::Vendor;
use itertools::Itertools;
use jobs::{CaseResult, Ending, Measurement};
use std::fmt;

/// `IBV_WC_LOC_PROT_ERR`, and the two forms in which the far end of a loopback reports the same.
const PROTECTION_ERRORS: [u32; 3] = [4, 10, 11];
const READ_THE_LOG: &str = "Look at the kernel's log, and at the NIC's firmware";
pub const PLACEMENT_IS_UNKNOWN: &str =
    "Whether the buffer stays in VRAM is unknown: the driver's counters cannot be read";
pub const FREE_THE_GPU: &str = "Run this again when other jobs have left the GPU";

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Ordinary => f.write_str("ordinary memory"),
            Self::Vmm => f.write_str("VMM memory (expandable segments, sleep mode)"),
            Self::Atomics => f.write_str("remote atomics (MORI, UCX)"),
            Self::EveryNic => f.write_str("one buffer on every NIC (Mooncake)"),
            Self::Large(size) => write!(f, "a region of {}", Size(*size as u64)),
            Self::Exchange => f.write_str("the exchange with the other node"),
            Self::Bandwidth => f.write_str("the bandwidth test"),
            Self::Experiment => f.write_str("an experiment"),
        }
    }
}

fn cause_of(measurement: &Measurement) -> Option<Cause> {
    Cause::from_code(measurement.cause.as_deref()?)
}

/// What a worker saw, with no cure.
pub fn observation(measurement: &Measurement) -> String {
    let Measurement { result, detail, transfers, ending, .. } = measurement;
    let seen = match (result, ending) {
        (CaseResult::Registered, _) => "no RC or SRD queue pairs with RDMA".into(),
        (CaseResult::Crashed | CaseResult::Timeout, Some(ending)) if detail.is_empty() => {
            format!("with {transfers} transfers done, {ending}")
        }
        (_, Some(ending)) => format!("{detail}; then {ending}"),
        _ => detail.clone(),
    };
    let Some(explanation) = cause_of(measurement).map(Cause::explanation) else { return seen };
    match (*result == CaseResult::RegFailed, seen.is_empty()) {
        (true, true) => explanation.into(),
        (true, false) => format!("{explanation} ({seen})"),
        (false, true) => format!("left to plain registration: {explanation}"),
        (false, false) => format!("{seen}; left to plain registration: {explanation}"),
    }
}

/// What a worker saw, with the cure if it has a cause.
pub fn in_full(host: &Host, measurement: &Measurement) -> String {
    match cause_of(measurement) {
        Some(cause) => {
            format!("{}. {}.", observation(measurement), cause.cure_elsewhere(host.is_in_pod))
        }
        None => observation(measurement),
    }
}

pub fn cut_off(what: &str) -> Finding {
    let cure = "Allow more time, or look for a device that hangs";
    about(Code::Deadline, "deadline").is(Skipped, format!("--deadline cut off {what}"), cure)
}

pub fn of_untested(inventory: &Inventory, trial: &TrialRecord) -> Finding {
    let pair = Pair::of_trial(inventory, trial);
    let measurement = trial.measurement();
    if !measurement.gpu_is_busy {
        return Finding {
            subject: Subject::of_pair(pair),
            ..cut_off(&format!("the test of {}", trial.trial))
        };
    }
    let reason = format!(
        "the GPU is busy, and was not tested: it has no room for {} ({})",
        trial.trial, measurement.detail
    );
    about(Code::GpuBusy, "trials").on(Subject::of_gpu(pair.gpu)).is(Skipped, reason, FREE_THE_GPU)
}

/// The failure that a trial shows, before it is laid at any device. `peer` is its other end.
pub fn of_trial(
    inventory: &Inventory,
    trial: &TrialRecord,
    peer: Option<(&Host, &Nic)>,
) -> Finding {
    let pair = Pair::of_trial(inventory, trial);
    let ends = Vec::from_iter([(&inventory.host, pair.nic)].into_iter().chain(peer));
    let finding = if trial.measurement().had_no_traffic() {
        no_traffic::explain(&ends, trial)
    } else {
        let mut finding = of_placement(&inventory.host, pair, trial.placement())
            .unwrap_or_else(|| of_failure(&inventory.host, pair, trial.measurement()));
        if let Some(client) = trial.client {
            finding.reason = format!("with {client}'s settings, {}", finding.reason);
        }
        finding
    };
    Finding { topic: trial.trial.to_string(), ..finding }
}

fn failure(code: Code, reason: impl ToString, cure: &str) -> Finding {
    about(code, "trial").is(Failure, reason, cure)
}

pub fn of_placement(host: &Host, pair: Pair, placement: Placement) -> Option<Finding> {
    match placement {
        Placement::Stayed | Placement::Unknown => None,
        Placement::Moved => Some(failure(
            Code::BufferMoved,
            "registration moves the buffer to system RAM, so DMABUF_SHIM_ALLOW_MIGRATION is not safe on this host",
            &cure_for_migration(host, pair),
        )),
        Placement::Doubled => Some(failure(
            Code::BufferDoubled,
            "registration doubles the buffer's use of VRAM, as is reported for NICs that pin, such as ionic",
            "Leave room for that by lowering --mem-fraction-static, or upgrade amdgpu",
        )),
    }
}

/// Explains GPU memory that has failed under the shim.
pub fn of_failure(host: &Host, pair: Pair, measurement: &Measurement) -> Finding {
    if let Some(finding) = of_the_fabric(pair, measurement) {
        return finding;
    }
    let seen = observation(measurement);
    if let (CaseResult::RegFailed, Some(cause)) = (measurement.result, cause_of(measurement)) {
        return failure(Code::RegistrationRefused, seen, cures::for_cause(host, cause));
    }
    let code = match measurement.result {
        CaseResult::RegFailed => Code::RegistrationRefused,
        CaseResult::SetupFailed => Code::SetupFailed,
        CaseResult::DataMismatch if measurement.is_late => Code::LateBytes,
        CaseResult::DataMismatch => Code::WrongBytes,
        CaseResult::Timeout if measurement.ending == Some(Ending::Hung) => Code::WorkerHung,
        _ if is_unreachable(measurement) => Code::GpuUnreachable,
        CaseResult::WcError | CaseResult::Timeout => Code::TransferFailed,
        _ => Code::WorkerCrashed,
    };
    // A job on several NICs, or on a large region, comes only after a simple one has worked.
    let may_lack_p2pdma = measurement.registered
        && measurement.failed_on.is_none()
        && pair.gpu.probe.id.vendor == Vendor::Rocm
        && !has_p2pdma(host);
    let (reading, cure) = match code {
        Code::RegistrationRefused => ("GPU memory does not register", NO_KNOWN_CAUSE.into()),
        Code::SetupFailed => ("the test could not be set up", NO_KNOWN_CAUSE.into()),
        _ if is_unreachable(measurement) => ("GPU memory registers, but the NIC cannot reach it", acs_evidence(host, pair)),
        Code::TransferFailed => ("a transfer failed after host memory had got through", "Look at the link's error counters and the kernel's log".into()),
        Code::LateBytes => (
            "the bytes reach GPU memory only after their transfer has completed, so a client can read old ones",
            "Keep jobs off this pair, and send the record from --save to the vendors of the NIC and the GPU".into(),
        ),
        Code::WorkerHung => ("the test hung before any GPU memory had registered", READ_THE_LOG.into()),
        _ if may_lack_p2pdma => (
            "GPU memory registers, but using it fails",
            "That is likely amdgpu without P2PDMA, so DMABUF_SHIM_ALLOW_MIGRATION is not safe on this host".into(),
        ),
        Code::WrongBytes => ("GPU memory registers, but gets the wrong bytes", NO_KNOWN_CAUSE.into()),
        _ => ("GPU memory fails through the shim too", NO_KNOWN_CAUSE.into()),
    };
    failure(code, format!("{reading} ({seen})"), &cure)
}

pub fn of_the_fabric(pair: Pair, measurement: &Measurement) -> Option<Finding> {
    let is_efa = efa::is_efa(pair.nic);
    let (code, reading, cure) = match measurement.result {
        _ if measurement.had_no_traffic() => {
            let cure = match is_efa {
                true => efa::cure_for_no_traffic(measurement),
                false => "Run `dmabuf-shim check`, which tries other settings",
            };
            return Some(failure(Code::NoTraffic, no_traffic::reading(measurement), cure));
        }
        _ if !measurement.on_host_memory => {
            let cure = efa::cure_for_status(measurement.wc_status.filter(|_| is_efa)?)?;
            (Code::NoTraffic, "the NIC cannot reach its peer", cure)
        }
        CaseResult::DataMismatch | CaseResult::Crashed => {
            (Code::HostMemoryFails, "even host memory fails on this NIC", READ_THE_LOG)
        }
        _ => return None,
    };
    let reason = format!("{reading} ({})", observation(measurement));
    Some(Finding { has_evident_cure: true, ..failure(code, reason, cure) })
}

fn is_unreachable(measurement: &Measurement) -> bool {
    matches!(measurement.result, CaseResult::WcError | CaseResult::Timeout)
        && measurement.registered
        && !measurement.on_host_memory
        && measurement.wc_status.is_none_or(|status| PROTECTION_ERRORS.contains(&status))
}

fn amdgpu(host: &Host) -> Option<&Amdgpu> {
    host.rocm.as_ref()?.amdgpu.as_ref()
}

fn has_p2pdma(host: &Host) -> bool {
    amdgpu(host)
        .is_some_and(|it| (it.options.p2pdma, it.options.move_notify) == (Some(true), Some(true)))
}

/// Names only what this node is not known to have.
fn cure_for_migration(host: &Host, pair: Pair) -> String {
    let may_pin = pair.nic.known_driver().is_none_or(|driver| driver.pins);
    let needs = [
        (!has_p2pdma(host), "a kernel with CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY"),
        (!pair.gpu.place.is_beside(&pair.nic.place), "a NIC under the GPU's PCIe switch"),
        (
            may_pin && amdgpu(host).and_then(Amdgpu::can_pin_in_vram) != Some(true),
            "amdgpu from Linux 6.15 or ROCm 7.0, which a NIC that pins needs",
        ),
    ];
    match needs.iter().filter(|(may_lack, _)| *may_lack).map(|(_, need)| need).join(", and ") {
        none if none.is_empty() => NO_KNOWN_CAUSE.into(),
        needs => format!("Use {needs}"),
    }
}

/// A bridge between the two on which ACS is known to be on.
pub fn bridge_with_acs<'a>(host: &Host, pair: Pair<'a>) -> Option<&'a str> {
    let bridges = pair.gpu.place.path.bridges_to(&pair.nic.place.path);
    bridges.into_iter().find(|bridge| host.acs.get(*bridge) == Some(&true))
}

fn acs_evidence(host: &Host, pair: Pair) -> String {
    let bridges = pair.gpu.place.path.bridges_to(&pair.nic.place.path);
    match bridge_with_acs(host, pair) {
        _ if host.is_virtual_machine => format!("The host's PCIe ACS may be the cause. {}", cures::for_acs(host)),
        Some(bridge) => format!("That is likely PCIe ACS, which is on at {bridge}. {}", cures::for_acs(host)),
        None if bridges.is_empty() || bridges.iter().any(|bridge| !host.acs.contains_key(*bridge)) => {
            "PCIe ACS may be the cause. Run this as root on the host, where the bridges between the two can be read".into()
        }
        None => "ACS is off between them, so look at the IOMMU and the kernel's log, or try a nearer NIC".into(),
    }
}

pub(super) fn symptoms(trial: &TrialRecord) -> Vec<Symptom> {
    let measurement = trial.measurement();
    let of_result = match measurement.result {
        _ if measurement.on_host_memory || measurement.had_no_traffic() => None,
        CaseResult::SetupFailed => Some(Symptom::NotSetUp),
        CaseResult::RegFailed => Some(Symptom::Refused),
        CaseResult::DataMismatch if measurement.is_late => None,
        CaseResult::DataMismatch => Some(Symptom::WrongBytes),
        _ => is_unreachable(measurement).then_some(Symptom::Unreachable),
    };
    let symptoms = [
        of_result,
        cause_of(measurement).map(Symptom::RefusedFor),
        trial.placement().is_fault().then_some(Symptom::BufferMoved),
    ];
    symptoms.into_iter().flatten().collect()
}
