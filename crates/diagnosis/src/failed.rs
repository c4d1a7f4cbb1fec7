//! Works out the likely cause of a failed registration from its errno.

use crate::{Cause, Errno, Evidence, Refusal, Size, memlock};

/// What a NIC says that it can do.
#[derive(Clone, Copy)]
pub struct NicLimits {
    pub max_mr_size: u64,
    pub has_atomics: bool,
}

/// A registration that failed, and the NIC that failed it.
pub struct FailedRegistration {
    pub errno: Errno,
    pub length: u64,
    pub asks_for_atomics: bool,
    pub nic: String,
    pub limits: Option<NicLimits>,
}

impl FailedRegistration {
    /// Whether the NIC's limits could explain this errno. Asking for them takes a system call.
    pub fn needs_limits(errno: Errno) -> bool {
        matches!(errno.0, libc::EINVAL | libc::EOPNOTSUPP)
    }

    /// The cause if the failed call registered a dma-buf, to which RLIMIT_MEMLOCK does not apply.
    pub fn as_dmabuf(&self) -> Refusal {
        let cause = match self.errno.0 {
            libc::EOPNOTSUPP => Cause::NicUnsupported,
            libc::EPROTONOSUPPORT | libc::ENOTTY => Cause::KernelTooOld,
            Errno::ENOTSUPP => Cause::Topology,
            libc::ENOMEM => Cause::MappingExhausted,
            _ => Cause::DmabufRejected,
        };
        self.nic_limit().unwrap_or(cause.because(Evidence::Errno(self.errno)))
    }

    /// The cause if the failed call registered host memory. `examine` looks at the range itself,
    /// and is called only if no limit explains the failure.
    pub fn as_host(&self, examine: impl FnOnce() -> Option<Refusal>) -> Refusal {
        let otherwise = if self.errno.0 == libc::ENOMEM {
            Cause::PinningExhausted
        } else {
            Cause::PlainRefused
        };
        let found = self.memlock_limit().or_else(|| self.nic_limit()).or_else(examine);
        found.unwrap_or(otherwise.because(Evidence::Errno(self.errno)))
    }

    fn memlock_limit(&self) -> Option<Refusal> {
        // The kernel answers EPERM when the limit is 0.
        let limit = matches!(self.errno.0, libc::ENOMEM | libc::EPERM).then(memlock::limit)??;
        let is_over = memlock::pinned().saturating_add(self.length) > limit;
        is_over.then(|| {
            Cause::Memlock.because(Evidence::Limit { errno: self.errno, limit: Size(limit) })
        })
    }

    fn nic_limit(&self) -> Option<Refusal> {
        let errno = self.errno;
        match (errno.0, self.limits) {
            (libc::EINVAL, Some(NicLimits { max_mr_size, .. })) if self.length > max_mr_size => {
                Some(Cause::MaxMrSize.because(Evidence::Limit { errno, limit: Size(max_mr_size) }))
            }
            (libc::EINVAL | libc::EOPNOTSUPP, Some(NicLimits { has_atomics: false, .. }))
                if self.asks_for_atomics =>
            {
                Some(Cause::NoAtomics.because(Evidence::Errno(errno)))
            }
            (libc::EIO, _) if self.nic.starts_with("erdma") => {
                Some(Cause::ErdmaBudget.because(Evidence::Errno(errno)))
            }
            _ => None,
        }
    }
}
