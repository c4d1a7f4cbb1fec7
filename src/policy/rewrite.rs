//! Registers GPU memory through its dma-buf, or says why not.

use super::mapping::MappingPlan;
use super::stale::Registered;
use super::{Registrar, Rejection, Request, explain, large_blocks, placement};
use crate::gpu::{self, DeviceMemory};
use crate::statistics::Pair;
use diagnosis::settings::Settings;
use diagnosis::{Cause, Refusal, Warning, page_size};

pub struct Rewrite<R> {
    pub region: R,
    pub offset: u64,
    pub warning: Option<Warning>,
}

pub fn rewrite<D: Registrar>(
    registrar: &D,
    request: &Request,
    memory: &dyn DeviceMemory,
    settings: &Settings,
) -> Result<(Rewrite<D::Region>, Pair), Refusal> {
    let range = request.range()?;
    let access = request.access.for_dmabuf()?;
    registrar.check_dmabuf_support()?;
    memory.check_exportable()?;
    let nic = registrar.nic();
    let placement = placement::Watch::begin(memory, nic, settings)?;

    let register = |mapping| {
        let dmabuf = gpu::export(memory, &range, mapping, nic.descriptor())?;
        let location = dmabuf.location();
        if !location.offset.abs_diff(request.iova).is_multiple_of(page_size() as u64) {
            return Err(Cause::IovaMismatch.into());
        }
        large_blocks::check(nic, request, location.offset, settings)?;
        let region = registrar.dmabuf(location, access).map_err(|rejection| match rejection {
            Rejection::Errno(errno) => explain::dmabuf_failure(nic, request, errno),
            Rejection::Explained(refusal) => refusal,
        })?;
        Ok((region, location.offset, memory.backing(&range, location), dmabuf.shared()))
    };
    let plan = MappingPlan::choose(memory, nic, settings);
    let (region, offset, backing, export) =
        plan.run(register, |(region, ..)| registrar.discard(region))?;

    let warning = match placement.map_or(Ok(None), |watch| watch.end(request.length)) {
        Ok(warning) => warning,
        Err(refusal) => {
            registrar.discard(region);
            return Err(refusal);
        }
    };
    let registered = Registered { region: &region, nic, iova: request.iova, offset };
    let pair = registered.add_to_table(memory, range, backing, export, settings);
    Ok((Rewrite { region, offset, warning }, pair))
}
