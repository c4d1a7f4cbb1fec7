//! Gets the dma-buf for one registration.

use super::budget;
use super::shared::{self, Dmabuf, ExportKey};
use super::{DeviceMemory, Range};
use diagnosis::mapping::Mapping;
use diagnosis::{Cause, Errno, Refusal};
use std::fs::File;

pub fn export(
    memory: &dyn DeviceMemory,
    range: &Range,
    mapping: Mapping,
) -> Result<Dmabuf, Refusal> {
    let open = || {
        Errno(0).set();
        memory.export(range, mapping).map_err(name_a_lack_of_descriptors)
    };
    if range.len() >= shared::SMALLEST_SHARED
        && let Some(contents) = memory.contents(range)
    {
        return shared::find_or(ExportKey { range: range.clone(), mapping, contents }, || {
            budget::spend(open)
        });
    }
    budget::spend(open).map(Dmabuf::Own)
}

/// No runtime has a status for it. They leave the driver's errno, but none promises to.
fn name_a_lack_of_descriptors(refusal: Refusal) -> Refusal {
    let none_is_left = || File::open("/").is_err() && Errno::last().means_no_descriptor();
    if refusal.cause == Cause::ExportFailed
        && (Errno::last().means_no_descriptor() || none_is_left())
    {
        return Refusal { cause: Cause::NoFileDescriptors, ..refusal };
    }
    refusal
}
