//! Checks of the kernel, the container and this process's limits.

use super::Status::{Failure, Unknown, Warning};
use super::{Check, about};
use crate::sysfs::names_in;
use anyhow::Result;
use diagnosis::{Cause, Errno, Size, memlock};
use gpu_memory::Vendor;
use std::fs::{self, File};

/// Queues alone pin more than this in a serving process.
const TOO_LITTLE_LOCKED_MEMORY: u64 = 64 << 20;
const FEW_OPEN_FILES: u64 = 1024;

fn is_readable(path: &str) -> bool {
    File::open(path).is_ok()
}

/// A container sees the host's sysfs, so a driver there with no node here was not passed in.
pub fn device_nodes(may_have: impl Fn(Vendor) -> bool) -> Vec<Check> {
    let verbs = names_in("/sys/class/infiniband_verbs")
        .into_iter()
        .filter(|name| name.starts_with("uverbs"));
    let mut groups = vec![(
        verbs.map(|name| format!("/dev/infiniband/{name}")).collect::<Vec<_>>(),
        "--device /dev/infiniband",
    )];
    if may_have(Vendor::Rocm) && is_readable("/sys/class/kfd/kfd") {
        let render =
            names_in("/sys/class/drm").into_iter().filter(|name| name.starts_with("renderD"));
        groups.push((vec!["/dev/kfd".into()], "--device /dev/kfd --group-add video"));
        groups.push((
            render.map(|name| format!("/dev/dri/{name}")).collect(),
            "--device /dev/dri --group-add render",
        ));
    }
    if may_have(Vendor::Cuda) && is_readable("/sys/module/nvidia") {
        groups.extend(
            ["/dev/nvidiactl", "/dev/nvidia-uvm"].map(|node| (vec![node.into()], "--gpus all")),
        );
    }
    // A container is often given only some devices of a kind, on purpose.
    groups.retain(|(nodes, _)| {
        !nodes.is_empty()
            && !nodes.iter().any(|node| File::options().read(true).write(true).open(node).is_ok())
    });
    if groups.is_empty() {
        return vec![about("device nodes").ok("none is missing for a driver that sysfs shows")];
    }
    let missing = |(nodes, option): (Vec<String>, &str)| {
        let detail = format!("the driver is loaded, but {} cannot be opened", nodes.join(", "));
        about("device nodes").is(
            Failure,
            detail,
            &format!("In a container, start it with `{option}`; otherwise check the permissions"),
        )
    };
    groups.into_iter().map(missing).collect()
}

pub fn peer_memory() -> Check {
    let lists = ["/sys/kernel/mm/memory_peers", "/sys/kernel/memory_peers", "/sys/memory_peers"];
    let mut drivers: Vec<_> = lists.into_iter().flat_map(names_in).collect();
    let modules = ["nvidia_peermem", "nv_peer_mem", "efa_nv_peermem", "amdp2p"].into_iter();
    drivers.extend(
        modules.filter(|module| is_readable(&format!("/sys/module/{module}"))).map(String::from),
    );
    let has_interface = || {
        fs::read_to_string("/proc/kallsyms")
            .is_ok_and(|symbols| symbols.contains(" ib_register_peer_memory_client"))
    };
    const TRY: &str = "only `dmabuf-shim loopback` shows whether it works";
    about("peer memory").ok(if !drivers.is_empty() {
        format!("{} is loaded; {TRY}", drivers.join(", "))
    } else if has_interface() {
        format!("the RDMA stack has the interface for it, which a GPU driver may use unseen; {TRY}")
    } else {
        "no driver was found, so plain registration of GPU memory likely fails; the shim is for that".into()
    })
}

pub fn locked_memory() -> Check {
    let Some(limit) = memlock::limit() else { return about("memlock").ok("unlimited") };
    let detail =
        format!("RLIMIT_MEMLOCK is {}: host memory past that fails with ENOMEM", Size(limit));
    about("memlock").is(
        if limit <= TOO_LITTLE_LOCKED_MEMORY { Failure } else { Warning },
        detail,
        Cause::Memlock.cure(),
    )
}

pub fn open_files() -> Check {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    let detail = format!("the limit is {}", limit.rlim_cur);
    match limit.rlim_cur {
        ..FEW_OPEN_FILES => {
            about("open files").is(Warning, detail, Cause::NoFileDescriptors.cure())
        }
        _ => about("open files").ok(detail),
    }
}

pub fn descriptor_sharing(trial: Result<Result<(), Errno>>) -> Check {
    let subject = about("pidfd_getfd");
    match trial {
        Ok(Ok(())) => subject.ok("permitted"),
        Ok(Err(errno)) => subject.is(
            Warning,
            format!(
                "not permitted ({errno}), so a peer process cannot open a HIP shareable descriptor"
            ),
            "Start the container with `--cap-add SYS_PTRACE`, or set kernel.yama.ptrace_scope to 0",
        ),
        Err(error) => subject.is(
            Unknown,
            format!("the trial failed: {error}"),
            "Check the container's seccomp profile",
        ),
    }
}
