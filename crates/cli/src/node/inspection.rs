//! The parts of the inventory that the command reads in a new process of its own.

use super::gpu_probe;
use crate::child::Child;
use crate::limits::{Deadline, Limits};
use anyhow::{Result, bail};
use gpu_memory::Vendor;
use jobs::GpuProbe;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::process::Command;
use std::time::Duration;

/// A cold driver can take most of this to start eight GPUs.
const LIMIT: Duration = Duration::from_secs(90);
const DESCRIPTOR_SHARING: &str = "descriptor-sharing";

#[derive(Serialize, Deserialize)]
pub struct RuntimeError {
    pub message: String,
    /// What the runtime's call returned, unless its process crashed or hung.
    pub status: Option<u32>,
}

impl From<anyhow::Error> for RuntimeError {
    fn from(error: anyhow::Error) -> Self {
        Self { message: format!("{error:#}"), status: gpu_memory::status_of(&error) }
    }
}

/// `None` if the runtime is not installed.
pub fn gpus(vendor: Vendor, deadline: Deadline) -> Option<Result<Vec<GpuProbe>, RuntimeError>> {
    in_child(&vendor.to_string(), deadline).unwrap_or_else(|error| Some(Err(error.into())))
}

/// Gives the errno, if any, of taking a descriptor from a process that is not one's child, as ranks
/// that share HIP memory do.
pub fn descriptor_sharing(deadline: Deadline) -> Result<Option<i32>> {
    in_child(DESCRIPTOR_SHARING, deadline)
}

fn in_child<T: DeserializeOwned>(inspection: &str, deadline: Deadline) -> Result<T> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["inspect", inspection]);
    Child::new(command).run(Limits::of(LIMIT, deadline), |_| ())?.into_answer()
}

/// Does the work of the new process.
pub fn answer(inspection: &str) -> Result<Value> {
    match Vendor::ALL.into_iter().find(|vendor| vendor.to_string() == inspection) {
        Some(vendor) => {
            Ok(json!(gpu_probe::gpus(vendor).map(|gpus| gpus.map_err(RuntimeError::from))))
        }
        None if inspection == DESCRIPTOR_SHARING => {
            Ok(json!(take_parents_descriptor().err().map(|errno| errno.raw_os_error())))
        }
        None => bail!("there is no inspection {inspection:?}"),
    }
}

fn take_parents_descriptor() -> rustix::io::Result<()> {
    use rustix::process::{PidfdFlags, PidfdGetfdFlags, getppid, pidfd_getfd, pidfd_open};
    let parent = pidfd_open(getppid().ok_or(rustix::io::Errno::SRCH)?, PidfdFlags::empty())?;
    pidfd_getfd(parent, libc::STDERR_FILENO, PidfdGetfdFlags::empty()).map(drop)
}
