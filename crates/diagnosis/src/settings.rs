//! The `DMABUF_SHIM_*` variables. `docs/configuration.md` describes each.

use crate::mapping::Mapping;
use crate::trace::Destination;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Auto,
    Always,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Off,
    Warn,
    Info,
    Debug,
}

/// What happens when memory is released or replaced under a live region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stale {
    Revoke,
    Warn,
    Fail,
    Off,
}

// The first of each list is the default.
const MODES: &[(&str, Mode)] =
    &[("auto", Mode::Auto), ("always", Mode::Always), ("off", Mode::Off)];
const LEVELS: &[(&str, Level)] =
    &[("warn", Level::Warn), ("off", Level::Off), ("info", Level::Info), ("debug", Level::Debug)];
const MAPPINGS: &[(&str, Option<Mapping>)] =
    &[("auto", None), ("pcie", Some(Mapping::Pcie)), ("default", Some(Mapping::Default))];
const ON_STALE: &[(&str, Stale)] =
    &[("revoke", Stale::Revoke), ("warn", Stale::Warn), ("fail", Stale::Fail), ("off", Stale::Off)];
const USUALLY_ON: &[(&str, bool)] = &[("on", true), ("off", false)];
const USUALLY_OFF: &[(&str, bool)] = &[("off", false), ("on", true)];

#[derive(Clone, Debug)]
pub struct Settings {
    pub mode: Mode,
    pub log: Level,
    pub trace: Option<Destination>,
    pub repair: bool,
    pub stale: Stale,
    pub allow_migration: bool,
    pub kernel_has_iommu_fix: bool,
    /// The mapping that the user has forced. With `None`, the shim chooses for each GPU and NIC.
    pub cuda_mapping: Option<Mapping>,
    /// Each variable that is set, with the value that is in force. That is the default if its own was ignored.
    pub given: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self::read(&|_| Vec::new()).0
    }
}

impl Settings {
    /// Reads the settings, and gives a complaint about each value that it ignored. A set-uid
    /// program gets the defaults.
    pub fn from_environment() -> (Self, Vec<String>) {
        Self::read(&secure_variable)
    }

    /// Reads the settings through `variable`, which gives an empty value for a variable that is not
    /// set.
    pub fn read(variable: &dyn Fn(&str) -> Vec<u8>) -> (Self, Vec<String>) {
        let mut reader = Reader { variable, given: BTreeMap::new(), complaints: Vec::new() };
        let settings = Self {
            mode: reader.choice("DMABUF_SHIM_MODE", MODES),
            log: reader.choice("DMABUF_SHIM_LOG", LEVELS),
            trace: reader.trace("DMABUF_SHIM_TRACE"),
            repair: reader.choice("DMABUF_SHIM_REPAIR", USUALLY_ON),
            stale: reader.choice("DMABUF_SHIM_STALE", ON_STALE),
            allow_migration: reader.choice("DMABUF_SHIM_ALLOW_MIGRATION", USUALLY_OFF),
            kernel_has_iommu_fix: reader.choice("DMABUF_SHIM_KERNEL_HAS_IOMMU_FIX", USUALLY_OFF),
            cuda_mapping: reader.choice("DMABUF_SHIM_CUDA_MAPPING", MAPPINGS),
            given: reader.given,
        };
        (settings, reader.complaints)
    }
}

struct Reader<'a> {
    variable: &'a dyn Fn(&str) -> Vec<u8>,
    given: BTreeMap<String, String>,
    complaints: Vec<String>,
}

impl Reader<'_> {
    fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> T {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        let (word, choice) = choices[self.position(name, &words)];
        self.note_if_set(name, word.into());
        choice
    }

    fn position(&mut self, name: &str, words: &[&str]) -> usize {
        let value = (self.variable)(name);
        let given = word(&value);
        if let Some(position) = words.iter().position(|word| *word == given) {
            return position;
        }
        // "on" is accepted for a setting such as the mode, whose default is on under another name.
        if !given.is_empty() && given != "on" {
            let problem = format!("is not one of {}. Using {}", words.join(", "), words[0]);
            self.complain(name, &value, &problem);
        }
        0
    }

    fn note_if_set(&mut self, name: &str, in_force: String) {
        if !(self.variable)(name).trim_ascii().is_empty() {
            self.given.insert(name.into(), in_force);
        }
    }

    fn trace(&mut self, name: &str) -> Option<Destination> {
        // No longer path can be opened, and the statistics have little room.
        const LONGEST_SHOWN: usize = libc::PATH_MAX as usize;
        let destination = self.destination(name);
        let in_force = destination.as_ref().map_or("off".into(), Destination::to_string);
        self.note_if_set(name, in_force.chars().take(LONGEST_SHOWN).collect());
        destination
    }

    fn destination(&mut self, name: &str) -> Option<Destination> {
        let value = (self.variable)(name);
        let problem = match word(&value).as_str() {
            "" | "off" => return None,
            "on" => "is no path. Name a file, such as /tmp/shim.jsonl".into(),
            _ => match Destination::of(OsStr::from_bytes(value.trim_ascii()).as_ref()) {
                Ok(destination) => return Some(destination),
                Err(error) => format!("cannot be used: {error}"),
            },
        };
        self.complain(name, &value, &format!("{problem}. There will be no trace"));
        None
    }

    fn complain(&mut self, name: &str, value: &[u8], problem: &str) {
        let value = value.trim_ascii();
        let shown = value[..value.len().min(64)].escape_ascii();
        self.complaints.push(format!("{name}=\"{shown}\" {problem}."));
    }
}

fn word(value: &[u8]) -> String {
    let word = String::from_utf8_lossy(value.trim_ascii()).to_ascii_lowercase();
    match word.as_str() {
        "0" | "false" | "no" => "off".into(),
        "1" | "true" | "yes" => "on".into(),
        _ => word,
    }
}

fn secure_variable(name: &str) -> Vec<u8> {
    unsafe extern "C" {
        fn secure_getenv(name: *const c_char) -> *const c_char;
    }
    let name = CString::new(name).unwrap_or_default();
    // SAFETY: `name` is a C string, and the result is null or a C string, copied at once.
    unsafe {
        let value = secure_getenv(name.as_ptr());
        if value.is_null() { Vec::new() } else { CStr::from_ptr(value).to_bytes().to_vec() }
    }
}
