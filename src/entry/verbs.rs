//! The hooked verbs, as C sees them. Each has the safety contract of its manual page.

use super::guard::Depth;
use super::hook::{Call, Hook, hooks};
use crate::gpu::{RegionKey, regions};
use crate::nic::verbs::abi::{Context, Mr, MrInitAttr};
use crate::nic::verbs::{Domain, Libibverbs, MISSING, NewRegion, Pd, VerbsRegistrar};
use crate::policy::{Access, DmabufLocation, Policy, Registrar, Request};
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
        |call| register_ex(call, pd, unsafe { MrInitAttr::read(attributes) });

    "IBVERBS_1.12" fn ibv_reg_dmabuf_mr(pd: Pd, offset: u64, length: usize, iova: u64, fd: c_int, access: Access) -> *mut Mr =
        |call| register_dmabuf(call, pd, Request::at_iova(iova, length, access), DmabufLocation { fd, offset });

    "IBVERBS_1.1" fn ibv_dereg_mr(region: *mut Mr) -> c_int =
        // SAFETY: the program passes a live region.
        |call| unsafe { deregister(call, region) };

    "IBVERBS_1.1" fn ibv_close_device(context: *mut Context) -> c_int =
        // SAFETY: the program passes a live context.
        |call| unsafe { close_device(call, context) };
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
    let registrar =
        VerbsRegistrar { domain, request, dma_handle, as_called: &|| as_called(&call, domain) };
    if call.depth == Depth::Nested {
        return registrar.plain(request.access).map(NewRegion::into_raw);
    }
    let report = Report::begin(call.hook.name, &request, &domain);
    let outcome = Policy::of_this_process().register(&registrar, &request);
    report.finish(outcome).map(NewRegion::into_raw)
}

fn register_ex(
    call: Registration,
    pd: Pd,
    attributes: Option<MrInitAttr>,
) -> Result<*mut Mr, Errno> {
    match attributes {
        Some(attributes) if attributes.is_by_address() => {
            let MrInitAttr { addr: address, length, iova, access, .. } = attributes;
            let request = Request { address, length, iova, access: Access(access) };
            register(call, pd, request, attributes.dma_handle())
        }
        Some(attributes) if attributes.is_by_descriptor() => {
            register_ex_dmabuf(call, pd, attributes)
        }
        _ => as_called(&call, Domain::of(pd)).ok_or(MISSING)?.map(NewRegion::into_raw),
    }
}

fn register_ex_dmabuf(
    call: Registration,
    pd: Pd,
    attributes: MrInitAttr,
) -> Result<*mut Mr, Errno> {
    let domain = Domain::of(pd);
    let verb = call.next(domain.library).ok_or(MISSING)?;
    let request = Request::at_iova(attributes.iova, attributes.length, Access(attributes.access));
    let location = DmabufLocation { fd: attributes.fd, offset: attributes.fd_offset };
    // SAFETY: that function is an `ibv_reg_mr_ex`.
    repair(&call, domain, request, location, |fd_offset| unsafe {
        domain.call_ex_verb(verb, MrInitAttr { fd_offset, ..attributes })
    })
}

fn register_dmabuf(
    call: Registration,
    pd: Pd,
    request: Request,
    location: DmabufLocation,
) -> Result<*mut Mr, Errno> {
    let domain = Domain::of(pd);
    let verb = call.next(domain.library).ok_or(MISSING)?;
    // SAFETY: that function is an `ibv_reg_dmabuf_mr`.
    repair(&call, domain, request, location, |offset| unsafe {
        domain.call_dmabuf_verb(verb, &request, DmabufLocation { offset, ..location })
    })
}

/// Serves a program's own dma-buf registration, which `register_at` makes with a given offset.
fn repair(
    call: &Registration,
    domain: Domain,
    request: Request,
    location: DmabufLocation,
    register_at: impl FnOnce(u64) -> Result<NewRegion, Errno>,
) -> Result<*mut Mr, Errno> {
    if call.depth == Depth::Nested {
        return register_at(location.offset).map(NewRegion::into_raw);
    }
    let report = Report::begin(call.hook.name, &request, &domain);
    let outcome = Policy::of_this_process().repair(&domain, &request, location, register_at);
    report.finish(outcome).map(NewRegion::into_raw)
}

/// # Safety
/// The region is live.
unsafe fn deregister(call: Call<c_int>, region: *mut Mr) -> Result<c_int, Errno> {
    // SAFETY: the caller vouches for the region, which keeps its context alive.
    let (library, key) = unsafe {
        let Mr { context, handle, .. } = *region;
        (Libibverbs::owner_of(context), RegionKey::new((*context).cmd_fd, handle))
    };
    let pass_on = || zero_or_errno(call.pass_on(library).ok_or(MISSING)?);
    if call.depth == Depth::Nested && matches!(key, RegionKey::Real { .. }) {
        return pass_on();
    }
    // SAFETY: the struct is live until libibverbs has deregistered it, and is not touched after that.
    let set_handle = |handle| unsafe { (*region).handle = handle };
    regions::deregister(key, |in_kernel| match in_kernel {
        Some(handle) => {
            set_handle(handle);
            pass_on().inspect_err(|_| set_handle(key.handle()))
        }
        // The ioctl hook makes this call succeed, so that the provider frees its struct. A
        // libibverbs that bypasses that hook gets ENOENT, and only the struct is lost.
        None => pass_on().or(Ok(0)),
    })
}

/// # Safety
/// The context is live.
unsafe fn close_device(call: Call<c_int>, context: *mut Context) -> Result<c_int, Errno> {
    // SAFETY: the caller vouches for the context.
    let (library, fd) = unsafe { (Libibverbs::owner_of(context), (*context).cmd_fd) };
    // This comes first, because another device may get the descriptor's number as soon as it is
    // closed.
    regions::forget_device(fd);
    zero_or_errno(call.pass_on(library).ok_or(MISSING)?)
}

fn zero_or_errno(status: c_int) -> Result<c_int, Errno> {
    if status == 0 { Ok(0) } else { Err(Errno(status)) }
}
