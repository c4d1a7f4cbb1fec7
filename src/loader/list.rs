//! The loader's list of objects.

use super::elf::{self, Function, SymbolTable};
use super::fork;
use std::ffi::{CStr, c_int, c_void};
use std::iter;

/// The public head of glibc's `struct link_map`. A reference to one means that it is still loaded.
#[repr(C)]
pub struct Object {
    base: usize,
    path: *const u8,
    dynamic: *const [usize; 2],
    next: *const Object,
}

#[repr(C)]
struct DebugInterface {
    version: c_int,
    first: *const Object,
}

unsafe extern "C" {
    static _r_debug: DebugInterface;
}

impl Object {
    pub fn base(&self) -> usize {
        self.base
    }

    /// An address inside the object, past all of its code.
    pub fn anchor(&self) -> usize {
        self.dynamic as usize
    }

    pub fn holds_code(&self, address: usize) -> bool {
        (self.base..self.anchor()).contains(&address)
    }

    /// Whether the file is `stem.so…`, or `stem-hash.so…` as wheels rename it.
    pub fn is_named(&self, stem: &str) -> bool {
        // SAFETY: `path` is a C string, read no further than its terminator.
        unsafe {
            let (mut name, mut at) = (self.path, self.path);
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

    /// A fork can catch another thread halfway through loading or unloading an object, and the
    /// child keeps that half for good.
    pub fn is_torn_by_fork(&self) -> bool {
        let page = self.anchor() - self.anchor() % super::page_size();
        // SAFETY: with this flag, msync only says whether the page is mapped.
        let is_mapped = || unsafe { libc::msync(page as _, 1, libc::MS_ASYNC) } == 0;
        fork::is_child() && !(is_mapped() && self.symbols().is_relocated())
    }

    fn symbols(&self) -> SymbolTable {
        // SAFETY: the object is loaded for as long as it is borrowed.
        unsafe { SymbolTable::new(self.base, self.dynamic) }
    }

    fn is_this_library(&self) -> bool {
        self.holds_code(Self::is_this_library as *const () as usize)
    }
}

/// # Safety
/// No object that the iterator reaches is unloaded while it, or an item, is in use.
pub(super) unsafe fn objects<'a>() -> impl Iterator<Item = &'a Object> + Clone {
    // SAFETY: the loader links the list before any code runs, and the caller keeps it intact.
    unsafe { iter::successors(_r_debug.first.as_ref(), |object| object.next.as_ref()) }
}

/// The objects between this library and libc, whose definitions this library's exports hide.
pub fn later_preloads() -> impl Iterator<Item = &'static Object> {
    // SAFETY: everything up to libc was loaded at start-up, and is never unloaded.
    let before_libc = unsafe { objects() }.take_while(|object| !object.is_named("libc"));
    before_libc.skip_while(|object| !object.is_this_library()).skip(1)
}

/// The definition of a glibc function that this library's own hides. It takes no lock.
pub fn next_libc_function(name: &str) -> Option<Function> {
    later_preloads().find_map(|object| object.function(name)).or_else(|| {
        // SAFETY: the search ends at libc, or before glibc 2.34 at libdl. This library needs
        // both, so they and all before them were loaded at start-up.
        let glibc = unsafe { objects() }
            .filter(|object| object.is_named("libc") || object.is_named("libdl"));
        glibc.filter_map(|object| object.function(name)).next()
    })
}

/// How many objects have ever been loaded and unloaded. It changes whenever the list does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Generation {
    pub(super) loads: u64,
    pub(super) unloads: u64,
}

/// Calls `visit` while no object can be unmapped. It must not call into the loader. An object that
/// another thread is still loading is in the list, but cannot be called yet.
pub fn with_objects<T>(
    visit: impl FnOnce(Generation, &mut dyn Iterator<Item = &Object>) -> T,
) -> T {
    let mut visit = Some(visit);
    let mut result = None;
    let mut run = |generation| {
        // SAFETY: either the loader's lock is held, or the list has not changed since a fork.
        let mut objects = unsafe { objects() };
        result = visit.take().map(|visit| visit(generation, &mut objects));
    };
    if fork::lock_may_be_orphaned() {
        run(Generation { loads: 0, unloads: 0 });
    } else {
        let _no_fork = fork::hold_off();
        under_loader_lock(&mut run);
    }
    result.expect("dl_iterate_phdr always reports the program itself")
}

fn under_loader_lock(mut run: &mut dyn FnMut(Generation)) {
    unsafe extern "C" fn first_object(
        info: *mut libc::dl_phdr_info,
        _: usize,
        run: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid `info`, and `run` is the closure from below.
        let (info, run) = unsafe { (&*info, &mut *run.cast::<&mut dyn FnMut(Generation)>()) };
        run(Generation { loads: info.dlpi_adds, unloads: info.dlpi_subs });
        1
    }
    // SAFETY: `run` outlives the call, and has the type that the callback expects.
    unsafe { libc::dl_iterate_phdr(Some(first_object), (&raw mut run).cast()) };
}
