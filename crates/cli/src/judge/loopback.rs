//! From one pair's rows of `loopback` to what the operator should do.

use super::explain::{self, FREE_THE_GPU, PLACEMENT_IS_UNKNOWN};
use crate::plan::Pair;
use crate::record::{Host, Placement};
use crate::runner::loopback::{Row, SweepEnd, Swept};
use diagnosis::amdgpu::Forecast;
use gpu_memory::Vendor;
use jobs::{Case, CaseResult, Measurement};

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    NotNeeded,
    Cured,
    Unverified,
    NotCurable,
}

pub struct JudgedRows<'a> {
    pub host: &'a Host,
    pub pair: Pair<'a>,
    pub verdict: Verdict,
    pub reason: String,
    pub placement: Placement,
    pub rows: Vec<Row>,
    pub sweeps: Vec<Swept>,
}

impl JudgedRows<'_> {
    pub fn is_well(&self) -> bool {
        let found_no_limit =
            |swept: &Swept| matches!(swept.end, SweepEnd::ReachedTheCap | SweepEnd::OutOfMemory);
        self.verdict <= Verdict::Cured && self.sweeps.iter().all(found_no_limit)
    }
}

pub fn judge<'a>(
    node: &'a Host,
    pair: Pair<'a>,
    rows: Vec<Row>,
    sweeps: Vec<Swept>,
) -> JudgedRows<'a> {
    let measured =
        |case| &rows.iter().find(|row| row.case == case).expect("every case has a row").measurement;
    let [host, plain, shim_linked, plain_vmm, shim_vmm] =
        [Case::Host, Case::Plain, Case::ShimLinked, Case::PlainVmm, Case::ShimVmm].map(measured);
    let placement = Placement::of(
        &[Case::WholeAllocation, Case::RightOffset, Case::ShimLinked, Case::ShimDlvsym]
            .map(measured),
    );
    let must_work = [Case::ShimLinked, Case::ShimDlvsym, Case::ShimOffsetZero].map(measured);
    // The shim may refuse VMM memory, but must never get its bytes wrong.
    let wrong_vmm = Some(shim_vmm).filter(|vmm| vmm.result == CaseResult::DataMismatch);
    let failure = must_work.into_iter().find(|each| !each.result.is_success()).or(wrong_vmm);
    let fault = explain::of_placement(node, pair, placement)
        .or_else(|| failure.map(|failure| explain::of_failure(node, pair, failure)));
    let is_right = |measurement: &Measurement| measurement.result == CaseResult::DataOk;
    let only_shim_serves_vmm = is_right(plain) && !is_right(plain_vmm) && is_right(shim_vmm);

    let (verdict, mut reason) = match fault {
        None if only_shim_serves_vmm => (
            Verdict::Cured,
            cure("Ordinary GPU memory needs no shim, but VMM", node, pair, plain_vmm, placement),
        ),
        _ if is_right(plain) => {
            (Verdict::NotNeeded, "plain registration of GPU memory works here.".into())
        }
        _ if shim_linked.gpu_is_busy => (Verdict::Unverified, busy(shim_linked)),
        _ if !host.result.is_success() => (Verdict::NotCurable, host_failure(node, pair, host)),
        _ if plain.result == CaseResult::Registered => (Verdict::Unverified, unverified("without")),
        Some(fault) => (Verdict::NotCurable, fault.in_full()),
        None if !is_right(host) => (Verdict::Unverified, unverified("only with")),
        None => (Verdict::Cured, cure("GPU", node, pair, plain, placement)),
    };
    if verdict != Verdict::NotCurable
        && !shim_vmm.gpu_is_busy
        && !plain_vmm.result.is_success()
        && !shim_vmm.result.is_success()
    {
        reason += " VMM memory fails with and without the shim: see test 9.";
    }
    if placement == Placement::Unknown
        && rows.iter().any(|row| row.case != Case::Host && row.measurement.registered)
    {
        reason = format!("{reason} {PLACEMENT_IS_UNKNOWN}.");
    }
    JudgedRows { host: node, pair, verdict, reason, placement, rows, sweeps }
}

fn busy(measurement: &Measurement) -> String {
    format!("the GPU is busy, and was not tested ({}). {FREE_THE_GPU}.", measurement.detail)
}

fn unverified(how: &str) -> String {
    format!(
        "GPU memory registers {how} the shim. This NIC has no RC or SRD queue pairs with RDMA, so the bytes are unverified."
    )
}

fn host_failure(node: &Host, pair: Pair, host: &Measurement) -> String {
    if let Some(explanation) = explain::of_the_fabric(pair, host) {
        return explanation.in_full();
    }
    let advice = if host.cause.is_some() { "" } else { ". Look at the kernel's log." };
    format!("even host memory fails on this NIC: {}{advice}", explain::in_full(node, host))
}

fn cure(kind: &str, node: &Host, pair: Pair, plain: &Measurement, placement: Placement) -> String {
    // `auto` would keep a plain region that registers and then fails.
    let mode = if plain.registered { " --mode always" } else { "" };
    let pins = || Some(pair.nic.known_driver()?.pins);
    let amdgpu = node.rocm.as_ref().and_then(|rocm| rocm.amdgpu.as_ref());
    let needs_consent = pair.gpu.probe.id.vendor == Vendor::Rocm
        && !pair.gpu.is_apu
        && amdgpu.is_some_and(|amdgpu| matches!(amdgpu.forecast(pins), Forecast::Moves(_)));
    let consent = match placement {
        _ if !needs_consent => "",
        Placement::Stayed => {
            " This kernel needs DMABUF_SHIM_ALLOW_MIGRATION=on, which is safe here: the buffer stayed in VRAM."
        }
        _ => {
            " The shim refuses GPU memory on this kernel, since nothing shows that it stays in VRAM."
        }
    };
    format!(
        "{kind} memory fails without the shim, and gets the right bytes with it. Use `dmabuf-shim run{mode} -- COMMAND`.{consent}"
    )
}
