//! Memory regions, and the ways in which programs reach the verbs that make them.

use crate::Nic;
use diagnosis::Errno;
use ibverbs_sys::{ibv_dereg_mr, ibv_mr, ibv_pd, ibv_reg_mr_iova2};
use std::ffi::{CStr, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::NonNull;

/// Local write, remote write and remote read.
pub const READ_AND_WRITE: u32 = 0x7;
/// Not every NIC has this right.
pub const REMOTE_ATOMIC: u32 = 0x8;
pub const ALL_RIGHTS: u32 = READ_AND_WRITE | REMOTE_ATOMIC;
/// A NIC that lacks this ignores it. Without it, some CPUs take a third of a NIC's rate.
pub const RELAXED_ORDERING: u32 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Linked,
    Dlvsym,
    Dlsym,
}

impl Binding {
    /// `Linked` searches the global scope, as the loader does for a verb that a program imports.
    ///
    /// # Safety
    /// `F` is the verb's type.
    pub unsafe fn find<F: Copy>(self, name: &CStr, version: &CStr) -> Result<F, Errno> {
        // SAFETY: all are C strings, the library is one that this program links, and the caller
        // vouches for the type.
        unsafe {
            let library =
                || libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL);
            let address = match self {
                Self::Linked => libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()),
                Self::Dlvsym => libc::dlvsym(library(), name.as_ptr(), version.as_ptr()),
                Self::Dlsym => libc::dlsym(library(), name.as_ptr()),
            };
            NonNull::new(address)
                .map(|address| std::mem::transmute_copy(&address))
                .ok_or(Errno(libc::EOPNOTSUPP))
        }
    }
}

/// Bytes of a region, as a NIC addresses them.
#[derive(Clone, Copy)]
pub struct Piece {
    pub iova: u64,
    pub length: u32,
    pub lkey: u32,
    pub rkey: u32,
}

#[derive(Debug)]
pub struct Region<'a> {
    mr: NonNull<ibv_mr>,
    nic: PhantomData<&'a Nic>,
}

// SAFETY: libibverbs is thread-safe, and the struct does not change once it is returned.
unsafe impl Send for Region<'_> {}

impl<'a> Region<'a> {
    /// # Safety
    /// `mr` is what a registration verb has just returned.
    pub unsafe fn returned(mr: *mut ibv_mr) -> Result<Self, Errno> {
        NonNull::new(mr).map(|mr| Self { mr, nic: PhantomData }).ok_or_else(Errno::last)
    }

    /// Plain registration, as the `ibv_reg_mr` macro makes it for flags that vary.
    pub fn plain(
        nic: &'a Nic,
        binding: Binding,
        address: usize,
        length: usize,
        access: u32,
    ) -> Result<Self, Errno> {
        type Verb = unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, u64, u32) -> *mut ibv_mr;
        // SAFETY: the type is the verb's own, the domain is live, and the kernel checks the range.
        unsafe {
            let verb: Verb = match binding {
                Binding::Linked => ibv_reg_mr_iova2,
                _ => binding.find(c"ibv_reg_mr_iova2", c"IBVERBS_1.8")?,
            };
            Self::returned(verb(nic.pd, address as _, length, address as u64, access))
        }
    }

    pub fn dmabuf(
        nic: &'a Nic,
        binding: Binding,
        (fd, offset): (c_int, u64),
        iova: usize,
        length: usize,
        access: u32,
    ) -> Result<Self, Errno> {
        type Verb = unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, u32) -> *mut ibv_mr;
        // SAFETY: the type is the verb's own, the domain is live, and the kernel checks the rest.
        // It is looked up so that the program still starts on a libibverbs without it.
        unsafe {
            let verb: Verb = binding.find(c"ibv_reg_dmabuf_mr", c"IBVERBS_1.12")?;
            Self::returned(verb(nic.pd, offset, length, iova as u64, fd, access))
        }
    }

    pub fn mr(&self) -> &ibv_mr {
        // SAFETY: the region is registered until it is dropped.
        unsafe { self.mr.as_ref() }
    }

    pub fn piece(&self, iova: usize, length: usize) -> Piece {
        Piece {
            iova: iova as u64,
            length: length as u32,
            lkey: self.mr().lkey,
            rkey: self.mr().rkey,
        }
    }
}

impl Drop for Region<'_> {
    fn drop(&mut self) {
        // SAFETY: the region is registered, and is not used again.
        unsafe { ibv_dereg_mr(self.mr.as_ptr()) };
    }
}
