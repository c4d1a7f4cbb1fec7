//! Reads the inventory. All reading happens here, so that planning and judging are pure.
//! Drivers are touched only in child processes, which may crash or hang.

mod absence;
mod bus;
mod client_files;
pub mod counters;
mod gpu_probe;
mod gpus;
mod host;
mod identity;
pub mod inspection;
mod interfaces;
mod nics;
mod place;
mod wiring;

pub use host::has_peer_memory_interface;

use crate::limits::Deadline;
use crate::record::{Access, Inventory, Selection};
use gpus::Listed;
use std::thread;

pub fn read(fabric: fabric::Settings, selection: &Selection, deadline: Deadline) -> Inventory {
    let verbs = nics::libibverbs();
    let (Listed { gpus, errors, statuses }, listing) = thread::scope(|scope| {
        let gpus = scope.spawn(|| gpus::listed(deadline));
        let listing = match verbs {
            Ok(_) => nics::all(fabric.port, &selection.nics, deadline),
            Err(_) => Ok(Vec::new()),
        };
        (gpus.join().expect("it does not panic"), listing)
    });
    let nic_listing_error = listing.as_ref().err().map(|error| format!("{error:#}"));
    let nics = listing.unwrap_or_default();
    let host = host::read(&gpus, &nics, fabric, deadline);
    let functions = bus::functions();
    let is_confined =
        host.is_in_pod || nics.iter().any(|nic| matches!(nic.access, Access::NoDeviceNode));
    Inventory {
        host,
        unlisted_gpus: gpus::unlisted(&functions, &gpus, is_confined),
        vacancies: bus::vacancies(&functions, &nics),
        verbs,
        nics,
        nic_listing_error,
        gpus,
        runtime_errors: errors,
        runtime_statuses: statuses,
        is_passive: false,
        is_cut_off: deadline.has_passed(),
    }
}

/// Reads only sysfs and /proc, so that it is safe beside running jobs.
pub fn read_passively(port: Option<u8>, selection: &Selection) -> Inventory {
    let functions = bus::functions();
    let nics = nics::unopened(port, &selection.nics);
    let (gpus, unlisted_gpus) = gpus::unprobed(&functions);
    Inventory {
        host: host::read_kernel(),
        verbs: Err("libibverbs was not loaded".into()),
        vacancies: bus::vacancies(&functions, &nics),
        nics,
        nic_listing_error: None,
        gpus,
        unlisted_gpus,
        runtime_errors: Vec::new(),
        runtime_statuses: Default::default(),
        is_passive: true,
        is_cut_off: false,
    }
}
