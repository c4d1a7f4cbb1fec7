//! The real libibverbs behind a protection domain.

pub mod abi;
mod owner;
mod wrappers;

pub use owner::is_libibverbs;
pub use wrappers::note_looked_up_wrapper;

use crate::access::Access;
use crate::loader::Function;
use crate::request::Request;
use diagnosis::{Errno, Failed, Refusal};
use owner::Library;
use std::ffi::{CStr, c_int};
use std::ptr::NonNull;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    RegMr,
    RegMrIova,
    RegMrIova2,
    RegMrEx,
    RegDmabufMr,
}

impl Verb {
    pub const ALL: [Self; 5] =
        [Self::RegMr, Self::RegMrIova, Self::RegMrIova2, Self::RegMrEx, Self::RegDmabufMr];

    pub fn name(self) -> &'static str {
        match self {
            Self::RegMr => "ibv_reg_mr",
            Self::RegMrIova => "ibv_reg_mr_iova",
            Self::RegMrIova2 => "ibv_reg_mr_iova2",
            Self::RegMrEx => "ibv_reg_mr_ex",
            Self::RegDmabufMr => "ibv_reg_dmabuf_mr",
        }
    }

    /// The one symbol version whose structs the shim knows.
    pub fn version(self) -> &'static str {
        match self {
            Self::RegMr => "IBVERBS_1.1",
            Self::RegMrIova => "IBVERBS_1.7",
            Self::RegMrIova2 => "IBVERBS_1.8",
            Self::RegMrEx => "IBVERBS_1.15",
            Self::RegDmabufMr => "IBVERBS_1.12",
        }
    }
}

/// Who would have received a call, had the shim not been there.
#[derive(Clone, Copy)]
pub enum Destination {
    /// The next preload that defines the verb, else libibverbs.
    NextDefinition,
    /// Whatever `dlvsym` or `dlsym` found for the program.
    LookUpResult,
    /// The copy of libibverbs that made the protection domain.
    Owner,
}

/// A live protection domain.
#[derive(Clone, Copy)]
pub struct Pd(*mut abi::ProtectionDomain);

impl Pd {
    /// # Safety
    /// `pd` came from `ibv_alloc_pd`, or the like, and outlives the value.
    pub unsafe fn new(pd: *mut abi::ProtectionDomain) -> Self {
        Self(pd)
    }

    fn context(self) -> *mut abi::Context {
        // SAFETY: the domain is live.
        unsafe { (*self.0).context }
    }

    pub fn nic(self) -> String {
        // SAFETY: a live domain keeps its context and device alive, and the name is terminated.
        unsafe { CStr::from_ptr((*(*self.context()).device).name.as_ptr()) }
            .to_string_lossy()
            .into_owned()
    }
}

pub struct Region(NonNull<abi::Mr>);

impl Region {
    fn returned(mr: *mut abi::Mr) -> Result<Self, Errno> {
        NonNull::new(mr).map(Self).ok_or_else(Errno::last)
    }

    /// libibverbs leaves the dma-buf offset in `addr`, where programs expect their pointer. It
    /// never reads the field of such a region again.
    pub fn with_address(self, address: usize) -> Self {
        // SAFETY: the region is new, so no one else holds it yet.
        unsafe { (*self.0.as_ptr()).addr = address };
        self
    }

    pub fn into_raw(self) -> *mut abi::Mr {
        self.0.as_ptr()
    }
}

/// A place in a dma-buf. The descriptor is borrowed, and may be invalid if it is the program's.
#[derive(Clone, Copy)]
pub struct Window {
    pub fd: c_int,
    pub offset: u64,
}

const MISSING: Errno = Errno(libc::EOPNOTSUPP);

/// The functions that serve one call.
#[derive(Clone, Copy)]
pub struct Verbs {
    library: &'static Library,
    destination: Destination,
}

impl Verbs {
    pub fn behind(pd: Pd, destination: Destination) -> Self {
        Self { library: owner::of(pd), destination }
    }

    pub fn owner(self) -> Self {
        Self { destination: Destination::Owner, ..self }
    }

    pub fn has_dmabuf(self) -> bool {
        self.library.verb(Verb::RegDmabufMr).is_some()
    }

    fn function(self, verb: Verb) -> Option<Function> {
        wrappers::of(verb, self.destination).or(self.library.verb(verb))
    }

    /// Makes the call as the program made it.
    pub fn register_plain(self, request: &Request) -> Result<Region, Errno> {
        let Some(function) = self.function(request.verb) else {
            return self.register_by_older_verb(request);
        };
        let Request { pd: Pd(pd), address, length, iova, access: Access(access), .. } = *request;
        // SAFETY: each verb is called through its own type, with the program's arguments.
        Region::returned(unsafe {
            match (request.verb, request.attributes) {
                (_, Some(theirs)) => {
                    function.cast::<abi::RegMrEx>()(pd, &mut abi::MrInitAttr { access, ..theirs })
                }
                (Verb::RegMr, _) => function.cast::<abi::RegMr>()(pd, address as _, length, access),
                _ => function.cast::<abi::RegMrIova>()(pd, address as _, length, iova, access),
            }
        })
    }

    /// A program that probes for a verb finds the shim's export even when libibverbs lacks it.
    #[cold]
    fn register_by_older_verb(self, request: &Request) -> Result<Region, Errno> {
        let (verb, access) = match request.verb {
            Verb::RegMrEx if !request.attributes.is_some_and(|a| a.has_dmah()) => {
                (Verb::RegMrIova2, request.access)
            }
            Verb::RegMrIova | Verb::RegMrIova2 if request.iova == request.address as u64 => {
                (Verb::RegMr, request.access.without_optional())
            }
            _ => return Err(MISSING),
        };
        self.register_plain(&Request { verb, access, attributes: None, ..*request })
    }

    pub fn register_dmabuf(
        self,
        request: &Request,
        window: Window,
        access: Access,
    ) -> Result<Region, Errno> {
        let Window { fd, offset } = window;
        if let Some(theirs) = request.attributes.filter(abi::MrInitAttr::has_dmah) {
            let comp_mask = abi::MASK_IOVA | abi::MASK_FD | abi::MASK_FD_OFFSET | abi::MASK_DMAH;
            let mut ours = abi::MrInitAttr {
                access: access.0,
                comp_mask,
                addr: 0,
                fd,
                fd_offset: offset,
                ..theirs
            };
            // SAFETY: `ours` sets every field that its mask names.
            return unsafe { self.register_ex(request.pd, &mut ours) };
        }
        let function = self.function(Verb::RegDmabufMr).ok_or(MISSING)?;
        // SAFETY: the type is the verb's own, the domain is live, and the kernel checks the rest.
        Region::returned(unsafe {
            function.cast::<abi::RegDmabufMr>()(
                request.pd.0,
                offset,
                request.length,
                request.iova,
                fd,
                access.0,
            )
        })
    }

    /// # Safety
    /// `attributes` is valid for `ibv_reg_mr_ex`.
    pub unsafe fn register_ex(
        self,
        pd: Pd,
        attributes: *mut abi::MrInitAttr,
    ) -> Result<Region, Errno> {
        let function = self.function(Verb::RegMrEx).ok_or(MISSING)?;
        // SAFETY: the type is the verb's own, and the caller vouches for the attributes.
        Region::returned(unsafe { function.cast::<abi::RegMrEx>()(pd.0, attributes) })
    }

    /// Gathers the facts about a failed call for `reading` to interpret.
    pub fn diagnose(
        self,
        request: &Request,
        errno: Errno,
        reading: fn(&Failed) -> Refusal,
    ) -> Refusal {
        let max_mr_size = if errno.0 == libc::EINVAL { self.max_mr_size(request.pd) } else { None };
        reading(&Failed {
            errno,
            length: request.length as u64,
            nic: &request.pd.nic(),
            max_mr_size,
        })
    }

    fn max_mr_size(self, pd: Pd) -> Option<u64> {
        let query = self.library.query_device?;
        // SAFETY: the struct is plain integers, the type is the verb's own, and the context is live.
        unsafe {
            let mut attributes: abi::DeviceAttr = std::mem::zeroed();
            (query.cast::<abi::QueryDevice>()(pd.context(), &mut attributes) == 0)
                .then_some(attributes.max_mr_size)
        }
    }
}
