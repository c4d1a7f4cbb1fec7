//! Findings about the GPUs and their runtimes.

use super::Status::{Failure, Unknown, Warning};
use super::{Code, Finding, Subject, Symptom, TRUST_CHECK, about};
use crate::judge::explain::FREE_THE_GPU;
use crate::record::{Gpu, Inventory};
use diagnosis::Cause;
use gpu_memory::Vendor;

const CUDA_NOT_PERMITTED: u32 = 800;

pub fn export(gpu: &Gpu) -> Finding {
    let subject = about(Code::GpuExport, format!("GPU {}", gpu.name()))
        .on(Subject::of_gpu(gpu))
        .explaining(&[Symptom::Refused, Symptom::NotSetUp]);
    let place = gpu.probe.pci_address.as_deref().unwrap_or("an unknown address");
    let cure = match (
        gpu.probe.export_cause.as_deref().and_then(Cause::from_code),
        gpu.probe.id.vendor,
    ) {
        (Some(cause), _) => cause.cure(),
        (None, Vendor::Rocm) => {
            "An export needs ROCm 5.6 or later, and amdgpu from Linux 6.4 or AMD's DKMS package. If this node has both, look in the kernel's log"
        }
        (None, Vendor::Cuda) => {
            "The GPU claims that it can export, so look in the kernel's log for the driver's reason"
        }
    };
    match &gpu.probe.export_error {
        None => subject.ok(format!("at {place}; a test export of a dma-buf worked")),
        Some(error) if gpu.probe.is_busy => Finding {
            code: Code::GpuBusy,
            ..subject.is(
                Unknown,
                format!("at {place}; the GPU is busy, and was not tested: {error}"),
                FREE_THE_GPU,
            )
        },
        Some(error) => subject.is(
            Failure,
            format!("at {place}; a test export of a dma-buf failed: {error}"),
            cure,
        ),
    }
}

pub fn imex(inventory: &Inventory) -> Finding {
    let subject = about(Code::Imex, "IMEX channels");
    match inventory.gpus.iter().find_map(|gpu| gpu.probe.fabric_status) {
        None => subject.ok("not needed: no GPU offers fabric handles"),
        Some(0) => subject.ok("a fabric handle could be made"),
        Some(CUDA_NOT_PERMITTED) => {
            let why = match !inventory.host.has_imex_channel {
                true => "there is no IMEX channel in /dev/nvidia-caps-imex-channels",
                false => "this user likely cannot open the IMEX channel",
            };
            let cure = "This matters only for multi-node NVLink. Turn that off in the program, or have a channel created and passed in";
            subject.is(
                Warning,
                format!("cuMemCreate fails with 800 for a fabric handle: {why}"),
                cure,
            )
        }
        Some(status) => subject.is(
            Unknown,
            format!("cuMemCreate returned {status} for a fabric handle"),
            TRUST_CHECK,
        ),
    }
}
