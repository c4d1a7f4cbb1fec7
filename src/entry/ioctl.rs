//! The `ioctl` hook. Every ioctl of the process comes here, also from signal handlers and before
//! any constructor has run. So an unrelated request costs only a few comparisons and a jump.

use super::guard::{Depth, guarded};
use crate::gpu::{MappingChange, regions};
use crate::next_ioctl::{self, next_ioctl};
use crate::nic::kernel::{
    self, CallersIoctl, Encoding, IoctlRegistrar, Operation, abi, substitution,
};
use crate::policy::{self, Outcome, Policy};
use crate::report::{self, Report};
use diagnosis::Errno;
use std::ffi::{c_int, c_ulong};

/// The real `ioctl` is variadic, but x86-64 and aarch64 Linux pass its integer arguments in this
/// way too.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ioctl(fd: c_int, request: c_ulong, argument: u64) -> c_int {
    // The kernel reads only the low 32 bits of the request.
    if request as u32 == abi::VERBS_IOCTL {
        return verbs_ioctl(fd, argument);
    }
    if MappingChange::has_number(request as u32) {
        // SAFETY: these are the program's own arguments.
        return unsafe { mapping_ioctl(fd, request, argument) };
    }
    // SAFETY: these are the program's own arguments.
    unsafe { next_ioctl()(fd, request, argument) }
}

/// # Safety
/// The arguments are valid for `ioctl`.
#[inline(never)]
unsafe fn mapping_ioctl(fd: c_int, request: c_ulong, argument: u64) -> c_int {
    let Ok(Some(change)) = guarded(|_| Ok(MappingChange::parse(fd, request as u32, argument)))
    else {
        // SAFETY: the caller vouches for the arguments.
        return unsafe { next_ioctl()(fd, request, argument) };
    };
    // SAFETY: the caller vouches for the arguments.
    let send = || unsafe { next_ioctl::call(fd, request, argument) };
    guarded(|_| report::finish_mapping(policy::change_mapping(&change, send, kernel::destroy)))
        .unwrap_or(-1)
}

#[inline(never)]
fn verbs_ioctl(fd: c_int, argument: u64) -> c_int {
    substitution::note_ioctl();
    let result = guarded(|depth| match depth {
        // A hooked verb is serving this registration already, and reports its outcome.
        Depth::Nested => substitution::send_nested(fd, argument),
        Depth::Outermost => match CallersIoctl::parse(fd, argument) {
            Some((call, operation)) => serve(&call, operation).map(|()| 0),
            None => kernel::send(fd, argument),
        },
    });
    result.unwrap_or(-1)
}

fn serve(call: &CallersIoctl, operation: Operation) -> Result<(), Errno> {
    match operation {
        Operation::ByAddress(encoding, request) => {
            let entry = if encoding == Encoding::DevxUmem { "ioctl_devx_umem" } else { "ioctl" };
            let report = Report::begin(entry, &request, &call.device);
            match Policy::of_this_process()
                .register(&IoctlRegistrar { call, encoding, request }, &request)
            {
                // This kernel lacks the REG_MR method. That is no failure to report, because
                // libibverbs will try again with the old command.
                Outcome::HostFailed { errno, .. } | Outcome::Refused { errno, .. }
                    if encoding == Encoding::Method && errno.0 == libc::EPROTONOSUPPORT =>
                {
                    Err(errno)
                }
                outcome => report.finish(outcome).map(drop),
            }
        }
        Operation::OwnDmabuf(method, request, location) => {
            let report = Report::begin("ioctl", &request, &call.device);
            report
                .finish(Policy::of_this_process().repair(
                    &call.device,
                    &request,
                    location,
                    |offset| call.send_with_offset(method, offset),
                ))
                .map(drop)
        }
        Operation::Deregistration(handle) => call.deregister(handle),
        Operation::UseOfStandIn { handle, changes_memory } => {
            call.send_translated(handle, changes_memory)
        }
        // An earlier context with this descriptor may have been closed past the verbs hook.
        Operation::NewContext => {
            call.send_as_it_is().map(|()| regions::forget_device(call.device.fd))
        }
    }
}
