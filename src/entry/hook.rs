//! A hooked function of libibverbs, and the function that its calls would have reached without the
//! shim.

use super::guard::Depth;
use crate::loader::{self, Function};
use crate::nic::verbs::{Libibverbs, is_libibverbs};
use diagnosis::Errno;
use once_cell::race::OnceBox;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// How the program found the function that it calls.
#[derive(Clone, Copy)]
pub enum Binding {
    Linked,
    LookedUp,
}

pub struct Hook {
    pub name: &'static str,
    /// The one symbol version whose structs the shim knows.
    pub version: &'static str,
    /// Gives the address that `dlvsym` and `dlsym` return in place of the real function's.
    pub for_look_up: fn() -> usize,
    /// Another preload's function of this name, which our export hides.
    hidden_wrapper: OnceBox<Option<Function>>,
    /// The address of another preload's wrapper, if a look-up of this name found one.
    looked_up_wrapper: AtomicUsize,
}

impl Hook {
    pub const fn new(
        name: &'static str,
        version: &'static str,
        for_look_up: fn() -> usize,
    ) -> Self {
        Self {
            name,
            version,
            for_look_up,
            hidden_wrapper: OnceBox::new(),
            looked_up_wrapper: AtomicUsize::new(0),
        }
    }

    pub fn note_looked_up_wrapper(&self, wrapper: Function) {
        self.looked_up_wrapper.store(wrapper.0.get(), Relaxed);
    }

    fn hidden_wrapper(&self) -> Option<Function> {
        *self.hidden_wrapper.get_or_init(|| {
            let mut wrappers = loader::later_preloads().take_while(|object| !is_libibverbs(object));
            Box::new(wrappers.find_map(|object| object.function(self.name)))
        })
    }
}

/// One call of a hook whose function returns `R`.
pub struct Call<'a, R> {
    pub hook: &'static Hook,
    pub binding: Binding,
    pub depth: Depth,
    /// Calls a function of the hook's type with the program's own arguments.
    pub with_own_arguments: &'a dyn Fn(Function) -> R,
}

impl<R> Call<'_, R> {
    /// The function to pass the call on to: another preload's wrapper, or else libibverbs' own.
    /// There may be none, since a program can find the shim's export for a verb that libibverbs
    /// lacks.
    pub fn next(&self, library: Libibverbs) -> Option<Function> {
        let wrapper = match (self.binding, self.depth) {
            (Binding::Linked, _) => self.hook.hidden_wrapper(),
            (Binding::LookedUp, Depth::Outermost) => {
                Function::at(self.hook.looked_up_wrapper.load(Relaxed))
            }
            // The wrapper itself is calling, and takes the shim's function for the real one.
            (Binding::LookedUp, Depth::Nested) => None,
        };
        wrapper.or_else(|| library.function(self.hook.name))
    }

    /// Passes the call on unchanged, or gives `None` if there is no function to take it.
    pub fn pass_on(&self, library: Libibverbs) -> Option<R> {
        self.next(library).map(self.with_own_arguments)
    }
}

/// The return value with which a C function reports a failure.
pub trait Returned {
    fn for_failure(errno: Errno) -> Self;
}

impl<T> Returned for *mut T {
    fn for_failure(_: Errno) -> Self {
        std::ptr::null_mut()
    }
}

impl Returned for c_int {
    fn for_failure(errno: Errno) -> Self {
        errno.0
    }
}

/// Defines `HOOKS`, and two functions for each row: the export, and a copy for `dlvsym` to return.
/// A row's body gets a [`Call`], runs under the guard, and gives a `Result`.
macro_rules! hooks {
    ($($version:literal fn $name:ident($($argument:ident: $type:ty),*) -> $returned:ty = |$call:ident| $body:expr;)*) => {
        pub static HOOKS: &[&Hook] = &[$(&$name::HOOK),*];

        $(mod $name {
            use super::*;
            use $crate::entry::guard::guarded;
            use $crate::entry::hook::{Binding, Returned};
            use $crate::loader::Function;

            pub static HOOK: Hook = Hook::new(stringify!($name), $version, || looked_up as *const () as usize);

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> $returned {
                serve(Binding::Linked, $($argument),*)
            }

            unsafe extern "C" fn looked_up($($argument: $type),*) -> $returned {
                serve(Binding::LookedUp, $($argument),*)
            }

            fn serve(binding: Binding, $($argument: $type),*) -> $returned {
                // SAFETY: the function has this hook's name and version, and so its type, and the
                // program vouches for its arguments.
                let with_own_arguments = &|next: Function| unsafe {
                    next.cast::<unsafe extern "C" fn($($type),*) -> $returned>()($($argument),*)
                };
                let result = guarded(|depth| {
                    let $call = Call { hook: &HOOK, binding, depth, with_own_arguments };
                    $body
                });
                result.unwrap_or_else(Returned::for_failure)
            }
        })*
    };
}
pub(super) use hooks;
