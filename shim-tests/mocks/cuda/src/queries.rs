//! Pointer attributes and the dma-buf export.

use crate::{
    Driver, INVALID_VALUE, Kind, NOT_SUPPORTED, OPERATING_SYSTEM, Range, contexts, devices, open,
};
use mock_support::vram::containing;
use mock_support::{Answer, dmabuf, entry_points, grace_driver, page_size, require};
use std::os::fd::IntoRawFd;

const SYNC_MEMOPS: u32 = 6;

impl Driver {
    fn range(&self, address: usize) -> Option<(usize, Range)> {
        let (start, range) = containing(&self.ranges, address, |range| range.length)?;
        (range.kind != Kind::Vmm || self.vram.mapping(address).is_some()).then_some((start, *range))
    }

    fn answer(&self, attribute: u32, answer: Answer, address: usize) -> Result<(), u32> {
        let found = self.range(address);
        let kind = found.map(|(_, range)| range.kind);
        let mapping = found.and(self.vram.mapping(address));
        let gpu = |range: Range| {
            mapping.map_or_else(|| contexts::gpu_of(range.context), |(_, mapping)| mapping.gpu)
        };
        match (attribute, found, mapping) {
            (1, ..) => answer.set(found.map_or(0, |(_, range)| range.context)),
            (2, ..) => {
                answer.set(kind.map_or(0u32, |kind| if kind == Kind::Pinned { 1 } else { 2 }))
            }
            (3, ..) => answer.set(found.map_or(0, |_| address)),
            (6, ..) => answer.set(0u32),
            // Each VMM mapping has an id of its own.
            (7, Some((_, Range { kind: Kind::Vmm, .. })), Some((start, _))) => {
                answer.set(self.mapping_ids[&start])
            }
            (7, ..) => answer.set(found.map_or(0, |(_, range)| range.id)),
            (8, ..) => answer.set(u32::from(kind == Some(Kind::Managed))),
            (9, ..) => answer.set(found.map_or(-2, |(_, range)| gpu(range) as i32)),
            (10 | 15, ..) => answer.set(u32::from(kind == Some(Kind::Plain))), // legacy IPC, GPUDirect RDMA
            (11, Some((start, _)), _) => answer.set(start),
            (12, Some((_, range)), _) => answer.set(range.length),
            (14, ..) => answer.set(0u64), // handle types
            (17, ..) => answer.set(usize::from(kind == Some(Kind::Pool))),
            (18, _, Some((_, mapping))) => answer.set(mapping.extent.length),
            (19, _, Some((start, _))) => answer.set(start),
            (11 | 12 | 18 | 19, ..) => {}
            _ => return Err(INVALID_VALUE),
        }
        Ok(())
    }

    fn check_pool_window(&self, address: usize, length: usize) -> Result<(), u32> {
        let Some((chunk, mapping)) = self.vram.mapping(address) else { return Ok(()) };
        let (end, chunk_length) = (address.saturating_add(length), mapping.extent.length as usize);
        if self
            .ranges
            .range(..chunk + chunk_length)
            .next_back()
            .is_none_or(|(_, range)| range.kind != Kind::Pool)
        {
            return Ok(());
        }
        let holds_an_allocation =
            self.ranges.range(address..end).any(|(start, range)| start + range.length <= end);
        require(self.range(address).is_some() || holds_an_allocation, INVALID_VALUE)?;
        if self.vram.extents(address, length).is_none() {
            eprintln!(
                "mock CUDA: the real driver crashes on a window into the unmapped part of a pool"
            );
            std::process::abort();
        }
        require(address == chunk || length >= chunk_length, INVALID_VALUE)
    }
}

entry_points! {
    fn cuPointerGetAttributes(count: u32, attributes: *const u32, answers: *const Answer, address: usize) {
        let driver = open()?;
        // SAFETY: the caller passes two arrays of `count` elements.
        let mut pairs = (0..count as usize).map(|index| unsafe { (*attributes.add(index), *answers.add(index)) });
        pairs.try_for_each(|(attribute, answer)| driver.answer(attribute, answer, address))
    }

    fn cuPointerGetAttribute(answer: Answer, attribute: u32, address: usize) {
        let driver = open()?;
        driver.range(address).ok_or(INVALID_VALUE)?;
        driver.answer(attribute, answer, address)
    }

    fn cuPointerSetAttribute(_value: usize, attribute: u32, address: usize) {
        let (_, range) = open()?.range(address).filter(|_| attribute == SYNC_MEMOPS).ok_or(INVALID_VALUE)?;
        require(range.kind != Kind::Vmm, NOT_SUPPORTED)
    }

    fn cuMemGetAddressRange_v2(base: Option<&mut usize>, length: Option<&mut usize>, address: usize) {
        let driver = open()?;
        contexts::current()?;
        let (start, range) = driver.range(address).ok_or(500u32)?;
        // For VMM it gives one handle, not the reservation.
        let handle = driver.vram.mapping(address).filter(|_| range.kind == Kind::Vmm);
        (*base.unwrap_or(&mut 0), *length.unwrap_or(&mut 0)) =
            handle.map_or((start, range.length), |(start, mapping)| (start, mapping.extent.length as usize));
        Ok(())
    }

    fn cuMemGetHandleForAddressRange(fd: &mut i32, address: usize, length: usize, kind: u32, flags: u64) {
        let driver = open()?;
        contexts::current()?;
        let has_pcie_mapping = grace_driver().is_some_and(|release| release >= 570);
        require(devices::can_export() && (flags == 0 || has_pcie_mapping), NOT_SUPPORTED)?;
        require(kind == 1 && length > 0 && (address | length).is_multiple_of(page_size()), INVALID_VALUE)?;
        driver.check_pool_window(address, length)?;
        let extents = driver.vram.extents(address, length).ok_or(INVALID_VALUE)?;
        let export = if flags == 0 { dmabuf::export } else { dmabuf::export_for_pcie };
        *fd = export(&extents).map_err(|_| OPERATING_SYSTEM)?.into_raw_fd();
        Ok(())
    }
}
