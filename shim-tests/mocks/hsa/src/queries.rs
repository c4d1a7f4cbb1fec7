//! `hsa_amd_pointer_info` and the dma-buf export.

use crate::{ERROR, INVALID_AGENT, INVALID_ALLOCATION, INVALID_ARGUMENT, OUT_OF_RESOURCES};
use crate::{Other, Runtime, agents, amdgpu, open, profile};
use mock_support::vram::containing;
use mock_support::{dmabuf, entry_points, require};
use std::os::fd::IntoRawFd;

#[repr(C)]
#[derive(Default)]
struct PointerInfo {
    size: u32,
    kind: u32,
    agent_base: usize,
    host_base: usize,
    length: usize,
    user_data: usize,
    owner: u64,
    global_flags: u32,
    registered: u32,
}

fn info(kind: u32, base: usize, length: usize, owner: u64) -> PointerInfo {
    // The host address is filled in even for VRAM that the CPU cannot touch.
    PointerInfo { kind, agent_base: base, host_base: base, length, owner, ..PointerInfo::default() }
}

fn crash(reason: &str) -> ! {
    eprintln!("mock HSA: the real runtime dereferences null here: {reason}");
    std::process::abort()
}

impl Runtime {
    fn other(&self, address: usize) -> Option<(usize, usize, Other)> {
        containing(&self.others, address, |(length, _)| *length)
            .map(|(base, &(length, kind))| (base, length, kind))
    }

    fn describe_reservation(
        &self,
        address: usize,
        base: usize,
        length: usize,
        registered: bool,
    ) -> PointerInfo {
        if profile::reserves_host_pages() {
            return info(0, base, length, agents::CPU);
        }
        if !profile::describes_vmm() {
            return PointerInfo { host_base: 0, ..info(5, base, length, agents::CPU) };
        }
        let Some((mapped, handle)) = self.mapped_at(address) else {
            return PointerInfo {
                agent_base: 0,
                registered: registered.into(),
                ..info(5, base, length, 0)
            };
        };
        if handle.is_imported && profile::crashes_on_imported_vmm() {
            crash("asked about imported VMM");
        }
        if handle.is_imported && profile::is_2026() {
            return info(6, address, mapped.length, 0);
        }
        info(
            6,
            address,
            mapped.length,
            handle.vram.map_or(agents::CPU, |vram| agents::of_gpu(vram.gpu)),
        )
    }

    fn describe_pool_memory(&self, address: usize) -> Option<PointerInfo> {
        let (block, mapping) = self.vram.mapping(address)?;
        let owner = agents::of_gpu(mapping.gpu);
        Some(match self.vram.allocation(address) {
            Some((base, fragment)) if address - base < fragment.requested => PointerInfo {
                global_flags: self.global_flags[&base],
                ..info(1, base, fragment.requested, owner)
            },
            // A freed fragment, or padding: unknown, but with the block's fields left in.
            _ => info(0, block, mapping.extent.length as usize, owner),
        })
    }

    fn describe(&self, address: usize) -> PointerInfo {
        let Some((base, length, kind)) = self.other(address) else {
            return self.describe_pool_memory(address).unwrap_or_default();
        };
        match kind {
            Other::HostPool { flags, requested } if address - base < requested => {
                PointerInfo { global_flags: flags, ..info(1, base, requested, agents::CPU) }
            }
            Other::HostPool { .. } => info(0, base, length, agents::CPU),
            Other::Locked { on_gpu } => {
                PointerInfo { agent_base: on_gpu, ..info(2, base, length, agents::CPU) }
            }
            Other::Graphics => info(3, base, length, agents::of_gpu(0)),
            Other::Ipc => info(
                if profile::shares_by_dmabuf() { 3 } else { 4 },
                base,
                length,
                agents::of_gpu(0),
            ),
            Other::Reserved { registered } => {
                self.describe_reservation(address, base, length, registered)
            }
        }
    }

    fn export(&mut self, address: usize, length: usize) -> Result<(i32, u64), u32> {
        match self.other(address) {
            Some((.., Other::Graphics)) if profile::survives_export_of_interop_memory() => {}
            Some((.., Other::Ipc | Other::Graphics)) => crash("asked to export an import"),
            Some((.., Other::HostPool { .. })) => return Err(INVALID_AGENT),
            _ => {}
        }
        let (base, allocation) = self.vram.allocation(address).ok_or(INVALID_ALLOCATION)?;
        require(length <= base + allocation.padded - address, INVALID_ALLOCATION)?;
        let ioctl_failed = |_| if profile::is_2026() { ERROR } else { OUT_OF_RESOURCES };
        let block = allocation.block;
        if !self.dmabufs.contains_key(&block) {
            let extent = amdgpu::place_for_export(&mut self.vram, block);
            self.dmabufs.insert(block, dmabuf::export(&[extent]).map_err(ioctl_failed)?);
        }
        Ok((
            self.dmabufs[&block].try_clone().map_err(ioctl_failed)?.into_raw_fd(),
            (address - block) as u64,
        ))
    }
}

fn export(
    address: usize,
    length: usize,
    fd: Option<&mut i32>,
    offset: Option<&mut u64>,
) -> Result<(), u32> {
    let mut runtime = open()?;
    let (fd, offset) =
        fd.zip(offset).filter(|_| address != 0 && length != 0).ok_or(INVALID_ARGUMENT)?;
    (*fd, *offset) = runtime.export(address, length)?;
    Ok(())
}

entry_points! {
    fn hsa_amd_pointer_info(address: usize, theirs: *mut u32, _allocate: usize, _count: usize, _agents: usize) {
        let runtime = open()?;
        // SAFETY: the caller's struct starts with its size, and no more than that is written.
        unsafe {
            require(address != 0 && !theirs.is_null() && *theirs != 0, INVALID_ARGUMENT)?;
            let ours = PointerInfo { size: (*theirs).min(size_of::<PointerInfo>() as u32), ..runtime.describe(address) };
            std::ptr::copy_nonoverlapping((&raw const ours).cast::<u8>(), theirs.cast(), ours.size as usize);
        }
        Ok(())
    }

    fn hsa_amd_portable_export_dmabuf(address: usize, length: usize, fd: Option<&mut i32>, offset: Option<&mut u64>) {
        export(address, length, fd, offset)
    }

    fn hsa_amd_portable_export_dmabuf_v2(address: usize, length: usize, fd: Option<&mut i32>, offset: Option<&mut u64>, _flags: u64) {
        export(address, length, fd, offset)
    }
}
