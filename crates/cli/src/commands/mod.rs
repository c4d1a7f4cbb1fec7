//! Each subcommand's flags, and the wiring of its steps. No other module knows clap.

mod baseline;
mod check;
mod doctor;
mod enable;
mod loopback;
mod manual;
mod options;
mod replay;
mod report;
mod run;
mod status;
mod values;
mod view;

use crate::node::inspection;
use crate::output::{brief, screen};
use crate::wrong_call::WrongCall;
use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use view::Form;

/// GPUDirect RDMA through dma-buf, for unmodified programs on hosts with no peer-memory driver.
#[derive(Parser)]
#[command(name = "dmabuf-shim", version, propagate_version = true, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "Examples:
  dmabuf-shim check                         Test whether this node moves the right bytes
  dmabuf-shim doctor                        Find out what is wrong with its set-up
  dmabuf-shim run -- python -m my_server    Run a program under the shim

The exit status is 0 if all is well, 1 if a problem was found, and 2 if the command line is wrong.";

#[derive(Subcommand)]
enum Command {
    #[command(about = check::ABOUT, after_help = check::EXAMPLES)]
    Check(check::Options),
    Run(run::Options),
    Enable(enable::EnableOptions),
    Disable(enable::DisableOptions),
    Status(status::Options),
    Path(run::PathOptions),
    Loopback(loopback::Options),
    Doctor(doctor::Options),
    Replay(replay::Options),
    Report(report::Options),
    /// One of the inspections that the other commands run in a process of their own.
    #[command(hide = true)]
    Inspect {
        what: String,
    },
    /// Write the man pages and the shell completions into a package's `share` folder.
    #[command(hide = true)]
    Manual {
        share: PathBuf,
    },
}

fn exit_code(all_is_well: bool) -> ExitCode {
    ExitCode::from(u8::from(!all_is_well))
}

/// The answer gets a line of its own, whatever a GPU runtime has printed before it.
fn inspect(what: &str) -> Result<ExitCode> {
    screen::line(format_args!("\n{}", inspection::answer(what)?))?;
    Ok(ExitCode::SUCCESS)
}

pub fn main() -> ExitCode {
    let json_if = |json| if json { Form::Json } else { Form::Text };
    let (form, result) = match Arguments::parse().command {
        Command::Check(options) => (options.form.form(), check::run(options)),
        Command::Run(options) => (Form::Text, run::run(options)),
        Command::Enable(options) => (Form::Text, enable::enable(options)),
        Command::Disable(options) => (Form::Text, enable::disable(options)),
        Command::Status(options) => (json_if(options.json), status::run(options)),
        Command::Manual { share } => (Form::Text, manual::write(Arguments::command(), &share)),
        Command::Path(options) => (json_if(options.json), run::print_path(options)),
        Command::Loopback(options) => (json_if(options.json), loopback::run(options)),
        Command::Doctor(options) => (options.form.form(), doctor::run(options)),
        Command::Replay(options) => (options.form.form(), replay::run(options)),
        Command::Report(options) => (json_if(options.json), report::run(options)),
        Command::Inspect { what } => (Form::Text, inspect(&what)),
    };
    result.unwrap_or_else(|error| {
        // Whoever closed the pipe has read enough.
        if error
            .downcast_ref::<io::Error>()
            .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
        {
            eprintln!("dmabuf-shim: {}", screen::harmless(&format!("{error:#}")));
        }
        let _already_failing = match form {
            Form::Json => screen::json(&serde_json::json!({"error": format!("{error:#}")})),
            Form::Brief => brief::line(io::stdout(), &format!("error: {error:#}")),
            _ => Ok(()),
        };
        ExitCode::from(if error.is::<WrongCall>() { WrongCall::EXIT_STATUS } else { 1 })
    })
}
