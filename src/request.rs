//! One call to register memory, whichever entry point it came through.

use crate::access::Access;
use crate::verbs::{Pd, Verb, abi::MrInitAttr};
use diagnosis::Cause;

#[derive(Clone, Copy)]
pub struct Request {
    pub verb: Verb,
    pub pd: Pd,
    pub address: usize,
    pub length: usize,
    pub iova: u64,
    pub access: Access,
    /// The attributes given to `ibv_reg_mr_ex`.
    pub attributes: Option<MrInitAttr>,
}

impl Request {
    /// The implicit on-demand form, which names the whole address space and no buffer.
    pub fn is_implicit(&self) -> bool {
        self.address == 0 && self.length == usize::MAX
    }

    pub fn range(&self) -> Result<Range, Cause> {
        match self.address.checked_add(self.length) {
            _ if self.length == 0 => Err(Cause::EmptyRange),
            None => Err(Cause::WrappingRange),
            Some(end) => Ok(Range { start: self.address, end }),
        }
    }
}

/// Addresses that are known to be neither empty nor wrapping.
pub type Range = std::ops::Range<usize>;
