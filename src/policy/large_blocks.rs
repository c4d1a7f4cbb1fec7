//! Refuses a region that the kernel may map wrongly behind an IOMMU.
//!
//! Before commit 15fe76e23615, the RDMA core computes wrong addresses for blocks of 4 GiB or more. It
//! picks such a block only if the iova and the bus address agree in their low 32 bits. An IOMMU aligns
//! a large mapping to its size, so that takes a dma-buf that starts at a multiple of 4 GiB of iova.

use super::{Nic, Request};
use diagnosis::pci::PciPath;
use diagnosis::settings::Settings;
use diagnosis::{Cause, NicDriver, kernel};

const LARGE_BLOCK: u64 = 4 << 30;

/// `offset` is where the region starts in its dma-buf.
pub fn check(
    nic: &dyn Nic,
    request: &Request,
    offset: u64,
    settings: &Settings,
) -> Result<(), Cause> {
    let is_aligned = request.iova.wrapping_sub(offset).is_multiple_of(LARGE_BLOCK);
    if request.length as u64 <= LARGE_BLOCK || !is_aligned || settings.kernel_has_iommu_fix {
        return Ok(());
    }
    let name = nic.name();
    let release = kernel::release().map_err(|_| Cause::NoFileDescriptors)?;
    let is_at_risk = !kernel::maps_large_blocks_rightly(&release)
        && PciPath::of_nic(&name).iommu_translates()
        && NicDriver::may_use_large_blocks(&name, &release);
    if is_at_risk { Err(Cause::LargeBehindIommu) } else { Ok(()) }
}
