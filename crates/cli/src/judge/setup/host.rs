//! Findings about the kernel, the container and this process's limits.

use super::Status::{Failure, Unknown, Warning};
use super::{Code, Finding, Symptom, about};
use crate::record::{Host, MissingNodes};
use diagnosis::{Cause, Errno, Size};

/// Queues alone pin more than this in a serving process.
const TOO_LITTLE_LOCKED_MEMORY: u64 = 64 << 20;
const FEW_OPEN_FILES: u64 = 1024;

pub fn device_nodes(host: &Host) -> Vec<Finding> {
    let subject = || about(Code::DeviceNodes, "device nodes").explaining(&[Symptom::NotSetUp]);
    if host.missing_device_nodes.is_empty() {
        return vec![subject().ok("every loaded driver has its device in /dev")];
    }
    let missing = |MissingNodes { paths }: &MissingNodes| {
        let option = container_option(paths.first().map_or("", String::as_str));
        let reason = format!("the driver is loaded, but {} cannot be opened", paths.join(", "));
        subject().is(
            Failure,
            reason,
            &format!("In a container, start it with `{option}`; otherwise check the permissions"),
        )
    };
    host.missing_device_nodes.iter().map(missing).collect()
}

/// The option that gives a container this device node.
fn container_option(path: &str) -> &'static str {
    match path.split('/').nth(2) {
        Some("infiniband") => "--device /dev/infiniband",
        Some("kfd") => "--device /dev/kfd --group-add video",
        Some("dri") => "--device /dev/dri --group-add render",
        _ => "--gpus all",
    }
}

pub fn peer_memory(host: &Host) -> Finding {
    let drivers = &host.peer_memory_drivers;
    const TRY: &str = "only `dmabuf-shim loopback` shows whether it works";
    about(Code::PeerMemory, "peer memory").ok(if !drivers.is_empty() {
        format!("{} is loaded; {TRY}", drivers.join(", "))
    } else if host.has_peer_memory_interface == Some(true) {
        format!("the kernel has the peer-memory interface, and a GPU driver may use it without a module of its own; {TRY}")
    } else {
        "no driver was found, so plain registration of GPU memory likely fails without the shim".into()
    })
}

pub fn locked_memory(host: &Host) -> Finding {
    let Some(limit) = host.memlock else { return about(Code::Memlock, "memlock").ok("unlimited") };
    let detail =
        format!("RLIMIT_MEMLOCK is {}: host memory past that fails with ENOMEM", Size(limit));
    about(Code::Memlock, "memlock")
        .explaining(&[Symptom::NotSetUp, Symptom::RefusedFor(Cause::Memlock)])
        .is(
            if limit <= TOO_LITTLE_LOCKED_MEMORY { Failure } else { Warning },
            detail,
            Cause::Memlock.cure_elsewhere(host.is_in_pod),
        )
}

pub fn open_files(host: &Host) -> Finding {
    let subject = about(Code::OpenFiles, "open files")
        .explaining(&[Symptom::RefusedFor(Cause::NoFileDescriptors)]);
    let reason = format!("the limit is {}", host.open_file_limit);
    match host.open_file_limit {
        ..FEW_OPEN_FILES => subject.is(Warning, reason, Cause::NoFileDescriptors.cure()),
        _ => subject.ok(reason),
    }
}

pub fn descriptor_sharing(trial: &Result<Option<i32>, String>) -> Finding {
    let subject = about(Code::PidfdGetfd, "pidfd_getfd");
    match trial {
        Ok(None) => subject.ok("permitted"),
        Ok(Some(errno)) => subject.is(
            Warning,
            format!(
                "not permitted ({}), so a peer process cannot open a HIP shareable descriptor",
                Errno(*errno)
            ),
            "Start the container with `--cap-add SYS_PTRACE`, or set kernel.yama.ptrace_scope to 0",
        ),
        Err(error) => subject.is(
            Unknown,
            format!("it could not be tested: {error}"),
            "Check the container's seccomp profile",
        ),
    }
}
