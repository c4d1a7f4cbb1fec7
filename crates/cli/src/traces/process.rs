//! What `/proc` shows of the shim in one process. Nothing here stops the process or reads its memory.

use super::statistics::{self, Row, Statistics, Unread};
use diagnosis::settings::{Mode, Settings};
use diagnosis::statistics::{Counts, FILE_NAME, LastCause};
use memchr::memmem;
use rustix::fs::OFlags;
use rustix::io::Errno;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Each copy of the library in a process may have statistics of its own.
const MOST_COPIES: usize = 4;
const LARGEST_LIBRARY: u64 = 64 << 20;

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

/// Whether the statistics of a process that has the shim were read, or else why not.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    Read,
    /// The shim has seen no GPU registration that it had to act on.
    NoneYet,
    /// The library is too old to keep any, or its file cannot be read to tell.
    OlderLibrary,
    NewerLibrary,
    Unreadable,
}

#[derive(Default, Serialize)]
pub struct Process {
    pub pid: u32,
    pub name: String,
    pub shim: Shim,
    pub library: Option<String>,
    pub version: Option<String>,
    /// The shim's variables that are set. With statistics, they have the values that are in force, and
    /// otherwise those that the process was started with. This is `None` if they cannot be read.
    pub settings: Option<BTreeMap<String, String>>,
    /// Whether those variables turn the shim off.
    pub off: bool,
    /// Why `shim` is unknown.
    pub error: Option<String>,
    pub statistics: Option<Reading>,
    pub pairs: Vec<Row>,
    pub last_cause: Option<LastCause>,
}

impl Process {
    pub fn total(&self) -> Counts {
        self.pairs.iter().map(|row| row.counts).fold(Counts::default(), Counts::plus)
    }

    pub fn mode(&self) -> Option<Mode> {
        let variables = self.settings.as_ref()?;
        let variable = |name: &str| variables.get(name).cloned().unwrap_or_default().into_bytes();
        Some(Settings::read(&variable).0.mode)
    }
}

/// A line of `/proc/PID/maps` that names a file.
struct MappedFile<'a> {
    range: &'a str,
    inode: u64,
    path: &'a str,
}

impl<'a> MappedFile<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (fields, path) = line.split_at(line.find('/')?);
        let mut fields = fields.split(' ');
        Some(Self { range: fields.next()?, inode: fields.nth(3)?.parse().ok()?, path })
    }

    fn is_library(&self) -> bool {
        self.path.rsplit('/').next().is_some_and(|name| name.starts_with("libdmabuf_shim"))
    }
}

fn read(pid: u32, name: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}"))?).into())
}

pub fn inspect(pid: u32) -> Process {
    let process = look_into(pid);
    // A process that died meanwhile has shown only a part of its files.
    let still_runs = fs::read_link(format!("/proc/{pid}/exe")).is_ok();
    if still_runs { process } else { look_into(pid) }
}

fn look_into(pid: u32) -> Process {
    let name = read(pid, "comm").unwrap_or_default().trim_end().into();
    let mut process = Process { pid, name, ..Process::default() };
    let maps = match read(pid, "maps") {
        Ok(maps) if maps.is_empty() => {
            return Process { error: Some("it runs no program".into()), ..process };
        }
        Ok(maps) => maps,
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::SRCH)) => {
            return Process { shim: Shim::Gone, ..process };
        }
        Err(error) => return Process { error: Some(error.to_string()), ..process },
    };
    let files = Vec::from_iter(maps.lines().filter_map(MappedFile::parse));
    let Some(library) = files.iter().find(|file| file.is_library()) else {
        return Process { shim: Shim::Absent, ..process };
    };
    let code = library_bytes(pid, library).unwrap_or_default();
    let keeps_statistics = memmem::find(&code, diagnosis::statistics_label!().as_bytes()).is_some();
    process.shim = Shim::Loaded;
    process.library = Some(library.path.into());
    process.version = version_in(&code);
    process.settings = variables_at_start(pid);
    process.statistics = Some(match statistics(pid, &files) {
        Ok(Statistics { settings, rows, last_cause }) => {
            process.settings = Some(settings);
            process.pairs = rows;
            process.last_cause = last_cause;
            Reading::Read
        }
        Err(Unread::Blank) if keeps_statistics => Reading::NoneYet,
        Err(Unread::Blank) => Reading::OlderLibrary,
        Err(Unread::NewerFormat) => Reading::NewerLibrary,
        Err(Unread::Damaged) => Reading::Unreadable,
    });
    process.off = process.mode() == Some(Mode::Off);
    process
}

/// The process decides what is behind these paths, and opening a FIFO or a device can hang or do harm.
fn open_regular_file(path: impl AsRef<Path>) -> Option<File> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let place = File::from(rustix::fs::open(path.as_ref(), flags, rustix::fs::Mode::empty()).ok()?);
    let is_regular = place.metadata().ok()?.is_file();
    is_regular.then(|| File::open(format!("/proc/self/fd/{}", place.as_raw_fd())).ok())?
}

/// Only root can read a library that has been replaced since it was loaded.
fn library_bytes(pid: u32, MappedFile { range, path, .. }: &MappedFile) -> Option<Vec<u8>> {
    let file = open_regular_file(format!("/proc/{pid}/map_files/{range}"))
        .or_else(|| open_regular_file(format!("/proc/{pid}/root{path}")))?;
    let mut bytes = Vec::new();
    file.take(LARGEST_LIBRARY).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn version_in(library: &[u8]) -> Option<String> {
    const LONGEST: usize = 64;
    let label = diagnosis::version_label!();
    let rest = &library[memmem::find(library, label.as_bytes())? + label.len()..];
    let length = rest.iter().take(LONGEST).position(|byte| *byte == 0)?;
    Some(String::from_utf8_lossy(&rest[..length]).into())
}

fn variables_at_start(pid: u32) -> Option<BTreeMap<String, String>> {
    let environment = read(pid, "environ").ok()?;
    // A program that sets its title, as vLLM and Ray do, overwrites this.
    if environment.starts_with(['\0', ' ']) || environment.contains("\0\0") {
        return None;
    }
    let variables = environment.split('\0').filter_map(|variable| variable.split_once('='));
    let ours = variables.filter(|(name, _)| name.starts_with("DMABUF_SHIM_"));
    Some(ours.map(|(name, value)| (name.into(), value.into())).collect())
}

/// A forked child has its parent's descriptor and not the mapping, so only a mapped file is its own.
fn statistics(pid: u32, files: &[MappedFile]) -> Result<Statistics, Unread> {
    let name = format!("/memfd:{} (deleted)", FILE_NAME.to_string_lossy());
    let mut sum: Option<Statistics> = None;
    for mapped in files.iter().filter(|file| file.path == name).take(MOST_COPIES) {
        let descriptors = descriptors(pid).into_iter().flatten();
        let with_that_name = descriptors.filter(|(_, target)| *target == Path::new(&name));
        let file = with_that_name
            .filter_map(|(link, _)| open_regular_file(link))
            .find(|file| file.metadata().is_ok_and(|file| file.ino() == mapped.inode));
        let copy = statistics::read(&file.ok_or(Unread::Damaged)?)?;
        let sum = sum.get_or_insert_default();
        sum.settings.extend(copy.settings);
        sum.rows.extend(copy.rows);
        sum.last_cause =
            sum.last_cause.take().into_iter().chain(copy.last_cause).max_by_key(|it| it.time);
    }
    sum.ok_or(Unread::Blank)
}

/// Each descriptor's link in `/proc`, with its target.
fn descriptors(pid: u32) -> io::Result<impl Iterator<Item = (PathBuf, PathBuf)>> {
    let links = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().map(|entry| entry.path());
    Ok(links.filter_map(|link| fs::read_link(&link).ok().map(|target| (link, target))))
}

pub fn holds_rdma_device(pid: u32) -> io::Result<bool> {
    Ok(descriptors(pid)?.any(|(_, target)| target.starts_with("/dev/infiniband")))
}
