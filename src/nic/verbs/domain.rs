//! A protection domain, and the calls into its own libibverbs.

use super::{Libibverbs, abi};
use crate::gpu::KernelRegion;
use crate::loader::Function;
use crate::policy::{DmabufLocation, MadeRegion, Nic, Request};
use diagnosis::{Errno, NicDriver, NicLimits};
use std::ffi::{CStr, c_int};
use std::ptr::NonNull;

/// The errno for a verb that libibverbs lacks.
pub const MISSING: Errno = Errno(libc::EOPNOTSUPP);

/// A live protection domain. Only a C caller can make this value, and so vouches for the pointer.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Pd(*mut abi::ProtectionDomain);

/// A region that the program has not been given yet.
pub struct NewRegion(NonNull<abi::Mr>);

impl NewRegion {
    /// Wraps what a verb has just returned, or takes its errno.
    pub fn returned(mr: *mut abi::Mr) -> Result<Self, Errno> {
        NonNull::new(mr).map(Self).ok_or_else(Errno::last)
    }

    /// Puts the program's pointer in `addr`, where libibverbs has left the dma-buf offset.
    /// libibverbs never reads that field of a dma-buf region again.
    pub fn with_address(self, address: usize) -> Self {
        // SAFETY: the region is new, so no one else holds it yet.
        unsafe { (*self.0.as_ptr()).addr = address };
        self
    }

    pub fn into_raw(self) -> *mut abi::Mr {
        self.0.as_ptr()
    }
}

impl MadeRegion for NewRegion {
    fn in_kernel(&self) -> KernelRegion {
        // SAFETY: the region is live, and keeps its context alive.
        unsafe {
            let abi::Mr { context, handle, lkey, .. } = *self.0.as_ptr();
            KernelRegion { device: (*context).cmd_fd, handle, lkey: Some(lkey) }
        }
    }

    fn set_handle(&self, handle: u32) {
        // SAFETY: the region is new, so no one else holds it yet.
        unsafe { (*self.0.as_ptr()).handle = handle };
    }
}

#[derive(Clone, Copy)]
pub struct Domain {
    pd: *mut abi::ProtectionDomain,
    context: *mut abi::Context,
    pub library: Libibverbs,
}

impl Domain {
    pub fn of(Pd(pd): Pd) -> Self {
        // SAFETY: the domain is live for the length of the call, and so is its context.
        unsafe {
            let context = (*pd).context;
            Self { pd, context, library: Libibverbs::owner_of(context) }
        }
    }

    /// Registers plainly, with the newest verb that this libibverbs has, if that can express the
    /// request.
    pub fn register_by_address(&self, request: &Request) -> Result<NewRegion, Errno> {
        let Request { address, length, iova, access } = *request;
        if let Some(verb) = self.library.function("ibv_reg_mr_iova2") {
            // SAFETY: the type is the verb's own, the domain is live, and the kernel checks the rest.
            return NewRegion::returned(unsafe {
                verb.cast::<abi::RegMrIova>()(self.pd, address, length, iova, access.0)
            });
        }
        let verb = self
            .library
            .function("ibv_reg_mr")
            .filter(|_| iova == address as u64)
            .ok_or(MISSING)?;
        // SAFETY: the type is the verb's own, the domain is live, and the kernel checks the rest.
        NewRegion::returned(unsafe {
            verb.cast::<abi::RegMr>()(self.pd, address, length, access.without_optional().0)
        })
    }

    pub fn deregister(&self, region: NewRegion) {
        if let Some(verb) = self.library.function("ibv_dereg_mr") {
            // SAFETY: the type is the verb's own, and no one else holds the region.
            unsafe { verb.cast::<abi::DeregMr>()(region.into_raw()) };
        }
    }

    pub fn has_dmabuf_verb(&self) -> bool {
        self.library.function("ibv_reg_dmabuf_mr").is_some()
    }

    pub fn register_dmabuf(
        &self,
        request: &Request,
        location: DmabufLocation,
    ) -> Result<NewRegion, Errno> {
        let verb = self.library.function("ibv_reg_dmabuf_mr").ok_or(MISSING)?;
        // SAFETY: the verb has just been found by that name.
        unsafe { self.call_dmabuf_verb(verb, request, location) }
    }

    /// # Safety
    /// `verb` is an `ibv_reg_dmabuf_mr`.
    pub unsafe fn call_dmabuf_verb(
        &self,
        verb: Function,
        request: &Request,
        location: DmabufLocation,
    ) -> Result<NewRegion, Errno> {
        let Request { length, iova, access, .. } = *request;
        // SAFETY: the caller vouches for the type, the domain is live, and the kernel checks the rest.
        NewRegion::returned(unsafe {
            verb.cast::<abi::RegDmabufMr>()(
                self.pd,
                location.offset,
                length,
                iova,
                location.fd,
                access.0,
            )
        })
    }

    /// Registers with `ibv_reg_mr_ex`: the dma-buf if one is given, and else the address.
    pub fn register_with_dma_handle(
        &self,
        request: &Request,
        location: Option<DmabufLocation>,
        dmah: usize,
    ) -> Result<NewRegion, Errno> {
        let verb = self.library.function("ibv_reg_mr_ex").ok_or(MISSING)?;
        let Request { address, length, iova, access } = *request;
        let common = abi::MrInitAttr { length, access: access.0, iova, dmah, ..Default::default() };
        let mut attributes = match location {
            Some(DmabufLocation { fd, offset }) => abi::MrInitAttr {
                comp_mask: abi::MASK_FD | abi::MASK_FD_OFFSET,
                fd,
                fd_offset: offset,
                ..common
            },
            None => abi::MrInitAttr { comp_mask: abi::MASK_ADDR, addr: address, ..common },
        };
        attributes.comp_mask |= abi::MASK_IOVA | abi::MASK_DMAH;
        // SAFETY: the verb has just been found by that name.
        unsafe { self.call_ex_verb(verb, attributes) }
    }

    /// # Safety
    /// `verb` is an `ibv_reg_mr_ex`.
    pub unsafe fn call_ex_verb(
        &self,
        verb: Function,
        mut attributes: abi::MrInitAttr,
    ) -> Result<NewRegion, Errno> {
        // SAFETY: the caller vouches for the type, the domain is live, and the kernel checks the rest.
        NewRegion::returned(unsafe { verb.cast::<abi::RegMrEx>()(self.pd, &mut attributes) })
    }
}

impl Nic for Domain {
    fn name(&self) -> String {
        // SAFETY: a live context keeps its device alive, and the name is terminated.
        let name = unsafe { CStr::from_ptr((*(*self.context).device).name.as_ptr()) };
        name.to_string_lossy().into_owned()
    }

    fn descriptor(&self) -> c_int {
        // SAFETY: the context is live.
        unsafe { (*self.context).cmd_fd }
    }

    fn pins(&self) -> Option<bool> {
        Some(NicDriver::of(&self.name())?.pins)
    }

    fn takes_dmabufs(&self) -> bool {
        self.register_dmabuf(&Request::PROBE, DmabufLocation::PROBE).err()
            == Some(Errno(libc::EBADF))
    }

    fn limits(&self) -> Option<NicLimits> {
        let query = self.library.function("ibv_query_device")?;
        // SAFETY: the struct is plain integers, the type is the verb's own, and the context is live.
        unsafe {
            let mut attributes: abi::DeviceAttr = std::mem::zeroed();
            let has_answered = query.cast::<abi::QueryDevice>()(self.context, &mut attributes) == 0;
            has_answered.then_some(NicLimits {
                max_mr_size: attributes.max_mr_size,
                has_atomics: attributes.atomic_cap != 0,
            })
        }
    }
}
