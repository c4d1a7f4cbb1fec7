//! Exports a range of VMM memory from the table of mappings.

use super::hsa::Hsa;
use super::mappings::{self, Table};
use crate::gpu::{DmabufLocation, Export, FileId, FileStatus, Range};
use diagnosis::{Cause, Evidence, Refusal, VmmAllocator};

pub fn export(hsa: &Hsa, range: &Range) -> Result<Export, Refusal> {
    let export = mappings::with_table(|table| export_recorded(table, range))?;
    export.ok_or_else(|| explain_absence(hsa, range))
}

/// Whether a program's own dma-buf may be what is mapped at the range. Only the table can show that
/// it is not.
pub fn may_be_behind(range: &Range, theirs: DmabufLocation) -> bool {
    match mappings::with_table(|table| export_recorded(table, range)) {
        Ok(Some(ours)) => place_of(ours.location()) == place_of(theirs),
        Ok(None) | Err(_) => true,
    }
}

/// The address at which this byte of a dma-buf is mapped. The table holds no dma-buf, so each mapping
/// that could hold the byte is exported and compared.
pub fn address_of(dmabuf: &FileStatus, offset: u64) -> Option<usize> {
    mappings::with_table(|table| {
        table.all().find_map(|(node, mapping)| {
            let length = (mapping.end - mapping.start) as u64;
            let distance = offset.checked_sub(mapping.offset)?;
            if distance >= length || mapping.offset + length > dmabuf.size {
                return None;
            }
            let is_it = node.identity_of(mapping.handle) == Some(dmabuf.identity);
            is_it.then_some(mapping.start + distance as usize)
        })
    })
}

/// The file's identity and the offset. Two locations that agree in both lead to the same bytes.
fn place_of(location: DmabufLocation) -> (Option<FileId>, u64) {
    (FileStatus::of(location.fd).map(|file| file.identity), location.offset)
}

/// Exports the range, or gives `None` if no single mapping holds it.
///
/// Each GPU's mapping is exported in turn, and all must lead to the same bytes. A graphics library
/// sends the same requests as ROCr, for addresses of its own choosing.
fn export_recorded(table: &Table, range: &Range) -> Result<Option<Export>, Refusal> {
    let mut latest: Option<Export> = None;
    for (node, mapping) in table.at(range.start).filter(|(_, mapping)| range.end <= mapping.end) {
        // The earlier descriptor is closed here, so that a registration never needs two.
        let earlier_place = latest.take().map(|earlier| place_of(earlier.location()));
        let fd = node
            .export(mapping.handle)
            .map_err(|errno| Cause::ExportFailed.because(Evidence::Errno(errno)))?;
        let export = Export { fd, offset: mapping.offset + (range.start - mapping.start) as u64 };
        if earlier_place.is_some_and(|place| place != place_of(export.location())) {
            return Err(Cause::VmmUnsettled.into());
        }
        latest = Some(export);
    }
    Ok(latest)
}

fn explain_absence(hsa: &Hsa, range: &Range) -> Refusal {
    let last_byte = range.end - 1;
    if !hsa.is_mapped(last_byte) {
        return Cause::OutsideAllocation.into();
    }
    match mappings::with_table(|table| (table.at(last_byte).next(), table.has_overflowed)) {
        (Some((_, last_mapping)), _) => {
            let size = (last_mapping.end - last_mapping.start) as u64;
            Refusal { vmm_allocator: VmmAllocator::infer(size, hsa.is_rocm_7), ..Cause::Vmm.into() }
        }
        (None, true) => Cause::VmmTableFull.into(),
        (None, false) => Cause::VmmUnseen.into(),
    }
}
