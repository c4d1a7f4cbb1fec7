//! The registration verbs, as C sees them. Each has the safety contract of `ibv_reg_mr(3)`.

use crate::access::Access;
use crate::request::Request;
use crate::verbs::abi::{Mr, MrInitAttr, ProtectionDomain};
use crate::verbs::{Destination, Pd, Region, Verb, Verbs, Window};
use crate::{register, repair};
use diagnosis::Errno;
use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

/// Defines a verb twice: the export that programs link to, and a twin that the look-up hooks hand
/// out. They differ in whom the call would have reached without the shim.
macro_rules! verbs {
    ($($verb:ident: fn $name:ident($pd:ident, $($argument:ident: $type:ty),*) |$call:ident| $body:block)*) => {
        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($pd: *mut ProtectionDomain, $($argument: $type),*) -> *mut Mr {
                // SAFETY: the program passes a live domain.
                let $call = unsafe { Call::new(Verb::$verb, $pd, Destination::NextDefinition) };
                $body
            }
        )*

        pub fn for_look_up(verb: Verb) -> usize {
            match verb {$(
                Verb::$verb => {
                    unsafe extern "C" fn twin($pd: *mut ProtectionDomain, $($argument: $type),*) -> *mut Mr {
                        // SAFETY: the program passes a live domain.
                        let $call = unsafe { Call::new(Verb::$verb, $pd, Destination::LookUpResult) };
                        $body
                    }
                    twin as *const () as usize
                }
            )*}
        }
    };
}

verbs! {
    RegMr: fn ibv_reg_mr(pd, address: usize, length: usize, access: c_uint) |call| {
        call.register(call.request(address, length, address as u64, access))
    }
    RegMrIova: fn ibv_reg_mr_iova(pd, address: usize, length: usize, iova: u64, access: c_uint) |call| {
        call.register(call.request(address, length, iova, access))
    }
    RegMrIova2: fn ibv_reg_mr_iova2(pd, address: usize, length: usize, iova: u64, access: c_uint) |call| {
        call.register(call.request(address, length, iova, access))
    }
    RegMrEx: fn ibv_reg_mr_ex(pd, attributes: *mut MrInitAttr) |call| {
        // SAFETY: the program passes valid attributes.
        match unsafe { MrInitAttr::by_address(attributes) } {
            Some(copy) => call.register(Request {
                attributes: Some(copy),
                ..call.request(copy.addr, copy.length, copy.iova, copy.access)
            }),
            // SAFETY: the same attributes are passed on untouched.
            None => call.run(|verbs, _| unsafe { verbs.register_ex(call.pd, attributes) }),
        }
    }
    RegDmabufMr: fn ibv_reg_dmabuf_mr(pd, offset: u64, length: usize, iova: u64, fd: c_int, access: c_uint) |call| {
        let (request, window) = (call.request(iova as usize, length, iova, access), Window { fd, offset });
        call.run(|verbs, depth| match depth {
            Depth::Outermost => repair::register(verbs, &request, window),
            Depth::Nested => verbs.register_dmabuf(&request, window, request.access),
        })
    }
}

/// libibverbs and other preloads call one verb from another, and so come back here.
#[derive(Clone, Copy)]
enum Depth {
    Outermost,
    Nested,
}

#[derive(Clone, Copy)]
struct Call {
    verb: Verb,
    pd: Pd,
    destination: Destination,
}

impl Call {
    /// # Safety
    /// `pd` is live.
    unsafe fn new(verb: Verb, pd: *mut ProtectionDomain, destination: Destination) -> Self {
        // SAFETY: the caller vouches for it.
        Self { verb, pd: unsafe { Pd::new(pd) }, destination }
    }

    fn request(self, address: usize, length: usize, iova: u64, access: c_uint) -> Request {
        Request {
            verb: self.verb,
            pd: self.pd,
            address,
            length,
            iova,
            access: Access(access),
            attributes: None,
        }
    }

    fn register(self, request: Request) -> *mut Mr {
        self.run(|verbs, depth| match depth {
            Depth::Outermost => register::register(verbs, &request),
            Depth::Nested => verbs.register_plain(&request),
        })
    }

    fn run(self, serve: impl FnOnce(Verbs, Depth) -> Result<Region, Errno>) -> *mut Mr {
        // No destructor, so it works at any point in a thread's life.
        thread_local!(static NEXT_CALL: Cell<Depth> = const { Cell::new(Depth::Outermost) });
        let result = NEXT_CALL.with(|next_call| {
            let depth = next_call.replace(Depth::Nested);
            let destination = match (depth, self.destination) {
                // This is the wrapper itself, calling what it takes for the real function.
                (Depth::Nested, Destination::LookUpResult) => Destination::Owner,
                (_, destination) => destination,
            };
            let result = catch_unwind(AssertUnwindSafe(|| {
                serve(Verbs::behind(self.pd, destination), depth)
            }));
            next_call.set(depth);
            result.unwrap_or(Err(Errno(libc::EIO)))
        });
        result.map(Region::into_raw).unwrap_or_else(|errno| {
            errno.set();
            ptr::null_mut()
        })
    }
}
