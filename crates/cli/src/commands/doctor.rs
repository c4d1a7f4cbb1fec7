//! `dmabuf-shim doctor`.

use super::exit_code;
use crate::judge::{self, Status};
use crate::node::Inventory;
use crate::output::doctor as output;
use crate::plan::{Plan, Selection};
use anyhow::Result;
use std::process::ExitCode;

/// Inspect this node's set-up for anything that stops GPU memory from registering. It transfers no data.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  dmabuf-shim doctor
  dmabuf-shim doctor --json | jq '.checks[] | select(.status != \"ok\")'

Exits 1 if any line is a failure.")]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let inventory = Inventory::read(fabric::Settings::default());
    let findings = judge::doctor(&inventory, &Plan::new(&inventory, &Selection::default())?);
    let all_is_well = findings.iter().all(|finding| finding.status != Status::Failure);
    match options.json {
        true => output::json(&findings, all_is_well)?,
        false => output::table(&findings)?,
    }
    Ok(exit_code(all_is_well))
}
