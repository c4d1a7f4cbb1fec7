//! `dmabuf-shim replay`, and the option that writes its input.

use super::exit_code;
use super::view::{self, FormOptions};
use crate::judge;
use crate::output::screen::Stream;
use crate::record::{Record, Scope, file};
use crate::wrong_call::WrongCall;
use anyhow::{Context, Result};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Judge a record from `check --save` or `doctor --save` again. It needs no GPU and no NIC.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  dmabuf-shim replay node7.json
  dmabuf-shim replay cluster.json --json

The exit status is that of the run which saved the record, or 2 if the file is no whole record.")]
pub struct Options {
    /// The record
    file: PathBuf,
    #[command(flatten)]
    pub form: FormOptions,
}

pub fn read(path: &Path) -> Result<Record, WrongCall> {
    let record = File::open(path).map_err(Into::into).and_then(file::read);
    record.map_err(|error| WrongCall(format!("cannot read {path:?}: {error:#}")))
}

pub fn run(options: Options) -> Result<ExitCode> {
    let record = read(&options.file)?;
    if record.scope == Scope::Doctor {
        return view::of_doctor(&record, options.form.form()).map(exit_code);
    }
    let report = judge::check(&record);
    view::of_check(&record, &report, options.form.form(), Stream::Stdout)?;
    Ok(exit_code(report.passes()))
}

#[derive(Clone, clap::Args)]
pub struct SaveOptions {
    /// Write all that was seen and measured to FILE, for --baseline, `dmabuf-shim replay` or a bug report
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

impl SaveOptions {
    /// Finds a wrong path before a long run, and leaves an earlier record as it is.
    pub fn ensure_writable(&self) -> Result<(), WrongCall> {
        let Some(path) = &self.save else { return Ok(()) };
        let opened = File::options().create(true).append(true).open(path);
        opened
            .map(drop)
            .map_err(|error| WrongCall(format!("cannot write the record to {path:?}: {error}")))
    }

    pub fn write(&self, record: &Record) -> Result<()> {
        let Some(path) = &self.save else { return Ok(()) };
        let written =
            File::create(path).map_err(Into::into).and_then(|out| file::write(out, record));
        written.with_context(|| format!("cannot write the record to {path:?}"))
    }
}
