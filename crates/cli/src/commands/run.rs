//! `dmabuf-shim run` and `dmabuf-shim path`.

use super::check;
use crate::clients::Intent;
use crate::clients::server::{self, Server};
use crate::install::enable;
use crate::install::files;
use crate::install::memory_saver;
use crate::install::preload;
use crate::install::signals;
use crate::output::screen;
use crate::record::Variables;
use crate::runner::{MAPPING, MODE};
use crate::wrong_call::WrongCall;
use anyhow::{Context, Result, bail};
use diagnosis::settings::{Mode, Settings};
use diagnosis::trace::{Destination, expand};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::fd::IntoRawFd;
use std::os::unix::{fs::FileTypeExt, fs::OpenOptionsExt, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

/// Run a command under the shim. Its signals and exit status are its own.
#[derive(clap::Args)]
#[command(mut_args = require_check, after_help = "Examples:
  dmabuf-shim run --check --expect-rails 8 -- ./my-server
  dmabuf-shim run -- python -m sglang.launch_server --disaggregation-mode prefill ...
  dmabuf-shim run --mode always --trace /tmp/shim.jsonl -- ./my-program")]
pub struct Options {
    /// When to use dma-buf for GPU memory: auto (if ibv_reg_mr fails), always or off
    #[arg(long, value_parser = mode)]
    mode: Option<&'static str>,
    /// Run `dmabuf-shim check` first, as the client that an SGLang or vLLM command names, and start the command only if it passes
    #[arg(long)]
    check: bool,
    /// Hook dlsym too. This is rarely needed, because the ioctl hook catches clients that use dlsym
    #[arg(long)]
    hook_dlsym: bool,
    /// Append a line to FILE for each GPU registration and each failed one; %h is the host and %p the process
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The program to run, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten, next_help_heading = CHECK_OPTIONS)]
    check_options: check::Options,
}

const CHECK_OPTIONS: &str = "With --check, whose output goes to standard error";

fn require_check(option: clap::Arg) -> clap::Arg {
    if option.get_help_heading() == Some(CHECK_OPTIONS) { option.requires("check") } else { option }
}

/// Takes every spelling that the variable does.
fn mode(text: &str) -> Result<&'static str, &'static str> {
    let (settings, complaints) =
        Settings::read(&|name| if name == MODE { text.into() } else { Vec::new() });
    match settings.mode {
        _ if !complaints.is_empty() => Err("the modes are auto, always and off"),
        Mode::Auto => Ok("auto"),
        Mode::Always => Ok("always"),
        Mode::Off => Ok("off"),
    }
}

pub fn run(options: Options) -> Result<ExitCode> {
    let mut command = Command::new(&options.command[0]);
    let variables = Variables::from_iter(options.mode.map(|mode| (MODE.into(), mode.into())));
    command.args(&options.command[1..]).envs(&variables);
    if !is_enabled(&preload::chosen_library(options.hook_dlsym)?)? {
        preload::add_shim(&mut command, options.hook_dlsym)?;
        if let Some(conflict) = memory_saver::conflict(&options.command) {
            eprintln!("dmabuf-shim: {conflict}");
        }
    }
    if options.check {
        let needs = check::needs(&options.check_options, variables, intent_of(&options.command)?)?;
        command.envs(proved_mapping(needs)?);
    }
    if let Some(trace) = options.trace {
        prepare_trace(&trace)
            .map_err(|error| WrongCall(format!("cannot write the trace to {trace:?}: {error}")))?;
        command.env("DMABUF_SHIM_TRACE", std::path::absolute(trace)?);
    }
    signals::restore_signals(&mut command);
    let error = command.exec();
    eprintln!("dmabuf-shim: cannot run {:?}: {error}", options.command[0]);
    // As a shell would have it.
    Ok(ExitCode::from(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }))
}

fn intent_of(command: &[OsString]) -> Result<Intent, WrongCall> {
    const LONGEST_MAP_OF_NICS: u64 = 1 << 20;
    let read_file = |path: &str| {
        let text =
            File::open(path).and_then(|file| io::read_to_string(file.take(LONGEST_MAP_OF_NICS)));
        text.with_context(|| format!("cannot read {path:?}"))
    };
    let arguments =
        Vec::from_iter(command.iter().map(|argument| argument.to_string_lossy().into()));
    let Server { intent, notes } = server::of_command(&arguments, read_file)
        .map_err(|error| WrongCall(format!("{error:#}")))?;
    for note in notes {
        eprintln!("dmabuf-shim: {}.", screen::harmless(&note));
    }
    Ok(intent)
}

/// The one setting that `run` adds by itself: the mapping, where the shim could not choose and the
/// user has not. Any other changes what the user has asked for.
fn proved_mapping(needs: Option<Variables>) -> Result<Variables> {
    let user_has_chosen = Settings::from_environment().0.cuda_mapping.is_some();
    match needs {
        Some(needs) if needs.keys().all(|name| name == MAPPING && !user_has_chosen) => {
            for (name, value) in &needs {
                eprintln!(
                    "dmabuf-shim: starting the command with {name}={}, which the check has proved.",
                    screen::harmless(value)
                );
            }
            Ok(needs)
        }
        _ => bail!("the check did not pass, so the command was not started"),
    }
}

/// Whether `/etc/ld.so.preload` names a copy of this very library. It says so if it names another shim.
fn is_enabled(library: &Path) -> Result<bool> {
    // The loader puts the first entry's symbols first.
    let Some(enabled) = enable::enabled_libraries().into_iter().next() else { return Ok(false) };
    let is_same = fs::read(&enabled).ok() == Some(fs::read(library)?);
    if !is_same {
        eprintln!(
            "dmabuf-shim: the enabled library {enabled:?} differs from {library:?}, so this one goes into \
             LD_PRELOAD. After an upgrade, run `dmabuf-shim enable` again."
        );
    }
    Ok(is_same)
}

/// The file is made now, so that an empty one means "nothing registered" and a bad path shows at once.
fn prepare_trace(path: &Path) -> io::Result<()> {
    let Destination::File(path) = Destination::of(path)? else { return Ok(()) };
    let file = File::options()
        .append(true)
        .create(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(expand(&path))?;
    if file.metadata()?.file_type().is_fifo() {
        // Its reader stops when the last writer closes it, so the command inherits one.
        rustix::io::fcntl_setfd(&file, rustix::io::FdFlags::empty())?;
        let _left_open = file.into_raw_fd();
    }
    Ok(())
}

/// Print the library's path, for LD_PRELOAD.
#[derive(clap::Args)]
#[command(after_help = "Example, in a Dockerfile:
  RUN ln -s \"$(dmabuf-shim path)\" /usr/local/lib/libdmabuf_shim.so
  ENV LD_PRELOAD=/usr/local/lib/libdmabuf_shim.so")]
pub struct PathOptions {
    /// The library that hooks dlsym too
    #[arg(long)]
    hook_dlsym: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub fn print_path(options: PathOptions) -> Result<ExitCode> {
    let library = files::library(options.hook_dlsym)?;
    match options.json {
        true => screen::json(&serde_json::json!({"path": library.to_string_lossy()}))?,
        false => screen::line(library.display())?,
    }
    Ok(ExitCode::SUCCESS)
}
