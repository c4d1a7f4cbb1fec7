//! Serves a hooked verb, through the copy of libibverbs that made its protection domain.

pub mod abi;
mod domain;
mod owner;

pub use domain::{Domain, MISSING, NewRegion, Pd};
pub use owner::{Libibverbs, is_libibverbs};

use super::kernel::substitution;
use crate::policy::{Access, DmabufLocation, Nic, Registrar, Rejection, Request};
use diagnosis::{Cause, Errno};

pub struct VerbsRegistrar<'a> {
    pub domain: Domain,
    pub request: Request,
    /// The DMA handle from `ibv_reg_mr_ex`, which is the only verb that can pass it on.
    pub dma_handle: Option<usize>,
    /// Makes the call as the program made it, or gives `None` if libibverbs is too old for that
    /// verb.
    pub as_called: &'a dyn Fn() -> Option<Result<NewRegion, Errno>>,
}

impl VerbsRegistrar<'_> {
    fn by_dmabuf_verb(
        &self,
        request: &Request,
        location: DmabufLocation,
    ) -> Result<NewRegion, Errno> {
        match self.dma_handle {
            Some(handle) => self.domain.register_with_dma_handle(request, Some(location), handle),
            None => self.domain.register_dmabuf(request, location),
        }
    }

    /// Registers the dma-buf at the ioctl, for a libibverbs or a provider that lacks the dma-buf
    /// verb.
    fn through_the_kernel(
        &self,
        request: Request,
        location: DmabufLocation,
    ) -> Result<NewRegion, Rejection> {
        let (result, was_substituted) = substitution::substitute(request, location, || {
            self.domain.register_by_address(&request)
        });
        if was_substituted {
            return result.map_err(Rejection::Errno);
        }
        // The request reached the kernel by address, so the region may not hold the GPU's bytes.
        if let Ok(region) = result {
            self.domain.deregister(region);
        }
        Err(Rejection::Explained(
            if self.domain.has_dmabuf_verb() { Cause::ProviderTooOld } else { Cause::VerbsTooOld }
                .into(),
        ))
    }
}

impl Registrar for VerbsRegistrar<'_> {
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
        if substitution::is_possible() || self.domain.has_dmabuf_verb() {
            Ok(())
        } else {
            Err(Cause::VerbsTooOld)
        }
    }

    fn dmabuf(&self, location: DmabufLocation, access: Access) -> Result<NewRegion, Rejection> {
        let request = Request { access, ..self.request };
        match substitution::watch(|| self.by_dmabuf_verb(&request, location)) {
            (Ok(region), _) => Ok(region.with_address(request.address)),
            (Err(MISSING), false) if substitution::is_possible() && self.dma_handle.is_none() => {
                self.through_the_kernel(request, location)
            }
            (Err(errno), _) => Err(Rejection::Errno(errno)),
        }
    }

    fn discard(&self, region: NewRegion) {
        self.domain.deregister(region);
    }
}
