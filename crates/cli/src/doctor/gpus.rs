//! Checks of the GPUs and their runtimes.

use super::Status::{Failure, Unknown, Warning};
use super::{Check, TRUST_CHECK, about};
use crate::{hardware, sysfs};
use diagnosis::Cause;
use gpu_memory::Vendor;
use jobs::GpuProbe;

const CUDA_NOT_PERMITTED: u32 = 800;
const PASS_GPUS_IN: &str =
    "In a container, pass the GPUs in (`--gpus all`, or `--device /dev/kfd --device /dev/dri`)";

pub fn check(checks: &mut Vec<Check>) -> Vec<GpuProbe> {
    let (mut gpus, mut errors) = (Vec::new(), Vec::new());
    for vendor in Vendor::ALL {
        match hardware::gpus(vendor) {
            Some(Ok(found)) if found.is_empty() => errors.push((vendor, "it sees no GPU".into())),
            Some(Ok(found)) => gpus.extend(found),
            Some(Err(error)) => errors.push((vendor, format!("{error:#}"))),
            None => {}
        }
    }
    // An image may hold the runtime of a vendor whose GPU is absent.
    let on_bus = sysfs::gpus();
    let nothing_is_known = gpus.is_empty() && on_bus.is_empty();
    errors.retain(|(vendor, _)| {
        nothing_is_known || on_bus.iter().any(|gpu| gpu.vendor == Some(*vendor))
    });

    let severity = if gpus.is_empty() { Failure } else { Warning };
    let unserved = on_bus.iter().find(|gpu| gpu.vendor.is_none());
    if let Some(gpu) = unserved {
        let detail = format!("at {}; the shim serves only AMD's and NVIDIA's", gpu.address);
        checks.push(about(format!("{} GPU", gpu.maker)).is(
            severity,
            detail,
            Cause::UnservedDevice.cure(),
        ));
    } else if gpus.is_empty() && errors.is_empty() {
        let detail = format!("no GPU was found: {}", hardware::NO_RUNTIME);
        checks.push(about("GPUs").is(Failure, detail, PASS_GPUS_IN));
    }
    checks.extend(errors.into_iter().map(|(vendor, error)| {
        about(format!("{vendor} runtime")).is(severity, error, PASS_GPUS_IN)
    }));
    checks.extend(gpus.iter().map(|gpu| {
        let subject = about(format!("GPU {}", gpu.id));
        let place = gpu.pci_address.as_deref().unwrap_or("an unknown address");
        let cure = match gpu.id.vendor {
            Vendor::Rocm => {
                "It takes ROCm 5.6 or later, and amdgpu from Linux 6.4 or AMD's DKMS package"
            }
            Vendor::Cuda => Cause::ExportUnsupported.cure(),
        };
        match &gpu.export_error {
            None => subject.ok(format!("at {place}; a trial dma-buf export worked")),
            Some(error) => subject.is(
                Failure,
                format!("at {place}; a trial dma-buf export failed: {error}"),
                cure,
            ),
        }
    }));
    gpus
}

pub fn imex(gpus: &[GpuProbe]) -> Check {
    let subject = about("IMEX channels");
    match gpus.iter().find_map(|gpu| gpu.fabric_status) {
        None => subject.ok("not needed: no GPU offers fabric handles"),
        Some(0) => subject.ok("a fabric handle could be made"),
        Some(CUDA_NOT_PERMITTED) => {
            let why = match sysfs::names_in("/dev/nvidia-caps-imex-channels").is_empty() {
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
