//! The loader's list of objects.

use super::{Function, Object};
use std::ffi::{c_int, c_void};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{fs, iter, ptr};

#[repr(C)]
struct DebugInterface {
    version: c_int,
    first: *const Object,
}

unsafe extern "C" {
    static _r_debug: DebugInterface;
}

/// # Safety
/// No object that the iterator reaches is unloaded while it, or an item, is in use.
unsafe fn objects<'a>() -> impl Iterator<Item = &'a Object> {
    // SAFETY: the loader links the list before any code runs, and the caller keeps it intact.
    unsafe { iter::successors(_r_debug.first.as_ref(), |object| object.next.as_ref()) }
}

/// The objects between this library and libc, whose definitions this library's exports hide.
pub fn later_preloads() -> impl Iterator<Item = &'static Object> {
    // SAFETY: everything up to libc was loaded at start-up, and is never unloaded.
    let before_libc = unsafe { objects() }.take_while(|object| !object.is_named("libc"));
    before_libc.skip_while(|object| !object.holds(next_libc_function as *const () as usize)).skip(1)
}

/// The next definition of a glibc function that this library exports too. Finding it takes no lock.
pub fn next_libc_function(name: &str) -> Option<Function> {
    later_preloads().find_map(|object| object.function(name)).or_else(|| {
        // SAFETY: the search ends at libc, or before glibc 2.34 at libdl. This library needs
        // both, so they and all before them were loaded at start-up.
        let mut glibc = unsafe { objects() }
            .filter(|object| object.is_named("libc") || object.is_named("libdl"));
        glibc.find_map(|object| object.function(name))
    })
}

/// Calls `visit` while no object can be added or unmapped. `visit` must not call into the loader.
pub fn with_objects<T>(visit: impl FnOnce(&mut dyn Iterator<Item = &Object>) -> T) -> T {
    unsafe extern "C" fn under_lock(
        _: *mut libc::dl_phdr_info,
        _: usize,
        run: *mut c_void,
    ) -> c_int {
        // SAFETY: `run` is the closure from below.
        unsafe { (*run.cast::<&mut dyn FnMut()>())() };
        1
    }
    let mut visit = Some(visit);
    let mut result = None;
    let mut run: &mut dyn FnMut() = &mut || {
        // SAFETY: this runs under the loader's lock, or with no other thread to change the list.
        let mut objects = unsafe { objects() };
        result = visit.take().map(|visit| visit(&mut objects));
    };
    // A forked child may have inherited the loader's lock from a thread that is gone. A process
    // with one thread needs no lock.
    if is_only_thread() {
        run();
    } else {
        // SAFETY: `run` outlives the call, and has the type that the callback expects.
        unsafe { libc::dl_iterate_phdr(Some(under_lock), (&raw mut run).cast()) };
    }
    result.expect("dl_iterate_phdr always reports the program itself")
}

fn is_only_thread() -> bool {
    // A folder's link count is two, plus one for each subfolder, and each thread has a subfolder.
    fs::metadata("/proc/self/task").is_ok_and(|threads| threads.nlink() == 3)
}

/// Calls `read` on the object that holds this address. From glibc 2.35 that takes no lock, and so
/// nothing keeps the object loaded meanwhile.
pub fn with_object_at<T>(address: usize, read: impl FnOnce(&Object) -> T) -> Option<T> {
    /// `struct dl_find_object`, with room for what any architecture adds.
    #[repr(C)]
    struct Found([usize; 3], *const Object, [usize; 12]);

    let Some(find) = dl_find_object() else {
        // A library can be loaded into the gap between the loader's own segments, so the innermost
        // object is the right one.
        return with_objects(|objects| {
            let around = objects.filter(|object| object.holds(address));
            around.min_by_key(|object| object.dynamic_section()).map(read)
        });
    };
    let mut found = Found([0; _], ptr::null(), [0; _]);
    // SAFETY: the type is the function's own. The object was loaded a moment ago; the limits in
    // docs/guarantees.md say what an unload at this very moment does.
    unsafe {
        let is_found =
            find.cast::<unsafe extern "C" fn(usize, &mut Found) -> c_int>()(address, &mut found)
                == 0;
        is_found.then(|| read(&*found.1))
    }
}

/// glibc's `_dl_find_object`, from 2.35. Its address is cached in an atomic, because a look-up must
/// not allocate.
fn dl_find_object() -> Option<Function> {
    const NOT_SOUGHT_YET: usize = usize::MAX;
    static ADDRESS: AtomicUsize = AtomicUsize::new(NOT_SOUGHT_YET);
    if ADDRESS.load(SeqCst) == NOT_SOUGHT_YET {
        // SAFETY: everything up to libc was loaded at start-up, and is never unloaded.
        let libc = unsafe { objects() }.find(|object| object.is_named("libc"));
        let function = libc.and_then(|libc| libc.function("_dl_find_object"));
        ADDRESS.store(function.map_or(0, |function| function.0.get()), SeqCst);
    }
    Function::at(ADDRESS.load(SeqCst))
}

/// Remembers the end of the loader's list, where new objects are added, to show whether any has
/// been.
pub struct ListEnd {
    dynamic_section: AtomicUsize,
    /// The object before the last. It differs if the last was unloaded, and loaded again after
    /// another.
    previous: AtomicUsize,
}

impl ListEnd {
    pub const fn new() -> Self {
        Self { dynamic_section: AtomicUsize::new(0), previous: AtomicUsize::new(0) }
    }

    pub fn set(&self, last: Option<&Object>) {
        self.previous.store(last.map_or(0, |last| last.previous.addr()), SeqCst);
        self.dynamic_section.store(last.map_or(0, Object::dynamic_section), SeqCst);
    }

    pub fn has_changed(&self) -> bool {
        let dynamic_section = self.dynamic_section.load(SeqCst);
        let previous = self.previous.load(SeqCst);
        let is_still_last = |object: &Object| {
            object.dynamic_section() == dynamic_section
                && object.previous.addr() == previous
                && object.next.is_null()
        };
        with_object_at(dynamic_section, is_still_last) != Some(true)
    }
}
