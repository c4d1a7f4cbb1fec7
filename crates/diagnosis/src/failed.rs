//! From the errno of a failed registration to its likely cause.

use crate::{Cause, Errno, Evidence, Refusal, Size, memlock};

/// A registration that failed, and the NIC that failed it.
pub struct Failed {
    pub errno: Errno,
    pub length: u64,
    pub nic: String,
    pub max_mr_size: Option<u64>,
}

impl Failed {
    /// Reads it as a failure of `ibv_reg_dmabuf_mr`, to which memlock does not apply.
    pub fn as_dmabuf(&self) -> Refusal {
        let cause = match self.errno.0 {
            libc::EOPNOTSUPP => Cause::NicUnsupported,
            libc::EPROTONOSUPPORT | libc::ENOTTY => Cause::KernelTooOld,
            Errno::ENOTSUPP => Cause::Topology,
            libc::ENOMEM => Cause::MappingExhausted,
            _ => return self.nic_limit_or(Cause::DmabufRejected),
        };
        cause.because(Evidence::Errno(self.errno))
    }

    /// Reads it as a failure to register host memory.
    pub fn as_host(&self) -> Refusal {
        // The kernel answers EPERM when the limit is 0.
        if matches!(self.errno.0, libc::ENOMEM | libc::EPERM)
            && let Some(limit) = memlock::limit()
            && memlock::pinned().saturating_add(self.length) > limit
        {
            return Cause::Memlock
                .because(Evidence::Limit { errno: self.errno, limit: Size(limit) });
        }
        self.nic_limit_or(if self.errno.0 == libc::ENOMEM {
            Cause::PinningExhausted
        } else {
            Cause::PlainRefused
        })
    }

    fn nic_limit_or(&self, otherwise: Cause) -> Refusal {
        let errno = self.errno;
        match (errno.0, self.max_mr_size) {
            (libc::EINVAL, Some(limit)) if self.length > limit => {
                Cause::MaxMrSize.because(Evidence::Limit { errno, limit: Size(limit) })
            }
            (libc::EIO, _) if self.nic.starts_with("erdma") => {
                Cause::ErdmaBudget.because(Evidence::Errno(errno))
            }
            _ => otherwise.because(Evidence::Errno(errno)),
        }
    }
}
