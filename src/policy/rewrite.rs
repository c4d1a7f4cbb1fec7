//! Registers GPU memory through its dma-buf, or says why not.

use super::mapping::MappingPlan;
use super::placement::{self, FirstRewrite};
use super::stale::Registered;
use super::{Nic, Registrar, Rejection, Request, explain};
use crate::gpu::{self, DeviceMemory};
use diagnosis::pci::PciPath;
use diagnosis::settings::Settings;
use diagnosis::{Cause, NicDriver, Refusal, Warning, kernel, page_size};

pub struct Rewrite<R> {
    pub region: R,
    pub offset: u64,
    pub warnings: Vec<Warning>,
}

pub fn rewrite<D: Registrar>(
    registrar: &D,
    request: &Request,
    memory: &dyn DeviceMemory,
    settings: &Settings,
) -> Result<Rewrite<D::Region>, Refusal> {
    let (range, access) = (request.range()?, request.access.for_dmabuf()?);
    registrar.check_dmabuf_support()?;
    memory.check_exportable()?;
    let may_move = placement::check(memory, registrar.nic(), settings)?;

    let first_rewrite = FirstRewrite::begin(memory, registrar.nic(), settings);
    let ((region, offset), may_not_arrive) = MappingPlan::choose(memory, registrar.nic(), settings)
        .run(|mapping| {
            let dmabuf = gpu::export(memory, &range, mapping, registrar.nic().descriptor())?;
            let location = dmabuf.location();
            if !location.offset.abs_diff(request.iova).is_multiple_of(page_size() as u64) {
                return Err(Cause::IovaMismatch.into());
            }
            let region =
                registrar.dmabuf(location, access).map_err(|rejection| match rejection {
                    Rejection::Errno(errno) => {
                        explain::dmabuf_failure(registrar.nic(), request, errno)
                    }
                    Rejection::Explained(refusal) => refusal,
                })?;
            let registered =
                Registered { region: &region, nic: registrar.nic(), iova: request.iova, location };
            registered.add_to_table(memory, range.clone(), dmabuf.shared(), settings);
            Ok((region, location.offset))
        })?;

    let warnings = [
        may_move,
        first_rewrite.and_then(|first| first.end(request.length)),
        may_not_arrive,
        may_be_mistranslated(registrar.nic(), request),
    ];
    Ok(Rewrite { region, offset, warnings: warnings.into_iter().flatten().collect() })
}

pub fn may_be_mistranslated(nic: &dyn Nic, request: &Request) -> Option<Warning> {
    const LARGEST_SAFE_REGION: usize = 4 << 30;
    let is_at_risk = request.length > LARGEST_SAFE_REGION
        && PciPath::of_nic(&nic.name()).iommu_translates()
        && NicDriver::may_use_large_blocks(&nic.name())
        && !kernel::release().is_ok_and(|release| kernel::maps_large_blocks_rightly(&release));
    is_at_risk.then_some(Warning::LargeBehindIommu)
}
