//! `dmabuf-shim status`: whether running processes have the shim.

use crate::screen::{self, name_of};
use crate::{WrongCall, exit_code, sysfs};
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeMap;
use std::process::ExitCode;
use std::{fs, io};

/// Say whether running processes have the shim, which build, and with which settings.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  dmabuf-shim status                     every process that holds an RDMA device
  dmabuf-shim status $(pgrep -f ray::)

Exits 1 if a process lacks the shim. One that cannot be read is unknown.")]
pub struct Options {
    /// [default: every process that holds an RDMA device]
    #[arg(value_name = "PID", value_parser = |text: &str| text.trim().parse::<u32>())]
    pids: Vec<u32>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Shim {
    Loaded,
    Absent,
    #[default]
    Unknown,
}

#[derive(Default, Serialize)]
struct Process {
    pid: u32,
    name: String,
    shim: Shim,
    library: Option<String>,
    version: Option<String>,
    /// As it was started. `None` if that cannot be read.
    settings: Option<BTreeMap<String, String>>,
    /// Why `shim` is unknown.
    error: Option<String>,
}

fn read(pid: u32, name: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}"))?).into())
}

fn inspect(pid: u32) -> Process {
    let name = read(pid, "comm").unwrap_or_default().trim_end().into();
    let process = Process { pid, name, ..Process::default() };
    let maps = match read(pid, "maps") {
        Ok(maps) if maps.is_empty() => {
            return Process { error: Some("it runs no program".into()), ..process };
        }
        Ok(maps) => maps,
        Err(error) => return Process { error: Some(error.to_string()), ..process },
    };
    let mut files =
        maps.lines().filter_map(|line| Some((line.split(' ').next()?, &line[line.find('/')?..])));
    let is_shim =
        |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with("libdmabuf_shim"));
    match files.find(|(_, path)| is_shim(path)) {
        None => Process { shim: Shim::Absent, ..process },
        Some((range, path)) => Process {
            shim: Shim::Loaded,
            library: Some(path.into()),
            version: version(pid, range, path),
            settings: settings(pid),
            ..process
        },
    }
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

fn holds_rdma_device(pid: u32) -> io::Result<bool> {
    let mut files = fs::read_dir(format!("/proc/{pid}/fd"))?
        .flatten()
        .filter_map(|fd| fs::read_link(fd.path()).ok());
    Ok(files.any(|file| file.starts_with("/dev/infiniband")))
}

pub fn run(options: Options) -> Result<ExitCode> {
    let (mut pids, mut unreadable) = (options.pids, 0);
    if let Some(pid) =
        pids.iter().find(|pid| fs::exists(format!("/proc/{pid}")).is_ok_and(|exists| !exists))
    {
        return Err(WrongCall(format!(
            "there is no process {pid} that this user and container can see"
        ))
        .into());
    }
    if pids.is_empty() {
        for pid in sysfs::names_in("/proc").iter().filter_map(|name| name.parse().ok()) {
            match holds_rdma_device(pid) {
                Ok(holds) => pids.extend(holds.then_some(pid)),
                Err(error) => {
                    unreadable += u32::from(error.kind() == io::ErrorKind::PermissionDenied)
                }
            }
        }
        pids.sort();
    }
    let processes: Vec<_> = pids.into_iter().map(inspect).collect();
    let none_lacks_it = processes.iter().all(|process| process.shim != Shim::Absent);
    if options.json {
        screen::json(
            &serde_json::json!({"ok": none_lacks_it, "processes": processes, "unreadable": unreadable}),
        )?;
        return Ok(exit_code(none_lacks_it));
    }
    screen::table(processes.iter().map(Process::row))?;
    if processes.is_empty() {
        screen::line("No process that can be read holds an RDMA device.")?;
    }
    if unreadable > 0 {
        screen::line(format_args!(
            "Processes that cannot be read, and so are unknown: {unreadable}. Try as root."
        ))?;
    }
    Ok(exit_code(none_lacks_it))
}

impl Process {
    fn row(&self) -> String {
        let settings = match &self.settings {
            None => "settings unknown".into(),
            Some(settings) if settings.is_empty() => "default settings".into(),
            Some(settings) => {
                Vec::from_iter(settings.iter().map(|(name, value)| format!("{name}={value}")))
                    .join(" ")
            }
        };
        let detail = match &self.library {
            Some(library) => format!(
                "{} at {library}; {settings}",
                self.version.as_deref().unwrap_or("0.1.0 or unreadable")
            ),
            None => self.error.clone().unwrap_or_default(),
        };
        format!(
            "{}\t{}\t{}\t{}",
            self.pid,
            self.name.escape_debug(),
            name_of(self.shim),
            detail.escape_debug()
        )
    }
}
