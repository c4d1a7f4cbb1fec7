//! Mends a program's own `ibv_reg_dmabuf_mr` call when it passes offset 0 for ROCm memory.
//!
//! HIP's export returns the whole backing buffer and drops the offset, so such a call succeeds and
//! reaches the wrong bytes.

use super::{Nic, Outcome, Policy, Request, Window, failed};
use crate::gpu::{self, DeviceMemory, FileIdentity};
use diagnosis::Errno;
use diagnosis::settings::Mode;

impl Policy<'_> {
    /// `register_at` makes the program's call, with this offset.
    pub fn repair<R>(
        &self,
        nic: &dyn Nic,
        request: &Request,
        theirs: Window,
        register_at: impl FnOnce(u64) -> Result<R, Errno>,
    ) -> Outcome<R> {
        let is_on = self.settings.repair && self.settings.mode != Mode::Off;
        let is_suspect = theirs.offset == 0 && theirs.fd >= 0 && request.address != 0;
        if is_on
            && is_suspect
            && let Ok(Some(memory)) = self.runtimes.classify(request.address)
            && let Some(offset) = dropped_offset(&*memory, request, theirs)
        {
            return match register_at(offset) {
                Ok(region) => Outcome::Repaired { region, memory, offset },
                Err(errno) => Outcome::RepairFailed {
                    errno,
                    memory,
                    offset,
                    refusal: failed(nic, request, errno).as_dmabuf(),
                },
            };
        }
        Outcome::PassedThrough(register_at(theirs.offset))
    }
}

/// The true offset, if theirs is provably this memory's own dma-buf and 0 is wrong.
fn dropped_offset(memory: &dyn DeviceMemory, request: &Request, theirs: Window) -> Option<u64> {
    if !memory.exports_whole_buffers() {
        return None;
    }
    let dmabuf = gpu::export(memory, &request.range().ok()?).ok()?;
    let ours = dmabuf.window();
    let is_same_dmabuf = FileIdentity::of(ours.fd)? == FileIdentity::of(theirs.fd)?;
    (is_same_dmabuf && ours.offset != 0).then_some(ours.offset)
}
