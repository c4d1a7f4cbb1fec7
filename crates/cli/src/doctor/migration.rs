//! Checks that amdgpu leaves a registered buffer in VRAM.

use super::Status::{Failure, Unknown, Warning};
use super::{Check, TRUST_CHECK, about};
use crate::pairs::Pair;
use diagnosis::amdgpu::{self, Amdgpu};
use diagnosis::settings::Settings;
use diagnosis::{Cause, NicDriver, kernel, p2pdma};
use gpu_memory::Vendor;

pub fn check(pairs: &[Pair], settings: &Settings) -> Vec<Check> {
    let Ok(amdgpu) = Amdgpu::read() else { return Vec::new() };
    let is_apus = |pair: &Pair| amdgpu::keeps_buffers_in_system_ram(&pair.places().0);
    let all_are_apus = !pairs.is_empty() && pairs.iter().all(is_apus);
    let moves = |name: &str, why: String, cause: Cause| {
        if all_are_apus {
            return about(name)
                .ok(format!("{why}, but an APU's buffers are in system RAM already"));
        }
        let detail = format!("{why}: amdgpu likely moves a registered buffer to system RAM");
        match settings.allow_migration {
            true => about(name).is(
                Warning,
                format!("{detail}, which this environment allows"),
                TRUST_CHECK,
            ),
            false => about(name).is(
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
    let mut checks = Vec::from(options.map(|(option, state)| match state {
        Some(true) => about(option).ok("on"),
        Some(false) => moves(option, "off".into(), Cause::WouldMigrate),
        None => about(option).is(Unknown, "the kernel's config is missing", TRUST_CHECK),
    }));

    if let Some(Pair { nic, .. }) =
        pairs.iter().find(|pair| NicDriver::of(&pair.nic).is_some_and(|driver| driver.pins))
    {
        let driver = match &amdgpu.dkms_version {
            Some(version) => format!("DKMS {version}"),
            None => format!("Linux {}", amdgpu.release),
        };
        let facts = format!("{nic} pins its buffers, and the driver of {driver}");
        checks.push(match amdgpu.can_pin_in_vram() {
            Some(true) => about("amdgpu").ok(format!("{facts} can pin in VRAM")),
            Some(false) => {
                moves("amdgpu", format!("{facts} cannot pin in VRAM"), Cause::PinningWouldMigrate)
            }
            None => about("amdgpu").is(
                Unknown,
                format!("{facts} may be too old to pin in VRAM"),
                TRUST_CHECK,
            ),
        });
    }
    checks.extend(forbidden_paths(pairs.iter().filter(|pair| !is_apus(pair))));
    checks
}

fn forbidden_paths<'a>(pairs: impl Iterator<Item = &'a Pair>) -> Option<Check> {
    let is_at_risk = |pair: &&Pair| {
        let (gpu, nic) = pair.places();
        pair.gpu.id.vendor == Vendor::Rocm && p2pdma::may_be_forbidden(&gpu, &nic)
    };
    let names: Vec<_> =
        pairs.filter(is_at_risk).map(|pair| format!("{} to {}", pair.gpu.id, pair.nic)).collect();
    let detail = format!(
        "the kernel may not list it for peer traffic, and amdgpu then moves a registered buffer to system RAM. \
         These paths may cross it: {}",
        names.join(", ")
    );
    (!names.is_empty()).then(|| about("host bridge").is(Warning, detail, TRUST_CHECK))
}
