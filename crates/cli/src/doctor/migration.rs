//! Checks that amdgpu leaves a registered buffer in VRAM.

use super::Status::{Failure, Unknown, Warning};
use super::{Check, TRUST_CHECK, about};
use crate::pairs::Pair;
use diagnosis::amdgpu::Amdgpu;
use diagnosis::settings::Settings;
use diagnosis::{Cause, NicDriver, kernel};

pub fn check(pairs: &[Pair], settings: &Settings) -> Vec<Check> {
    let Ok(amdgpu) = Amdgpu::read() else { return Vec::new() };
    let moves = |name: &str, why: String, cause: Cause| {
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
    checks
}
