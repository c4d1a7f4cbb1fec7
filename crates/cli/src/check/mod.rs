//! `dmabuf-shim check`: will a program that `run` starts here move the right bytes?

mod one_node;
mod remedy;
mod trial;
mod two_nodes;
mod verdict;

use crate::commands::options::{Selection, size};
use crate::output::screen;
use crate::{exit_code, pairs};
use anyhow::Result;
use clap::Parser;
use diagnosis::settings::Settings;
use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use verdict::Report;

/// Find out whether a program under `run`, with this environment, moves the right bytes.
#[derive(Parser)]
#[command(after_help = "Examples:
  dmabuf-shim check
  dmabuf-shim check --size 60G --json
  dmabuf-shim check --listen 10.0.0.1:7471      on one node
  dmabuf-shim check --connect 10.0.0.1:7471     on the other

Exits 0 only if bytes were compared, and were right under the settings as they are.")]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    /// Also test a region as large as a KV cache. It takes that much VRAM on each GPU
    #[arg(long, conflicts_with = "peer", value_parser = |text: &str| size(text, 1 << 20, 1 << 44))]
    size: Option<usize>,
    /// Wait here for one other node, and exchange GPU memory with it
    #[arg(long, group = "peer", value_name = "ADDRESS:PORT", value_parser = |text: &str| text.trim().parse::<SocketAddr>())]
    listen: Option<SocketAddr>,
    /// Exchange GPU memory with the node that listens there
    #[arg(long, group = "peer", value_name = "HOST:PORT", value_parser = two_nodes::host_and_port)]
    connect: Option<String>,
    /// Seconds to wait for the other node to appear
    #[arg(long, requires = "peer", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    wait: u32,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print metrics for node-exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let report = examine(&options, None);
    if options.prometheus {
        // A node that has lost its GPUs or NICs must show as failing, and not as silent.
        report.as_ref().unwrap_or(&Report::of(Vec::new())).metrics()?.print()?;
    }
    let report = report?;
    if options.json {
        screen::json(&report)?;
    } else if !options.prometheus {
        report.print(io::stdout())?;
    }
    Ok(exit_code(report.passes()))
}

/// For `run --check`, whose standard output is its command's.
pub fn passes(mode: Option<&'static str>) -> Result<bool> {
    let report = examine(&Options::parse_from(["check"]), mode)?;
    report.print(io::stderr())?;
    Ok(report.passes())
}

fn examine(options: &Options, mode: Option<&'static str>) -> Result<Report> {
    for complaint in Settings::from_environment().1 {
        eprintln!("dmabuf-shim: {complaint}");
    }
    let chosen = pairs::choose(&options.selection)?;
    let lines = match options.listen.is_some() || options.connect.is_some() {
        true => two_nodes::check(options, &chosen.pairs)?,
        false => one_node::check(options, &chosen, mode)?,
    };
    Ok(Report::of(lines))
}
