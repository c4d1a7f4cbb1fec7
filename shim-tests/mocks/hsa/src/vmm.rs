//! Virtual memory management: reservations, handles to physical memory, and mappings of them.

use crate::agents::{Pool, gpu_of};
use crate::drm::{Buffer, RenderNode};
use crate::memory::{host_pages, record, reserve};
use crate::{ERROR, INVALID_AGENT, INVALID_ALLOCATION, INVALID_ARGUMENT, OUT_OF_RESOURCES};
use crate::{Other, Runtime, open, profile};
use mock_support::dmabuf::Extent;
use mock_support::vram::{Mapping, containing};
use mock_support::{entry_points, require};
use std::collections::BTreeMap;
use std::sync::Arc;

const INCOMPATIBLE_ARGUMENTS: u32 = 0x100D;
const RESERVE_NO_REGISTER: u64 = 1;

pub struct Handle {
    /// `None` for host memory.
    pub vram: Option<Mapping>,
    pub is_imported: bool,
    references: u32,
    buffer: Option<Arc<Buffer>>,
}

pub struct Mapped {
    pub length: usize,
    handle: u64,
    /// For each GPU that has access, its rights and its GEM handle.
    on_gpus: BTreeMap<usize, (u32, u32)>,
}

/// `hsa_amd_memory_access_desc_t`
#[repr(C)]
struct AccessRequest {
    rights: u32,
    agent: u64,
}

impl Runtime {
    fn add_handle(
        &mut self,
        vram: Option<Mapping>,
        buffer: Option<Arc<Buffer>>,
        is_imported: bool,
    ) -> u64 {
        self.handles.push(Handle { vram, is_imported, references: 1, buffer });
        self.handles.len() as u64
    }

    /// The kernel hears of a mapping only here. A change of rights is an unmap and a map.
    fn set_access(&mut self, start: usize, gpu: usize, rights: u32) -> Result<(), u32> {
        let mapped = self.mapped.get_mut(&start).ok_or(INVALID_ALLOCATION)?;
        let Some(buffer) = self.handles[mapped.handle as usize - 1].buffer.clone() else {
            return Ok(());
        };
        if mapped.on_gpus.get(&gpu).is_some_and(|(earlier, _)| *earlier == rights) {
            return Ok(());
        }
        let node = self.render_nodes.entry(gpu).or_insert_with(|| RenderNode::open(gpu));
        if let Some((_, gem_handle)) = mapped.on_gpus.remove(&gpu) {
            node.unmap(gem_handle, start, mapped.length);
        }
        let gem_handle = node.map(buffer, start, mapped.length).ok_or(ERROR)?;
        mapped.on_gpus.insert(gpu, (rights, gem_handle));
        Ok(())
    }

    fn remove_access_except(&mut self, start: usize, kept: &[usize]) {
        let Some(mapped) = self.mapped.get_mut(&start) else { return };
        mapped.on_gpus.retain(|gpu, (_, gem_handle)| {
            if !kept.contains(gpu) {
                self.render_nodes[gpu].unmap(*gem_handle, start, mapped.length);
            }
            kept.contains(gpu)
        });
    }

    fn handle(&mut self, number: u64) -> Result<&mut Handle, u32> {
        self.handles.get_mut((number as usize).wrapping_sub(1)).ok_or(INVALID_ALLOCATION)
    }

    pub fn mapped_at(&self, address: usize) -> Option<(&Mapped, &Handle)> {
        let (_, mapped) = containing(&self.mapped, address, |mapped| mapped.length)?;
        Some((mapped, &self.handles[mapped.handle as usize - 1]))
    }
}

fn protect(address: usize, length: usize, access: i32) {
    // SAFETY: the mock has reserved these pages, and nothing else is stored in them.
    assert_eq!(unsafe { libc::mprotect(address as _, length, access) }, 0);
}

entry_points! {
    fn hsa_amd_vmem_address_reserve(address: &mut usize, length: usize, _wanted: u64, flags: u64) {
        if flags & RESERVE_NO_REGISTER != 0 {
            // How HIP makes managed memory from 7.2.
            *address = record(host_pages(length), length, Other::Reserved { registered: false })?;
            return Ok(());
        }
        *address = reserve(length, Other::Reserved { registered: true })?;
        if profile::reserves_host_pages() {
            protect(*address, length, libc::PROT_READ | libc::PROT_WRITE);
        }
        Ok(())
    }

    fn hsa_amd_vmem_handle_create(pool: Pool, length: usize, _kind: u32, _flags: u64, handle: &mut u64) {
        let (mut runtime, gpu) = (open()?, pool.gpu()?);
        require(gpu.is_some() || profile::is_2026(), INVALID_ARGUMENT)?;
        let vram = gpu.map(|gpu| runtime.vram.create(gpu, length));
        *handle = runtime.add_handle(vram, vram.map(|vram| Buffer::new(vram.extent)), false);
        Ok(())
    }

    fn hsa_amd_vmem_handle_release(handle: u64) {
        let mut runtime = open()?;
        let references = &mut runtime.handle(handle)?.references;
        *references = references.checked_sub(1).ok_or(INVALID_ALLOCATION)?;
        Ok(())
    }

    // Like the real one, it accepts an offset and ignores it.
    fn hsa_amd_vmem_map(address: usize, length: usize, _offset: usize, handle: u64, _flags: u64) {
        let mut runtime = open()?;
        match runtime.handle(handle)?.vram {
            Some(whole) => runtime.vram.map(address, Mapping { extent: Extent { length: length as u64, ..whole.extent }, ..whole }),
            None => protect(address, length, libc::PROT_READ | libc::PROT_WRITE),
        }
        runtime.mapped.insert(address, Mapped { length, handle, on_gpus: BTreeMap::new() });
        Ok(())
    }

    fn hsa_amd_vmem_unmap(address: usize, length: usize) {
        let mut runtime = open()?;
        runtime.remove_access_except(address, &[]);
        runtime.mapped.remove(&address).ok_or(INVALID_ALLOCATION)?;
        runtime.vram.unmap(address, length);
        Ok(())
    }

    fn hsa_amd_vmem_set_access(address: usize, length: usize, requests: *const AccessRequest, count: usize) {
        let mut runtime = open()?;
        let starts: Vec<usize> = runtime.mapped.range(address..address + length).map(|(start, _)| *start).collect();
        let mut named = Vec::new();
        // SAFETY: the caller passes an array of that length.
        for request in unsafe { std::slice::from_raw_parts(requests, count) } {
            if let Some(gpu) = gpu_of(request.agent)? {
                starts.iter().try_for_each(|&start| runtime.set_access(start, gpu, request.rights))?;
                named.push(gpu);
            }
        }
        if profile::replaces_vmm_access() {
            starts.iter().for_each(|&start| runtime.remove_access_except(start, &named));
        }
        Ok(())
    }

    // It looks for the mapping before it looks at the agent, and takes a mapping's end for inside.
    fn hsa_amd_vmem_get_access(address: usize, permissions: &mut u32, agent: u64) {
        let runtime = open()?;
        containing(&runtime.mapped, address, |mapped| mapped.length + 1).ok_or(INVALID_ALLOCATION)?;
        require(agent != 0, INVALID_AGENT)?;
        *permissions = 3;
        Ok(())
    }

    fn hsa_amd_vmem_retain_alloc_handle(handle: &mut u64, start: usize) {
        let found = open()?.mapped.get(&start).ok_or(INVALID_ALLOCATION)?.handle;
        // The real one takes no lock, so its count is not safe from another thread's retain or release.
        let references = open()?.handle(found)?.references;
        std::thread::yield_now();
        open()?.handle(found)?.references = references + 1;
        *handle = found;
        Ok(())
    }

    fn hsa_amd_vmem_export_shareable_handle(fd: &mut i32, handle: u64, _flags: u64) {
        let mut runtime = open()?;
        let handle = runtime.handle(handle)?;
        require(!(handle.is_imported && profile::is_2026()), INCOMPATIBLE_ARGUMENTS)?;
        *fd = handle.buffer.as_ref().ok_or(INVALID_ALLOCATION)?.export().map_err(|_| OUT_OF_RESOURCES)?;
        Ok(())
    }

    // The mock can import only what this process has exported.
    fn hsa_amd_vmem_import_shareable_handle(fd: i32, handle: &mut u64) {
        let mut runtime = open()?;
        let is_source = |handle: &&Handle| handle.buffer.as_ref().is_some_and(|buffer| buffer.is_behind(fd));
        let source = runtime.handles.iter().find(is_source).ok_or(INVALID_ARGUMENT)?;
        let (vram, buffer) = (source.vram, source.buffer.clone());
        *handle = runtime.add_handle(vram, buffer, true);
        Ok(())
    }
}
