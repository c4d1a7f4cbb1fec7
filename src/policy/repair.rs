//! Repairs a program's own dma-buf registration, when it passes offset 0 for ROCm memory.
//!
//! HIP's export returns the whole backing buffer and drops the offset, so such a call succeeds and
//! reaches the wrong bytes.

use super::stale::Registered;
use super::{
    DmabufLocation, GpuMemory, MadeRegion, Nic, Outcome, Policy, Request, Rewrite, explain,
    large_blocks,
};
use crate::gpu::{self, FileStatus};
use diagnosis::mapping::Mapping;
use diagnosis::settings::Mode;
use diagnosis::{Cause, Errno, Refusal};

enum OffsetIs {
    /// The offset is right, or cannot be the result of HIP's dropping it.
    Trusted,
    Wrong {
        memory: GpuMemory,
        right: u64,
    },
    Unproven {
        memory: Option<GpuMemory>,
        refusal: Refusal,
    },
}

impl Policy<'_> {
    /// Serves a program's own dma-buf registration. `register_at` makes the program's call with a
    /// given offset.
    pub fn repair<R: MadeRegion>(
        &self,
        nic: &dyn Nic,
        request: &Request,
        theirs: DmabufLocation,
        register_at: impl FnOnce(u64) -> Result<R, Errno>,
    ) -> Outcome<R> {
        // Programs probe for the verb with descriptor -1.
        if self.settings.mode == Mode::Off || theirs.fd < 0 {
            return Outcome::PassedThrough(register_at(theirs.offset));
        }
        let verdict = self.judge_offset(nic, request, theirs);
        let offset = match verdict {
            OffsetIs::Wrong { right, .. } => right,
            OffsetIs::Unproven { memory: Some(memory), refusal }
                if refusal.cause == Cause::NoFileDescriptors =>
            {
                return Outcome::RepairFailed {
                    errno: Errno(libc::EMFILE),
                    memory,
                    offset: None,
                    refusal,
                };
            }
            _ => theirs.offset,
        };
        if let Err(cause) = large_blocks::check(nic, request, offset, self.settings) {
            let memory = self.runtimes.classify(request.address).ok().flatten();
            let errno = Errno(libc::EINVAL);
            let refusal = cause.into();
            return Outcome::OwnDmabufFailed { errno, memory, offset, refusal };
        }
        let result = register_at(offset).inspect(|region| {
            let registered = Registered { region, nic, iova: request.iova, offset };
            self.watch_programs_own(&registered, request, DmabufLocation { offset, ..theirs });
        });
        match (result, verdict) {
            (Ok(region), OffsetIs::Trusted) => Outcome::OwnDmabuf(region),
            (Ok(region), OffsetIs::Unproven { memory, refusal }) => {
                Outcome::Unproven { region, memory, refusal }
            }
            (Ok(region), OffsetIs::Wrong { memory, .. }) => {
                Outcome::Repaired { rewrite: Rewrite { region, offset, warning: None }, memory }
            }
            (Err(errno), OffsetIs::Wrong { memory, .. }) => Outcome::RepairFailed {
                errno,
                memory,
                offset: Some(offset),
                refusal: explain::dmabuf_failure(nic, request, errno),
            },
            (Err(errno), _) => {
                let memory = self.runtimes.classify(request.address).ok().flatten();
                Outcome::OwnDmabufFailed {
                    errno,
                    memory,
                    offset,
                    refusal: explain::dmabuf_failure(nic, request, errno),
                }
            }
        }
    }

    fn judge_offset(&self, nic: &dyn Nic, request: &Request, theirs: DmabufLocation) -> OffsetIs {
        let is_suspect = self.settings.repair && theirs.offset == 0 && request.address != 0;
        let (true, Ok(range), Some(their_file)) =
            (is_suspect, request.range(), FileStatus::of(theirs.fd))
        else {
            return OffsetIs::Trusted;
        };
        // A region as long as its dma-buf can have no other offset than 0.
        if their_file.size == request.length as u64 {
            return OffsetIs::Trusted;
        }
        let memory = match self.runtimes.classify(request.address) {
            Ok(Some(memory)) if memory.properties().exports_whole_buffers => memory,
            Ok(_) => return OffsetIs::Trusted,
            Err(refusal) => return OffsetIs::Unproven { memory: None, refusal },
        };
        let dmabuf = match gpu::export(&*memory, &range, Mapping::Default, nic.descriptor()) {
            Ok(dmabuf) => dmabuf,
            Err(refusal) => return OffsetIs::Unproven { memory: Some(memory), refusal },
        };
        let ours = dmabuf.location();
        let is_same_dmabuf =
            FileStatus::of(ours.fd).is_some_and(|file| file.identity == their_file.identity);
        if is_same_dmabuf && ours.offset != 0 {
            OffsetIs::Wrong { memory, right: ours.offset }
        } else {
            OffsetIs::Trusted
        }
    }
}
