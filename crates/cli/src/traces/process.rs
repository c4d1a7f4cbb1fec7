//! What `/proc` shows of the shim in one process.

use diagnosis::settings::{Mode, Settings};
use serde::Serialize;
use std::collections::BTreeMap;
use std::{fs, io};

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Shim {
    Loaded,
    Absent,
    /// The process has exited, or never was one that this user and container can see.
    Gone,
    #[default]
    Unknown,
}

#[derive(Default, Serialize)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    pub shim: Shim,
    pub library: Option<String>,
    pub version: Option<String>,
    /// The shim's variables as the process was started with them. `None` if they cannot be read.
    pub settings: Option<BTreeMap<String, String>>,
    /// Whether those variables turn the shim off.
    pub off: bool,
    /// Why `shim` is unknown.
    pub error: Option<String>,
}

fn read(pid: u32, name: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}"))?).into())
}

pub fn inspect(pid: u32) -> Process {
    let name = read(pid, "comm").unwrap_or_default().trim_end().into();
    let process = Process { pid, name, ..Process::default() };
    let maps = match read(pid, "maps") {
        Ok(maps) if maps.is_empty() => {
            return Process { error: Some("it runs no program".into()), ..process };
        }
        Ok(maps) => maps,
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
            return Process { shim: Shim::Gone, ..process };
        }
        Err(error) => return Process { error: Some(error.to_string()), ..process },
    };
    let mut files =
        maps.lines().filter_map(|line| Some((line.split(' ').next()?, &line[line.find('/')?..])));
    let is_shim =
        |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with("libdmabuf_shim"));
    let Some((range, path)) = files.find(|(_, path)| is_shim(path)) else {
        return Process { shim: Shim::Absent, ..process };
    };
    let settings = settings(pid);
    Process {
        shim: Shim::Loaded,
        library: Some(path.into()),
        version: version(pid, range, path),
        off: settings.as_ref().is_some_and(turn_the_shim_off),
        settings,
        ..process
    }
}

fn turn_the_shim_off(variables: &BTreeMap<String, String>) -> bool {
    let variable = |name: &str| variables.get(name).cloned().unwrap_or_default().into_bytes();
    Settings::read(&variable).0.mode == Mode::Off
}

/// Only root can read a library that has been replaced since it was loaded.
fn version(pid: u32, range: &str, path: &str) -> Option<String> {
    let file = read(pid, &format!("map_files/{range}"))
        .or_else(|_| read(pid, &format!("root{path}")))
        .ok()?;
    let (_, from_version) = file.split_once(diagnosis::version_label!())?;
    from_version.split('\0').next().map(Into::into)
}

fn settings(pid: u32) -> Option<BTreeMap<String, String>> {
    let environment = read(pid, "environ").ok()?;
    // A program that sets its title, as vLLM and Ray do, overwrites this.
    if environment.starts_with(['\0', ' ']) || environment.contains("\0\0") {
        return None;
    }
    let variables = environment.split('\0').filter_map(|variable| variable.split_once('='));
    let ours = variables.filter(|(name, _)| name.starts_with("DMABUF_SHIM_"));
    Some(ours.map(|(name, value)| (name.into(), value.into())).collect())
}

pub fn holds_rdma_device(pid: u32) -> io::Result<bool> {
    let mut files = fs::read_dir(format!("/proc/{pid}/fd"))?
        .flatten()
        .filter_map(|fd| fs::read_link(fd.path()).ok());
    Ok(files.any(|file| file.starts_with("/dev/infiniband")))
}
