//! Checks of the kernel, the container and this process's limits.

use super::Status::{Failure, Unknown, Warning};
use super::{Check, TRUST_LOOPBACK, about};
use anyhow::Result;
use diagnosis::amdgpu::Amdgpu;
use diagnosis::{Cause, Errno, Size, kernel, memlock};
use std::fs::{self, File};

/// Queues alone pin more than this in a serving process.
const TOO_LITTLE_LOCKED_MEMORY: u64 = 64 << 20;
const FEW_OPEN_FILES: u64 = 1024;

pub fn names_in(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> =
        entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
    names.sort();
    names
}

fn is_readable(path: &str) -> bool {
    File::open(path).is_ok()
}

/// A container sees the host's sysfs, so a driver there with no node here was not passed in.
pub fn device_nodes() -> Vec<Check> {
    let verbs = names_in("/sys/class/infiniband_verbs")
        .into_iter()
        .filter(|name| name.starts_with("uverbs"));
    let mut groups = vec![(
        verbs.map(|name| format!("/dev/infiniband/{name}")).collect::<Vec<_>>(),
        "--device /dev/infiniband",
    )];
    if is_readable("/sys/class/kfd/kfd") {
        let render =
            names_in("/sys/class/drm").into_iter().filter(|name| name.starts_with("renderD"));
        groups.push((vec!["/dev/kfd".into()], "--device /dev/kfd --group-add video"));
        groups.push((
            render.map(|name| format!("/dev/dri/{name}")).collect(),
            "--device /dev/dri --group-add render",
        ));
    }
    if is_readable("/sys/module/nvidia") {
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
    let modules = ["nvidia_peermem", "nv_peer_mem", "efa_nv_peermem", "amdp2p"].into_iter();
    let mut drivers = names_in("/sys/kernel/mm/memory_peers");
    drivers.extend(
        modules.filter(|module| is_readable(&format!("/sys/module/{module}"))).map(String::from),
    );
    about("peer memory").ok(match drivers.is_empty() {
        true => "no driver was found, so plain registration of GPU memory likely fails; the shim is for that".into(),
        false => format!("{} is loaded; only `dmabuf-shim loopback` shows whether it works", drivers.join(", ")),
    })
}

pub fn kernel_options(has_amd_gpu: bool) -> [Check; 2] {
    let options = Amdgpu::read().map(|amdgpu| amdgpu.options).unwrap_or_default();
    [(kernel::P2PDMA, options.p2pdma), (kernel::MOVE_NOTIFY, options.move_notify)].map(|(option, state)| match state {
        Some(true) => about(option).ok("on"),
        Some(false) if has_amd_gpu => {
            let detail = "off: amdgpu likely moves a registered buffer to system RAM, so the shim refuses ROCm memory";
            about(option).is(Failure, detail, Cause::WouldMigrate.cure())
        }
        Some(false) => about(option).ok("off, which matters only to AMD GPUs"),
        None => about(option).is(Unknown, "the kernel's config is missing", TRUST_LOOPBACK),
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

pub fn descriptor_sharing(trial: Result<Result<(), Errno>>, has_amd_gpu: bool) -> Check {
    let subject = about("pidfd_getfd");
    match trial {
        Ok(Ok(())) => subject.ok("permitted"),
        Ok(Err(errno)) if has_amd_gpu => subject.is(
            Warning,
            format!(
                "not permitted ({errno}), so a peer process cannot open a HIP shareable descriptor"
            ),
            "Start the container with `--cap-add SYS_PTRACE`, or set kernel.yama.ptrace_scope to 0",
        ),
        Ok(Err(errno)) => subject.ok(format!("not permitted ({errno}), which matters only to HIP")),
        Err(error) => subject.is(
            Unknown,
            format!("the trial failed: {error}"),
            "Check the container's seccomp profile",
        ),
    }
}
