//! The `DMABUF_SHIM_*` variables, read at the first registration.

use crate::output;
use once_cell::race::OnceBox;
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Auto,
    Always,
    Off,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Off,
    Warn,
    Info,
    Debug,
}

pub struct Config {
    pub mode: Mode,
    pub log: Level,
    pub trace: Option<PathBuf>,
    pub repair: bool,
    pub allow_migration: bool,
}

static CONFIG: OnceBox<Config> = OnceBox::new();

pub fn get() -> &'static Config {
    CONFIG.get().unwrap_or_else(load)
}

#[cold]
fn load() -> &'static Config {
    let _undisturbed = output::Undisturbed::new();
    let mut reader = Reader::default();
    let levels = [
        ("warn", Level::Warn),
        ("off", Level::Off),
        ("info", Level::Info),
        ("debug", Level::Debug),
    ];
    let config = Config {
        mode: reader.choice(
            c"DMABUF_SHIM_MODE",
            &[("auto", Mode::Auto), ("always", Mode::Always), ("off", Mode::Off)],
        ),
        log: reader.choice(c"DMABUF_SHIM_LOG", &levels),
        trace: trace_path(),
        repair: reader.choice(c"DMABUF_SHIM_REPAIR", &[("on", true), ("off", false)]),
        allow_migration: reader
            .choice(c"DMABUF_SHIM_ALLOW_MIGRATION", &[("off", false), ("on", true)]),
    };
    // Of several threads that race here, only the winner speaks.
    let is_heard = config.log > Level::Off;
    if CONFIG.set(Box::new(config)).is_ok() && is_heard {
        reader.warnings.iter().for_each(|warning| output::say(format_args!("{warning}")));
    }
    get()
}

fn trace_path() -> Option<PathBuf> {
    let value = variable(c"DMABUF_SHIM_TRACE");
    // Made absolute now, because the program may change directory.
    (word(&value) != "off").then(|| path::absolute(OsStr::from_bytes(&value)).ok())?
}

#[derive(Default)]
struct Reader {
    warnings: Vec<String>,
}

impl Reader {
    /// The first choice is the default.
    fn choice<T: Copy>(&mut self, name: &CStr, choices: &[(&str, T)]) -> T {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        choices[self.position(name, &words)].1
    }

    fn position(&mut self, name: &CStr, words: &[&str]) -> usize {
        let value = variable(name);
        let given = word(&value);
        match words.iter().position(|word| *word == given) {
            Some(position) => position,
            // The mode and the log are on by default.
            None if given.is_empty() || given == "on" => 0,
            None => {
                let (name, value) =
                    (name.to_string_lossy(), value[..value.len().min(64)].escape_ascii());
                let (default, words) = (words[0], words.join(", "));
                self.warnings
                    .push(format!("{name}=\"{value}\" is not one of {words}. Using {default}."));
                0
            }
        }
    }
}

fn word(value: &[u8]) -> String {
    match value {
        b"0" => "off".into(),
        b"1" => "on".into(),
        _ => String::from_utf8_lossy(value).to_ascii_lowercase(),
    }
}

/// Empty when unset, and in a set-uid program.
fn variable(name: &CStr) -> Vec<u8> {
    unsafe extern "C" {
        fn secure_getenv(name: *const c_char) -> *const c_char;
    }
    // SAFETY: `name` is a C string, and the result is null or a C string, copied at once.
    unsafe {
        let value = secure_getenv(name.as_ptr());
        if value.is_null() {
            Vec::new()
        } else {
            CStr::from_ptr(value).to_bytes().trim_ascii().to_vec()
        }
    }
}
