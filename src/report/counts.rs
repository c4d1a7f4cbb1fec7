//! What an outcome adds to the statistics that `status` reads.

use super::Report;
use crate::gpu::DeviceMemory;
use crate::policy::Outcome;
use crate::settings;
use crate::statistics::{self, Failure, Pair};
use diagnosis::settings::Mode;
use diagnosis::{Cause, Errno, Refusal};

/// The name of a GPU whose runtime failed when it was asked about the memory.
const UNKNOWN_GPU: &str = "unknown";

pub fn add<R>(Report { request, nic, .. }: &Report, outcome: &Outcome<R>) {
    // An empty request is taken as one byte, so that a later registration there makes it good.
    let range = request.address..request.address.saturating_add(request.length.max(1));
    let note_registered = || statistics::note_registered(&range, || nic.name());
    let note_cause = |refusal: &Refusal, gpu| statistics::note_cause(refusal, gpu, || nic.name());
    let count_refusal = |refusal: &Refusal, gpu: Option<String>| {
        note_cause(refusal, gpu.clone());
        if let Some(gpu) = gpu {
            statistics::count_failure(Failure::Refused, &gpu, &nic.name(), &range);
        }
    };
    match outcome {
        // With the mode off no runtime may be asked, so this errno stands for GPU memory. Otherwise
        // `status` could not tell that the mode is off in a process that has set its title.
        Outcome::PassedThrough(Err(Errno(libc::EFAULT))) if settings::get().mode == Mode::Off => {
            statistics::show_settings()
        }
        Outcome::PassedThrough(_) => {}
        Outcome::Plain(_) | Outcome::Host(_) | Outcome::OwnDmabuf(_) => note_registered(),
        Outcome::Rewritten { pair, .. } => pair.count(|counts| counts.rewritten += 1),
        Outcome::Repaired { memory, .. } => {
            Pair::of(&memory.gpu(), &nic.name()).count(|counts| counts.corrected += 1);
            note_registered();
        }
        Outcome::FellBack { memory, refusal, .. } => {
            note_cause(refusal, Some(memory.gpu()));
            note_registered();
        }
        Outcome::Unproven { memory, refusal, .. } => {
            note_cause(refusal, memory.as_deref().map(DeviceMemory::gpu));
            note_registered();
        }
        Outcome::Refused { memory, refusal, .. }
        | Outcome::RepairFailed { memory, refusal, .. } => {
            count_refusal(refusal, Some(memory.gpu()))
        }
        Outcome::OwnDmabufFailed { memory, refusal, .. } => {
            count_refusal(refusal, memory.as_deref().map(DeviceMemory::gpu))
        }
        Outcome::HostFailed { refusal, .. } => {
            let may_be_gpu_memory = refusal.cause == Cause::RuntimeFailed;
            count_refusal(refusal, may_be_gpu_memory.then(|| UNKNOWN_GPU.into()))
        }
    }
}
