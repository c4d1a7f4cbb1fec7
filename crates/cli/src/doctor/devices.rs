//! Checks of the libraries, the NICs and the GPUs.

use super::Status::{Failure, Unknown, Warning};
use super::{Check, TRUST_LOOPBACK, about, host};
use crate::hardware;
use diagnosis::{Cause, Errno, Failed, Size};
use gpu_memory::Vendor;
use jobs::GpuFacts;
use jobs::{NicFacts, OpenNic};

const CUDA_NOT_PERMITTED: u32 = 800;
const PASS_NICS_IN: &str = "Load the NIC's driver and install its provider (ibverbs-providers); in a container, pass in /dev/infiniband";
const PASS_GPUS_IN: &str =
    "In a container, pass the GPUs in (`--gpus all`, or `--device /dev/kfd --device /dev/dri`)";

pub fn check_nics(checks: &mut Vec<Check>) -> Vec<NicFacts> {
    let verbs = match hardware::libibverbs() {
        Ok(verbs) => verbs,
        Err(error) => {
            checks.push(about("libibverbs").is(Failure, error, hardware::INSTALL_VERBS));
            return Vec::new();
        }
    };
    checks.push(match verbs.has_dmabuf {
        true => about("libibverbs").ok(&verbs.path),
        false => about("libibverbs").is(
            Failure,
            format!("{} is too old for dma-buf", verbs.path),
            Cause::VerbsTooOld.cure(),
        ),
    });
    let nics = match hardware::nics() {
        Ok(nics) if !nics.is_empty() => nics,
        none => {
            let detail = none.err().map_or(hardware::NO_NIC.into(), |error| format!("{error:#}"));
            checks.push(about("NICs").is(Failure, detail, PASS_NICS_IN));
            return Vec::new();
        }
    };
    // One unusable NIC among good ones is common, and may be meant for something else.
    let is_usable =
        |open: &OpenNic| open.active_port.is_some() && open.dmabuf_probe_errno == libc::EBADF;
    let severity = if nics.iter().any(|nic| nic.opened.as_ref().is_ok_and(is_usable)) {
        Warning
    } else {
        Failure
    };
    for NicFacts { name, opened } in &nics {
        let subject = about(format!("NIC {name}"));
        checks.push(match opened {
            Err(error) => subject.is(severity, error, PASS_NICS_IN),
            Ok(open) => match (describe(name, open, verbs.has_dmabuf), open.active_port) {
                ((detail, _), None) => subject.is(severity, detail, "Bring its link up"),
                ((detail, Some(cure)), _) => subject.is(severity, detail, cure),
                ((detail, None), _) => subject.ok(detail),
            },
        });
        if name.starts_with("erdma") {
            let detail = "eRDMA has a total registration budget, which small pages use faster; past it, registration likely gives EIO";
            checks.push(about(format!("NIC {name} budget")).is(
                Warning,
                detail,
                "Measure it with `dmabuf-shim loopback --sweep`",
            ));
        }
    }
    nics
}

/// The NIC's state, and the cure if it cannot take a dma-buf.
fn describe(name: &str, open: &OpenNic, verbs_has_dmabuf: bool) -> (String, Option<&'static str>) {
    let errno = Errno(open.dmabuf_probe_errno);
    let cause = match verbs_has_dmabuf {
        _ if errno.0 == libc::EBADF => None,
        false => Some(Cause::VerbsTooOld),
        true => Some(
            Failed { errno, length: 0, asks_for_atomics: false, nic: name.into(), limits: None }
                .as_dmabuf()
                .cause,
        ),
    };
    let port =
        open.active_port.map_or("no active port".into(), |port| format!("port {port} active"));
    let dmabuf = cause
        .map_or("dma-buf supported".into(), |cause| format!("{} ({errno})", cause.explanation()));
    let largest = if open.max_mr_size == u64::MAX {
        "unlimited".into()
    } else {
        Size(open.max_mr_size).to_string()
    };
    let cure = cause.map(|cause| match cause {
        Cause::VerbsTooOld | Cause::KernelTooOld => cause.cure(),
        _ => "Upgrade the NIC's driver and rdma-core. mlx5, efa, irdma, bnxt_re, mana and ionic can do it; erdma and hns cannot",
    });
    (format!("{port}; max_mr_size {largest}; {dmabuf}"), cure)
}

pub fn check_gpus(checks: &mut Vec<Check>) -> Vec<GpuFacts> {
    let (mut gpus, mut errors) = (Vec::new(), Vec::new());
    for vendor in Vendor::ALL {
        match hardware::gpus(vendor) {
            Some(Ok(found)) if found.is_empty() => errors.push((vendor, "it sees no GPU".into())),
            Some(Ok(found)) => gpus.extend(found),
            Some(Err(error)) => errors.push((vendor, format!("{error:#}"))),
            None => {}
        }
    }
    if gpus.is_empty() && errors.is_empty() {
        checks.push(about("GPUs").is(
            Failure,
            format!("no GPU was found: {}", hardware::NO_RUNTIME),
            PASS_GPUS_IN,
        ));
    }
    // An image may hold the other vendor's runtime too.
    let severity = if gpus.is_empty() { Failure } else { Warning };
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

pub fn imex(gpus: &[GpuFacts]) -> Check {
    let subject = about("IMEX channels");
    match gpus.iter().find_map(|gpu| gpu.fabric_status) {
        None => subject.ok("not needed: no GPU offers fabric handles"),
        Some(0) => subject.ok("a fabric handle could be made"),
        Some(CUDA_NOT_PERMITTED) => {
            let why = match host::names_in("/dev/nvidia-caps-imex-channels").is_empty() {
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
            TRUST_LOOPBACK,
        ),
    }
}
