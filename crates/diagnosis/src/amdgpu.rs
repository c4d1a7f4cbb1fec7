//! Predicts whether amdgpu leaves a buffer in VRAM when a NIC maps it. The rules are read from
//! amdgpu's source.

use crate::Cause;
use crate::kernel::{self, BuildOptions, Version};
use crate::pci::{self, PciPath};
use serde::{Deserialize, Serialize};
use std::io;

/// Before these two releases, amdgpu always moved a pinned buffer to system RAM.
const FIRST_LINUX_TO_PIN_IN_VRAM: Version = Version([6, 15, 0]);
const FIRST_DKMS_TO_PIN_IN_VRAM: Version = Version([6, 14, 14]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Forecast {
    Stays,
    Moves(Cause),
    /// The NIC pins the buffer, and this amdgpu may be too old to do that in VRAM.
    Doubtful,
    /// The kernel's config is hidden, as in most containers, or the NIC is one that we do not know.
    Unknown,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Amdgpu {
    pub release: String,
    pub options: BuildOptions,
    /// The version of AMD's DKMS driver, if that is loaded in place of the kernel's own amdgpu.
    pub dkms_version: Option<String>,
}

impl Amdgpu {
    /// Reads the running kernel's facts. It fails only if no file descriptor is left.
    pub fn read() -> io::Result<Self> {
        let release = kernel::release()?;
        let options = BuildOptions::read(&release)?;
        Ok(Self {
            release,
            options,
            dkms_version: kernel::first_line("/sys/module/amdgpu/version")?,
        })
    }

    /// Whether this amdgpu can pin a buffer in VRAM, or `None` if that is unknown.
    pub fn can_pin_in_vram(&self) -> Option<bool> {
        if let Some(version) = self.dkms_version.as_deref().and_then(Version::parse) {
            return Some(version >= FIRST_DKMS_TO_PIN_IN_VRAM);
        }
        let is_new = Version::parse(&self.release)? >= FIRST_LINUX_TO_PIN_IN_VRAM;
        // Enterprise Linux keeps its version number, and takes its graphics drivers from newer kernels.
        (is_new || !self.release.contains(".el")).then_some(is_new)
    }

    /// What the kernel's options and age imply for a discrete GPU.
    /// `nic_pins` gives `None` for a NIC that we do not know.
    pub fn forecast(&self, nic_pins: impl FnOnce() -> Option<bool>) -> Forecast {
        let options = [self.options.p2pdma, self.options.move_notify];
        if options.contains(&Some(false)) {
            return Forecast::Moves(Cause::WouldMigrate);
        }
        let can_pin = self.can_pin_in_vram();
        let pinning_matters = if can_pin == Some(true) { Some(false) } else { nic_pins() };
        match pinning_matters {
            Some(true) if can_pin == Some(false) => Forecast::Moves(Cause::PinningWouldMigrate),
            Some(true) => Forecast::Doubtful,
            Some(false) if !options.contains(&None) => Forecast::Stays,
            _ => Forecast::Unknown,
        }
    }
}

/// The GPU at this PCI address, or else every GPU that amdgpu drives. ROCr before 7.2 does not say
/// which GPU holds VMM memory.
pub fn possible_gpus(address: Option<&str>) -> Vec<PciPath> {
    match address {
        Some(_) => vec![PciPath::of_gpu(address)],
        None => pci::addresses_in("/sys/bus/pci/drivers/amdgpu")
            .map(|each| PciPath::of_gpu(Some(&each)))
            .collect(),
    }
}

/// Whether this is an APU whose buffers are in system RAM from the start, and so have nowhere to move.
pub fn keeps_buffers_in_system_ram(gpu: &PciPath) -> bool {
    const MI300A: (u32, u32) = (0x1002, 0x74a0);
    const STRIX_HALO: (u32, u32) = (0x1002, 0x1586);
    let size = |name| gpu.read(name)?.parse::<u64>().ok();
    match gpu.id() {
        Some(MI300A) => true,
        // The firmware's carve-out is used only if it is as large as the GPU's share of system RAM.
        Some(STRIX_HALO) => size("mem_info_vram_total") < size("mem_info_gtt_total"),
        _ => false,
    }
}

/// Bytes of the GPU's buffers that are in system RAM, counting every process's.
pub fn system_ram_in_use(gpu: &PciPath) -> Option<u64> {
    gpu.read("mem_info_gtt_used")?.parse().ok()
}

pub fn vram_in_use(gpu: &PciPath) -> Option<u64> {
    gpu.read("mem_info_vram_used")?.parse().ok()
}

#[test]
fn a_nic_that_pins_needs_a_new_driver() {
    let forecast = |release: &str, dkms: Option<&str>, pins| {
        let options = BuildOptions { p2pdma: Some(true), move_notify: Some(true) };
        Amdgpu { release: release.into(), options, dkms_version: dkms.map(Into::into) }
            .forecast(|| pins)
    };
    let moves = Forecast::Moves(Cause::PinningWouldMigrate);
    assert_eq!(
        [Some(true), Some(false), None].map(|pins| forecast("6.8.0", None, pins)),
        [moves, Forecast::Stays, Forecast::Unknown]
    );
    assert_eq!(forecast("6.15.0", None, None), Forecast::Stays);
    assert_eq!(forecast("6.8.0", Some("6.14.14"), Some(true)), Forecast::Stays);
    assert_eq!(forecast("6.17.0", Some("6.12.12"), Some(true)), moves);
    assert_eq!(forecast("5.14.0-570.el9.x86_64", None, Some(true)), Forecast::Doubtful);
}
