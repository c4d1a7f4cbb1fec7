//! One shared object, or the program itself, as the loader has loaded it.

use super::elf::{self, Function, SymbolTable};
use diagnosis::page_size;
use std::ffi::CStr;

/// The public head of glibc's `struct link_map`. A reference to one is valid only while the object
/// is loaded.
#[repr(C)]
pub struct Object {
    base: usize,
    path: *const u8,
    dynamic: *const [usize; 2],
    pub(super) next: *const Object,
    pub(super) previous: *const Object,
}

impl Object {
    /// The address of the object's dynamic section, which lies past all of its code.
    pub fn dynamic_section(&self) -> usize {
        self.dynamic as usize
    }

    /// Whether the address lies between the object's start and its dynamic section.
    pub fn holds(&self, address: usize) -> bool {
        (self.base..=self.dynamic_section()).contains(&address)
    }

    /// Whether the file is `stem.so…`, or `stem-hash.so…` as wheels rename it.
    pub fn is_named(&self, stem: &str) -> bool {
        // SAFETY: `path` is a C string, read no further than its terminator.
        unsafe {
            let mut name = self.path;
            let mut at = self.path;
            while *at != 0 {
                if *at == b'/' {
                    name = at.add(1);
                }
                at = at.add(1);
            }
            elf::after_prefix(name, stem).is_some_and(|rest| matches!(*rest, b'.' | b'-'))
        }
    }

    pub fn path(&self) -> &CStr {
        // SAFETY: the loader keeps the path, a C string, for as long as the object.
        unsafe { CStr::from_ptr(self.path.cast()) }
    }

    pub fn function(&self, name: &str) -> Option<Function> {
        self.symbols().find(name)
    }

    /// Whether the object is still in memory. A child that was forked during a `dlclose` can find
    /// an unmapped object in the list.
    pub fn is_mapped(&self) -> bool {
        let page = self.dynamic_section() - self.dynamic_section() % page_size();
        // SAFETY: mincore only looks the page up, and writes one byte about it.
        unsafe { libc::mincore(page as _, 1, &mut 0) == 0 }
    }

    /// Whether the object's functions can be called. While another thread is loading it, they can
    /// only be found.
    pub fn is_relocated(&self) -> bool {
        self.symbols().is_relocated()
    }

    fn symbols(&self) -> SymbolTable {
        // SAFETY: the object is loaded for as long as it is borrowed.
        unsafe { SymbolTable::new(self.base, self.dynamic) }
    }
}
