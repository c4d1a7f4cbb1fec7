//! The hooked verbs, as C sees them. Each has the safety contract of its manual page.

use super::guard::Depth;
use super::hook::{Call, Hook, hooks};
use crate::nic::verbs::abi::{Mr, MrInitAttr};
use crate::nic::verbs::{Domain, MISSING, NewRegion, Pd, VerbsDoor};
use crate::policy::{Access, Door, Policy, Request, Window};
use crate::report::Report;
use diagnosis::Errno;
use std::ffi::c_int;

hooks! {
    "IBVERBS_1.1" fn ibv_reg_mr(pd: Pd, address: usize, length: usize, access: Access) -> *mut Mr =
        |call| register(call, pd, Request { address, length, iova: address as u64, access }, None);

    "IBVERBS_1.7" fn ibv_reg_mr_iova(pd: Pd, address: usize, length: usize, iova: u64, access: Access) -> *mut Mr =
        |call| register(call, pd, Request { address, length, iova, access }, None);

    "IBVERBS_1.8" fn ibv_reg_mr_iova2(pd: Pd, address: usize, length: usize, iova: u64, access: Access) -> *mut Mr =
        |call| register(call, pd, Request { address, length, iova, access }, None);

    "IBVERBS_1.15" fn ibv_reg_mr_ex(pd: Pd, attributes: *mut MrInitAttr) -> *mut Mr =
        // SAFETY: the program passes valid attributes.
        |call| register_ex(call, pd, unsafe { MrInitAttr::by_address(attributes) });

    "IBVERBS_1.12" fn ibv_reg_dmabuf_mr(pd: Pd, offset: u64, length: usize, iova: u64, fd: c_int, access: Access) -> *mut Mr =
        |call| register_dmabuf(call, pd, Request { address: iova as usize, length, iova, access }, Window { fd, offset });
}

type Registration<'a> = Call<'a, *mut Mr>;

fn as_called(call: &Registration, domain: Domain) -> Option<Result<NewRegion, Errno>> {
    call.pass_on(domain.library).map(NewRegion::returned)
}

fn register(
    call: Registration,
    pd: Pd,
    request: Request,
    dma_handle: Option<usize>,
) -> Result<*mut Mr, Errno> {
    let domain = Domain::of(pd);
    let door = VerbsDoor { domain, request, dma_handle, as_called: &|| as_called(&call, domain) };
    if call.depth == Depth::Nested {
        return door.plain(request.access).map(NewRegion::into_raw);
    }
    let report = Report::begin(call.hook.name, &request, &domain);
    let outcome = Policy::of_this_process().register(&door, &request);
    report.finish(outcome).map(NewRegion::into_raw)
}

fn register_ex(
    call: Registration,
    pd: Pd,
    by_address: Option<MrInitAttr>,
) -> Result<*mut Mr, Errno> {
    let Some(attributes) = by_address else {
        return as_called(&call, Domain::of(pd)).ok_or(MISSING)?.map(NewRegion::into_raw);
    };
    let MrInitAttr { addr: address, length, iova, access, .. } = attributes;
    register(
        call,
        pd,
        Request { address, length, iova, access: Access(access) },
        attributes.dma_handle(),
    )
}

fn register_dmabuf(
    call: Registration,
    pd: Pd,
    request: Request,
    window: Window,
) -> Result<*mut Mr, Errno> {
    let domain = Domain::of(pd);
    let verb = call.next(domain.library).ok_or(MISSING)?;
    // SAFETY: that function is an `ibv_reg_dmabuf_mr`.
    let register_at =
        |offset| unsafe { domain.call_dmabuf_verb(verb, &request, Window { offset, ..window }) };
    if call.depth == Depth::Nested {
        return register_at(window.offset).map(NewRegion::into_raw);
    }
    let report = Report::begin(call.hook.name, &request, &domain);
    let outcome = Policy::of_this_process().repair(&domain, &request, window, register_at);
    report.finish(outcome).map(NewRegion::into_raw)
}
