//! What one vendor's GPUs can do, found by trying.

use crate::parallel;
use anyhow::Result;
use cudarc::driver::sys::{self, CUdevice_attribute::*, CUmemAllocationHandleType};
use diagnosis::Cause;
use gpu_memory::cuda::Cuda;
use gpu_memory::{Buffer, Vendor};
use jobs::{GpuId, GpuProbe};

const TRIAL_SIZE: usize = 2 << 20;

/// `None` if the runtime is not installed.
pub fn gpus(vendor: Vendor) -> Option<Result<Vec<GpuProbe>>> {
    let probe_each =
        |count| parallel::map((0..count).collect(), |index| inspect(GpuId { vendor, index }));
    Some(vendor.gpu_count()?.map(probe_each))
}

fn inspect(id: GpuId) -> GpuProbe {
    let mut facts = GpuProbe::untried(id);
    // A full GPU has no room for a context, and must still be found on the bus.
    if id.vendor == Vendor::Cuda {
        facts.pci_address = Cuda::pci_address_of(id.index as i32).ok();
    }
    let trial = id.vendor.open(id.index).and_then(|gpu| {
        facts.pci_address = gpu.pci_address().ok();
        facts.capacity = gpu.capacity();
        if id.vendor == Vendor::Cuda {
            let cuda = Cuda::open(id.index)?;
            facts.fabric_status = try_fabric_handle(&cuda);
            facts.is_coherent = cuda
                .attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES)
                == Some(1);
            // The driver rejects the attribute if it is too old to export at all.
            let is_integrated = cuda.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) == Some(1);
            let cause = match cuda.attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) {
                Some(0) if is_integrated => Some(Cause::IntegratedGpu),
                Some(0) => Some(Cause::ExportUnsupported),
                None => Some(Cause::RuntimeTooOld),
                Some(_) => None,
            };
            if let Some(cause) = cause {
                facts.export_cause = Some(cause.code().into());
                anyhow::bail!(cause.explanation());
            }
        }
        Ok(gpu.export(&Buffer::new(&*gpu, TRIAL_SIZE)?))
    });
    let is_busy = trial.as_ref().is_err_and(gpu_memory::means_busy);
    let export_error = trial.flatten().err().map(|error| error.to_string());
    GpuProbe { export_error, is_busy, ..facts }
}

fn try_fabric_handle(gpu: &Cuda) -> Option<u32> {
    gpu.attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED)
        .filter(|&supported| supported != 0)?;
    Some(
        match gpu.create_handle(TRIAL_SIZE, CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_FABRIC) {
            // SAFETY: the handle is new, and is not used again.
            Ok(handle) => (unsafe { sys::cuMemRelease(handle) }) as u32,
            Err(status) => status as u32,
        },
    )
}
