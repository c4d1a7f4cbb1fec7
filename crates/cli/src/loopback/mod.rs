//! `dmabuf-shim loopback`.

mod cases;
mod sweep;
mod verdict;

use crate::commands::options::{Selection, size};
use crate::output::screen;
use crate::{exit_code, pairs};
use anyhow::Result;
use cases::Row;
use console::style;
use diagnosis::Size;
use serde::Serialize;
use std::process::ExitCode;
use verdict::{Answer, Verdict};

/// Move real bytes between each GPU and its nearest NIC, with and without the shim, and check them.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  dmabuf-shim loopback
  dmabuf-shim loopback --gpu 0 --nic mlx5_0 --size 64M
  dmabuf-shim loopback --sweep --cap 96GiB

Exits 0 if the shim is not needed or cures every pair, and 1 otherwise.")]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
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

#[derive(Serialize)]
struct PairReport {
    gpu: String,
    nic: String,
    cases: Vec<Row>,
    sweep: Vec<sweep::Limit>,
    #[serde(flatten)]
    verdict: Verdict,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let pairs = pairs::choose(&options.selection)?.pairs;
    if options.sweep {
        eprintln!(
            "Warning: the sweep takes up to {} of VRAM, then of RAM, and can starve other jobs on this node.",
            Size(options.cap as u64)
        );
    }
    let mut reports = Vec::new();
    for pair in pairs {
        let (gpu, nic) = (pair.gpu.id, pair.nic.clone());
        let cases = cases::run_all(&options, gpu, &nic)?;
        let sweep = if options.sweep { sweep::run(&options, gpu, &nic)? } else { Vec::new() };
        let report = PairReport {
            gpu: gpu.to_string(),
            verdict: verdict::of(&pair, &cases),
            nic,
            cases,
            sweep,
        };
        if !options.json {
            report.print()?;
        }
        reports.push(report);
    }
    let worst =
        reports.iter().map(|report| report.verdict.answer).max().unwrap_or(Answer::NotCurable);
    if options.json {
        screen::json(&serde_json::json!({"verdict": worst, "pairs": reports}))?;
    } else {
        let count = reports.iter().filter(|report| report.verdict.answer == worst).count();
        screen::line(format_args!("Verdict: {worst}, on {count} of {} pairs.", reports.len()))?;
    }
    Ok(exit_code(
        worst <= Answer::Cured
            && reports.iter().flat_map(|report| &report.sweep).all(sweep::Limit::is_no_finding),
    ))
}

impl PairReport {
    fn print(&self) -> Result<()> {
        screen::line(style(format_args!("{} with {}", self.gpu, self.nic)).bold())?;
        screen::table(
            [Row::HEADING.into()].into_iter().chain(self.cases.iter().map(Row::to_string)),
        )?;
        screen::table(self.sweep.iter().map(ToString::to_string))?;
        Ok(screen::line(format_args!("{}: {}\n", self.verdict.answer, self.verdict.reason))?)
    }
}
