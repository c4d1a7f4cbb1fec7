//! Whether amdgpu leaves a registered buffer in VRAM.

use super::Status::{Failure, Unknown, Warning};
use super::{Code, Finding, Symptom, TRUST_CHECK, about};
use crate::plan::Pair;
use crate::record::RocmHost;
use diagnosis::settings::Settings;
use diagnosis::{Cause, kernel};

const SYMPTOMS: &[Symptom] = &[
    Symptom::BufferMoved,
    Symptom::WrongBytes,
    Symptom::RefusedFor(Cause::BufferMoved),
    Symptom::RefusedFor(Cause::PlacementUnproven),
    Symptom::RefusedFor(Cause::WouldMigrate),
    Symptom::RefusedFor(Cause::PinningWouldMigrate),
];

pub fn findings(rocm: &RocmHost, pairs: &[Pair], settings: &Settings) -> Vec<Finding> {
    let Some(amdgpu) = &rocm.amdgpu else { return Vec::new() };
    let is_apus = |pair: &Pair| pair.gpu.is_apu;
    let all_are_apus = !pairs.is_empty() && pairs.iter().all(is_apus);
    let moves = |code, name: &str, why: String, cause: Cause| {
        if all_are_apus {
            return about(code, name)
                .ok(format!("{why}, but an APU's buffers are in system RAM already"));
        }
        let detail = format!("{why}: amdgpu likely moves a registered buffer to system RAM");
        match settings.allow_migration {
            true => about(code, name).explaining(SYMPTOMS).is(
                Warning,
                format!("{detail}, which this environment allows"),
                TRUST_CHECK,
            ),
            false => about(code, name).explaining(SYMPTOMS).is(
                Failure,
                format!("{detail}, so the shim refuses ROCm memory"),
                cause.cure(),
            ),
        }
    };
    let options = [
        (kernel::P2PDMA, amdgpu.options.p2pdma),
        (kernel::MOVE_NOTIFY, amdgpu.options.move_notify),
    ];
    let mut findings = Vec::from(options.map(|(option, state)| match state {
        Some(true) => about(Code::KernelOption, option).ok("on"),
        Some(false) => moves(Code::KernelOption, option, "off".into(), Cause::WouldMigrate),
        None => about(Code::KernelOption, option).is(
            Unknown,
            "the kernel's config is missing",
            TRUST_CHECK,
        ),
    }));

    if let Some(pair) =
        pairs.iter().find(|pair| pair.nic.known_driver().is_some_and(|driver| driver.pins))
    {
        let nic = &pair.nic.name;
        let driver = match &amdgpu.dkms_version {
            Some(version) => format!("DKMS {version}"),
            None => format!("Linux {}", amdgpu.release),
        };
        let facts = format!("{nic} pins its buffers, and the driver of {driver}");
        findings.push(match amdgpu.can_pin_in_vram() {
            Some(true) => {
                about(Code::AmdgpuPinning, "amdgpu").ok(format!("{facts} can pin in VRAM"))
            }
            Some(false) => moves(
                Code::AmdgpuPinning,
                "amdgpu",
                format!("{facts} cannot pin in VRAM"),
                Cause::PinningWouldMigrate,
            ),
            None => about(Code::AmdgpuPinning, "amdgpu").is(
                Unknown,
                format!("{facts} may be too old to pin in VRAM"),
                TRUST_CHECK,
            ),
        });
    }
    findings.extend(forbidden_paths(rocm, pairs.iter().filter(|pair| !is_apus(pair))));
    findings
}

fn forbidden_paths<'a>(
    rocm: &RocmHost,
    pairs: impl Iterator<Item = &'a Pair<'a>>,
) -> Option<Finding> {
    let is_at_risk =
        |pair: &&Pair| rocm.doubtful_paths.contains(&(pair.gpu.device(), pair.nic.name.clone()));
    let names: Vec<_> = pairs
        .filter(is_at_risk)
        .map(|pair| format!("{} to {}", pair.gpu.name(), pair.nic.name))
        .collect();
    let detail = format!(
        "the kernel may not list it for peer traffic, and amdgpu then moves a registered buffer to system RAM. \
         These paths may cross it: {}",
        names.join(", ")
    );
    (!names.is_empty()).then(|| {
        about(Code::HostBridge, "host bridge").explaining(SYMPTOMS).is(Warning, detail, TRUST_CHECK)
    })
}
