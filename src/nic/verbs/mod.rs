//! The verbs door: a registration served by the libibverbs that made its protection domain.

pub mod abi;
mod domain;
mod owner;

pub use domain::{Domain, MISSING, NewRegion, Pd};
pub use owner::{Libibverbs, is_libibverbs};

use crate::policy::{Access, Door, Nic, Request, Window};
use diagnosis::{Cause, Errno};

pub struct VerbsDoor<'a> {
    pub domain: Domain,
    pub request: Request,
    /// From `ibv_reg_mr_ex`, which is the only verb that can pass it on.
    pub dma_handle: Option<usize>,
    /// Makes the call as the program made it. `None` if libibverbs is too old for that verb.
    pub as_called: &'a dyn Fn() -> Option<Result<NewRegion, Errno>>,
}

impl Door for VerbsDoor<'_> {
    type Region = NewRegion;

    fn nic(&self) -> &dyn Nic {
        &self.domain
    }

    fn plain(&self, access: Access) -> Result<NewRegion, Errno> {
        if access == self.request.access
            && let Some(result) = (self.as_called)()
        {
            return result;
        }
        let request = Request { access, ..self.request };
        match self.dma_handle {
            Some(handle) => self.domain.register_with_dma_handle(&request, None, handle),
            None => self.domain.register_by_address(&request),
        }
    }

    fn check_dmabuf_support(&self) -> Result<(), Cause> {
        if self.domain.has_dmabuf_verb() { Ok(()) } else { Err(Cause::VerbsTooOld) }
    }

    fn dmabuf(&self, window: Window, access: Access) -> Result<NewRegion, Errno> {
        let request = Request { access, ..self.request };
        let region = match self.dma_handle {
            Some(handle) => self.domain.register_with_dma_handle(&request, Some(window), handle),
            None => self.domain.register_dmabuf(&request, window),
        };
        Ok(region?.with_address(request.address))
    }
}
