//! A registration by address.

use super::{Door, Gpu, Outcome, Policy, Request, failed};
use crate::gpu::{self, DeviceMemory};
use diagnosis::settings::Mode;
use diagnosis::{Cause, Errno, Refusal, page_size};

impl Policy<'_> {
    pub fn register<D: Door>(&self, door: &D, request: &Request) -> Outcome<D::Region> {
        if self.settings.mode == Mode::Off || request.is_implicit() {
            return Outcome::PassedThrough(door.plain(request.access));
        }
        // With ON_DEMAND, plain registration succeeds on memory that it cannot reach.
        if self.settings.mode == Mode::Always || request.access.is_on_demand() {
            return self.ask_first(door, request);
        }
        let errno = match door.plain(request.access) {
            Ok(region) => return Outcome::Plain(region),
            Err(errno) => errno,
        };
        match self.runtimes.classify(request.address) {
            Ok(Some(memory)) => self.rewrite_or(door, request, memory, || Err(errno)),
            unclaimed => host_failed(door, request, errno, unclaimed.err()),
        }
    }

    fn ask_first<D: Door>(&self, door: &D, request: &Request) -> Outcome<D::Region> {
        let doubt = match self.runtimes.classify(request.address) {
            Ok(Some(memory)) => {
                let plain = || door.plain(request.access.without_on_demand());
                return self.rewrite_or(door, request, memory, plain);
            }
            unclaimed => unclaimed.err(),
        };
        match door.plain(request.access) {
            Ok(region) => Outcome::Host(region),
            Err(errno) => host_failed(door, request, errno, doubt),
        }
    }

    fn rewrite_or<D: Door>(
        &self,
        door: &D,
        request: &Request,
        memory: Gpu,
        plain: impl FnOnce() -> Result<D::Region, Errno>,
    ) -> Outcome<D::Region> {
        let refusal = match self.rewrite(door, request, &*memory) {
            Ok((region, offset)) => return Outcome::Rewritten { region, memory, offset },
            Err(refusal) => refusal,
        };
        match plain() {
            Ok(region) => Outcome::FellBack { region, memory, refusal },
            Err(errno) => Outcome::Refused { errno, memory, refusal },
        }
    }

    fn rewrite<D: Door>(
        &self,
        door: &D,
        request: &Request,
        memory: &dyn DeviceMemory,
    ) -> Result<(D::Region, u64), Refusal> {
        let range = request.range()?;
        let access = request.access.for_dmabuf()?;
        door.check_dmabuf_support()?;
        memory.check_exportable()?;
        if !self.settings.allow_migration {
            memory.check_stays_in_vram()?;
        }
        let dmabuf = gpu::export(memory, &range)?;
        let window = dmabuf.window();
        if !window.offset.abs_diff(request.iova).is_multiple_of(page_size() as u64) {
            return Err(Cause::IovaMismatch.into());
        }
        match door.dmabuf(window, access) {
            Ok(region) => Ok((region, window.offset)),
            Err(errno) => Err(failed(door.nic(), request, errno).as_dmabuf()),
        }
    }
}

/// `doubt` is why a GPU runtime could not say whether the memory is its own.
fn host_failed<D: Door>(
    door: &D,
    request: &Request,
    errno: Errno,
    doubt: Option<Refusal>,
) -> Outcome<D::Region> {
    let refusal = doubt.unwrap_or_else(|| failed(door.nic(), request, errno).as_host());
    Outcome::HostFailed { errno, refusal }
}
