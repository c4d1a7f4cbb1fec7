//! `dmabuf-shim loopback`.

use super::exit_code;
use super::options::{DeviceOptions, TimeoutOption};
use super::values::size;
use crate::judge::loopback::JudgedRows;
use crate::judge::{self, Status};
use crate::limits::Deadline;
use crate::node;
use crate::output::{findings, loopback as output};
use crate::plan::{Pair, Plan};
use crate::record::Request;
use crate::runner::LinkOptions;
use crate::runner::loopback::{Sweep, Swept, run_cases};
use anyhow::{Result, ensure};
use diagnosis::Size;
use indicatif::{ProgressBar, ProgressStyle};
use std::process::ExitCode;

/// Register GPU memory in several ways, with and without the shim, and show which of them move the right bytes.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  dmabuf-shim loopback
  dmabuf-shim loopback --gpu 0 --nic mlx5_0 --size 64M
  dmabuf-shim loopback --sweep --cap 96GiB

Exits 0 if every GPU works with its NIC, with or without the shim, and no NIC is faulty.")]
pub struct Options {
    #[command(flatten)]
    devices: DeviceOptions,
    #[command(flatten)]
    timeout: TimeoutOption,
    /// Bytes in each transfer, up to 1G; K, M and G are powers of 1024
    #[arg(long, default_value = "1M", value_parser = |text: &str| size(text, 64, 1 << 30))]
    size: usize,
    /// Also find the largest region and the total that will register. This can starve other jobs
    #[arg(long)]
    sweep: bool,
    /// The most that --sweep registers
    #[arg(long, requires = "sweep", default_value = "8G", value_parser = |text: &str| size(text, 2 << 20, 1 << 44))]
    cap: usize,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let request = Request { selection: options.devices.selection()?, ..Request::default() };
    let limits = options.timeout.limits(Deadline::default());
    let link = LinkOptions { fabric: options.devices.fabric(), limits };
    let inventory = node::read(link.fabric, &request.selection, limits.deadline);
    let plan = Plan::new(&inventory, &request.selection);
    let obstacles = judge::obstacles(&inventory, &plan, &request.selection);
    ensure!(obstacles.is_empty(), findings::as_error(&obstacles));
    if options.sweep {
        let cap = Size(options.cap as u64);
        eprintln!(
            "Warning: the sweep takes up to {cap} of VRAM, then of RAM, and can starve other jobs on this node."
        );
    }
    let mut pairs = Vec::new();
    for &pair in &plan.pairs {
        let rows = run_cases(pair, &link, options.size)?;
        let sweeps = Sweep::ALL
            .into_iter()
            .filter(|_| options.sweep)
            .map(|each| sweep(&link, options.cap, pair, each));
        let judged =
            judge::loopback::judge(&inventory.host, pair, rows, sweeps.collect::<Result<_>>()?);
        if !options.json {
            output::table(&judged)?;
        }
        pairs.push(judged);
    }
    let findings = judge::devices(&inventory, &plan, &request);
    match options.json {
        true => output::json(&pairs, &findings)?,
        false => output::summary(&pairs, &findings)?,
    }
    let has_failure = findings.iter().any(|finding| finding.status == Status::Failure);
    Ok(exit_code(!has_failure && !pairs.is_empty() && pairs.iter().all(JudgedRows::is_well)))
}

fn sweep(link: &LinkOptions, cap: usize, pair: Pair, sweep: Sweep) -> Result<Swept> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {binary_bytes}")?;
    let bar =
        ProgressBar::new(cap as u64).with_style(style).with_message(output::sweep_title(sweep));
    let swept = sweep.run(pair, link, cap, |bytes| bar.set_position(bytes));
    bar.finish_and_clear();
    swept
}
