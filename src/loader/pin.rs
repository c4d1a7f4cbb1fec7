//! Keeps an object loaded while this thread may call into it.

use super::{Object, with_objects};
use std::ffi::{c_int, c_void};

unsafe extern "C" {
    /// glibc's hook for C++ `thread_local` destructors. It waits for any `dlopen` or `dlclose` in
    /// progress, then keeps the object around `address` loaded until it has run `destructor`.
    /// Unlike `dlopen`, it leaves `dlerror` alone.
    fn __cxa_thread_atexit_impl(
        destructor: extern "C" fn(*mut c_void),
        data: *mut c_void,
        address: *mut c_void,
    ) -> c_int;
}

/// Pins the first object that `wanted` accepts, and returns what `read` makes of it. The object is
/// then fully loaded, and stays so until `on_release` runs at the thread's exit.
pub fn pin_for_thread<T>(
    wanted: impl Fn(&Object) -> bool,
    read: impl Fn(&Object) -> T,
    on_release: extern "C" fn(*mut c_void),
) -> Option<T> {
    loop {
        let (before, anchor) = with_objects(|generation, objects| {
            Some((generation, objects.filter(|object| wanted(object)).map(Object::anchor).next()?))
        })?;
        // SAFETY: glibc only compares `anchor`, and this library, with `on_release`, stays loaded.
        unsafe {
            __cxa_thread_atexit_impl(on_release, std::ptr::null_mut(), anchor as *mut c_void)
        };
        let pinned = with_objects(|after, objects| {
            // An object that was unloaded and loaded again around the pin is not held by it.
            let maybe_reloaded = after.loads != before.loads && after.unloads != before.unloads;
            let same = objects.filter(|object| object.anchor() == anchor && wanted(object));
            same.map(std::ptr::from_ref).next().filter(|_| !maybe_reloaded)
        });
        if let Some(object) = pinned {
            // SAFETY: the pin keeps it loaded.
            return Some(read(unsafe { &*object }));
        }
    }
}
