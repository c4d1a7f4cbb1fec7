//! Mends a program's own `ibv_reg_dmabuf_mr` call when it passes offset 0 for ROCm memory.
//!
//! HIP's export returns the whole backing buffer and drops the offset, so such a call succeeds and
//! reaches the wrong bytes.

use crate::config::{self, Mode};
use crate::event::Event;
use crate::gpu::{self, DeviceMemory};
use crate::output::Undisturbed;
use crate::request::Request;
use crate::trace;
use crate::verbs::{Region, Verbs, Window};
use diagnosis::{Errno, trace::Route};
use std::ffi::c_int;

pub fn register(verbs: Verbs, request: &Request, window: Window) -> Result<Region, Errno> {
    let config = config::get();
    let is_suspect = window.offset == 0 && window.fd >= 0 && request.address != 0;
    if config.repair && config.mode != Mode::Off && is_suspect {
        let (_undisturbed, stopwatch) = (Undisturbed::new(), trace::stopwatch());
        if let Some(memory) = gpu::classify(request.address, &mut None)
            && let Some(offset) = dropped_offset(&*memory, request, window.fd)
        {
            let result =
                verbs.register_dmabuf(request, Window { offset, ..window }, request.access);
            let refusal = result
                .as_ref()
                .err()
                .map(|&errno| verbs.diagnose(request, errno, |failed| failed.as_dmabuf()));
            let event = Event {
                request,
                route: Route::Repair,
                memory: Some(&*memory),
                offset: Some(offset),
                refusal,
            };
            return event.report(result, stopwatch);
        }
    }
    verbs.register_dmabuf(request, window, request.access)
}

/// The true offset, if `fd` is provably this memory's own dma-buf and 0 is wrong.
fn dropped_offset(memory: &dyn DeviceMemory, request: &Request, fd: c_int) -> Option<u64> {
    if !memory.exports_whole_buffers() {
        return None;
    }
    let ours = gpu::export(memory, &request.range().ok()?).ok()?;
    let Window { fd: our_fd, offset } = ours.window();
    (offset != 0 && inode(our_fd)? == inode(fd)?).then_some(offset)
}

fn inode(fd: c_int) -> Option<(u64, u64)> {
    // SAFETY: the struct is plain integers, and fstat rejects a bad descriptor.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fstat(fd, &mut status) == 0).then_some((status.st_dev, status.st_ino))
    }
}
