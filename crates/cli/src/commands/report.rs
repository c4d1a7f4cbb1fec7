//! `dmabuf-shim report`.

use super::exit_code;
use crate::output::report as output;
use crate::traces::input;
use crate::traces::summary::Summary;
use anyhow::Result;
use std::path::PathBuf;
use std::process::ExitCode;

/// Sum up trace files by host, process, NIC and GPU.
#[derive(clap::Args)]
#[command(after_help = "Example:
  dmabuf-shim run --trace traces/%h.jsonl -- ./my-program
  dmabuf-shim report traces

Exits 1 if a registration failed, a stale region was not registered again, or nothing was rewritten. It
also exits 1 if a file in a folder cannot be read, or a folder holds no trace.")]
pub struct Options {
    /// Files written through DMABUF_SHIM_TRACE, plain or compressed with gzip, or folders of them; - is standard input
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Do not exit 1 just because nothing was rewritten, as on a node with a peer-memory driver. Traces with no registration still fail
    #[arg(long)]
    failures_only: bool,
    /// Show the rows with no failure too. They are left out if the traces come from several hosts
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print metrics for node-exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let mut summary = Summary::default();
    options.files.iter().try_for_each(|path| input::read(path, &mut summary))?;
    summary.finish();
    match (options.json, options.prometheus) {
        (true, _) => output::json(&summary),
        (_, true) => output::metrics(&summary),
        _ => output::table(&summary, options.all),
    }?;
    let has_served = summary.total.rewritten + summary.total.repaired > 0;
    summary.unreadable.iter().for_each(|message| eprintln!("dmabuf-shim: {message}"));
    let is_sound = summary.total.failed == 0 && summary.unreadable.is_empty();
    Ok(exit_code(is_sound && (has_served || options.failures_only && summary.has_registration())))
}
