//! Finds libibverbs, the NICs and the GPUs. Drivers are touched only in child processes.

use crate::child::Child;
use crate::node::gpu_probe;
use crate::output::screen;
use crate::sysfs;
use anyhow::{Context, Result, anyhow};
use diagnosis::Errno;
use gpu_memory::Vendor;
use jobs::{GpuProbe, Job, NicProbe};
use libloading::Library;
use serde::de::DeserializeOwned;
use serde_json::json;
use std::process::{Command, ExitCode};
use std::time::Duration;

/// A cold driver can take most of this to start eight GPUs.
const LIMIT: Duration = Duration::from_secs(90);

pub const INSTALL_VERBS: &str = "Install rdma-core: `apt install libibverbs1 ibverbs-providers`";
pub const NO_NIC: &str = "no RDMA NIC was found";
pub const NO_RUNTIME: &str = "neither libamdhip64 (ROCm) nor libcuda (NVIDIA) can be loaded";

pub struct Libibverbs {
    pub path: String,
    pub has_dmabuf: bool,
}

impl Libibverbs {
    /// The release of rdma-core, from a name such as `libibverbs.so.1.14.44.0`.
    pub fn rdma_core(&self) -> Option<u32> {
        self.path.rsplit_once(".so.")?.1.split('.').nth(2)?.parse().ok()
    }
}

pub fn libibverbs() -> Result<Libibverbs> {
    // SAFETY: libibverbs has no constructor that touches a device.
    let library = unsafe { Library::new("libibverbs.so.1") }
        .ok()
        .context("libibverbs.so.1 cannot be loaded")?;
    // The real file's name ends in its version.
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let path = maps
        .lines()
        .find(|line| line.contains("/libibverbs"))
        .and_then(|line| line.find('/').map(|at| &line[at..]));
    // SAFETY: the symbol is only looked up.
    let has_dmabuf = unsafe { library.get::<usize>("ibv_reg_dmabuf_mr") }.is_ok();
    Ok(Libibverbs { path: path.unwrap_or("libibverbs.so.1").into(), has_dmabuf })
}

pub struct Nics {
    pub listed: Vec<NicProbe>,
    /// Those that only the kernel has, each with what libibverbs said of it.
    pub left_out: Vec<(String, Option<String>)>,
}

pub fn nics() -> Result<Nics> {
    let ended = Child::for_job(&Job::ListNics)?.run(LIMIT, |_| ())?;
    let complaints = ended.complaints.clone();
    let listed: Vec<NicProbe> = ended.into_answer().context("cannot list the NICs")?;
    let with_warning = |name: String| {
        let warning =
            complaints.iter().find(|line| line.split([' ', '/']).any(|word| word == name));
        (name, warning.cloned())
    };
    let is_left_out = |name: &String| listed.iter().all(|nic| nic.name != *name);
    let left_out = sysfs::names_in("/sys/class/infiniband")
        .into_iter()
        .filter(is_left_out)
        .map(with_warning)
        .collect();
    Ok(Nics { listed, left_out })
}

/// `None` if the runtime is not installed.
pub fn gpus(vendor: Vendor) -> Option<Result<Vec<GpuProbe>>> {
    let answer: Result<Option<Result<_, String>>> = in_child(&vendor.to_string());
    let gpus = answer.transpose()?.and_then(|gpus| gpus.map_err(|error| anyhow!(error)));
    Some(gpus.with_context(|| format!("the {vendor} runtime does not start")))
}

/// Whether a process may take a descriptor from one that is not its child, as ranks that share HIP
/// memory do.
pub fn descriptor_sharing() -> Result<Result<(), Errno>> {
    in_child("descriptor-sharing").map(|errno: Option<i32>| errno.map(Errno).map_or(Ok(()), Err))
}

fn in_child<T: DeserializeOwned>(inspection: &str) -> Result<T> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["inspect", inspection]);
    Child::new(command).run(LIMIT, |_| ())?.into_answer()
}

#[derive(clap::Subcommand)]
pub enum Inspection {
    Rocm,
    Cuda,
    DescriptorSharing,
}

impl Inspection {
    pub fn run(self) -> Result<ExitCode> {
        let gpus = |vendor| {
            json!(gpu_probe::gpus(vendor).map(|gpus| gpus.map_err(|error| error.to_string())))
        };
        let answer = match self {
            Self::Rocm => gpus(Vendor::Rocm),
            Self::Cuda => gpus(Vendor::Cuda),
            Self::DescriptorSharing => json!(take_parents_descriptor().err().map(|errno| errno.0)),
        };
        screen::line(format_args!("\n{answer}"))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn take_parents_descriptor() -> Result<(), Errno> {
    let checked = |result| if result < 0 { Err(Errno::last()) } else { Ok(result) };
    // SAFETY: both calls take only integers. The process is about to exit, which closes the results.
    unsafe {
        let parent = checked(libc::syscall(libc::SYS_pidfd_open, libc::getppid(), 0))?;
        checked(libc::syscall(libc::SYS_pidfd_getfd, parent, libc::STDERR_FILENO, 0)).map(drop)
    }
}
