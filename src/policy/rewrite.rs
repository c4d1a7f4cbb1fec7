//! Registers GPU memory through its dma-buf, or says why not.

use super::mapping::Plan;
use super::placement::{self, FirstRewrite};
use super::stale::Registered;
use super::{Door, Nic, Rejection, Request, explain};
use crate::gpu::{self, DeviceMemory};
use diagnosis::pci::Place;
use diagnosis::settings::Settings;
use diagnosis::{Cause, NicDriver, Refusal, Warning, kernel, page_size};

pub struct Rewrite<R> {
    pub region: R,
    pub offset: u64,
    pub warnings: Vec<Warning>,
}

pub fn rewrite<D: Door>(
    door: &D,
    request: &Request,
    memory: &dyn DeviceMemory,
    settings: &Settings,
) -> Result<Rewrite<D::Region>, Refusal> {
    let (range, access) = (request.range()?, request.access.for_dmabuf()?);
    door.check_dmabuf_support()?;
    memory.check_exportable()?;
    let may_move = placement::check(memory, door.nic(), settings)?;

    let first_rewrite = FirstRewrite::begin(memory, door.nic(), settings);
    let ((region, offset), may_not_arrive) =
        Plan::choose(memory, door.nic(), settings).run(|mapping| {
            let dmabuf = gpu::export(memory, &range, mapping, door.nic().descriptor())?;
            let window = dmabuf.window();
            if !window.offset.abs_diff(request.iova).is_multiple_of(page_size() as u64) {
                return Err(Cause::IovaMismatch.into());
            }
            let region = door.dmabuf(window, access).map_err(|rejection| match rejection {
                Rejection::Errno(errno) => explain::dmabuf_failure(door.nic(), request, errno),
                Rejection::Explained(refusal) => refusal,
            })?;
            let key = door.key_of(&region);
            Registered { key, nic: door.nic(), request, window }.watch_if_on_vmm(memory, settings);
            dmabuf.hand_over_to(key);
            Ok((region, window.offset))
        })?;

    let warnings = [
        may_move,
        first_rewrite.and_then(|first| first.end(request.length)),
        may_not_arrive,
        may_be_mistranslated(door.nic(), request),
    ];
    Ok(Rewrite { region, offset, warnings: warnings.into_iter().flatten().collect() })
}

pub fn may_be_mistranslated(nic: &dyn Nic, request: &Request) -> Option<Warning> {
    const LARGEST_SAFE_REGION: usize = 4 << 30;
    let is_at_risk = request.length > LARGEST_SAFE_REGION
        && Place::of_nic(&nic.name()).iommu_translates()
        && NicDriver::may_use_large_blocks(&nic.name())
        && !kernel::release().is_ok_and(|release| kernel::maps_large_blocks_rightly(&release));
    is_at_risk.then_some(Warning::LargeBehindIommu)
}
