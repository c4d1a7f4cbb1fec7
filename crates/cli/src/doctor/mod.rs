//! `dmabuf-shim doctor`.

mod gpus;
mod host;
mod migration;
mod nics;
mod topology;

use crate::output::screen::{self, name_of};
use crate::{exit_code, hardware, pairs};
use anyhow::Result;
use console::style;
use diagnosis::settings::Settings;
use gpu_memory::Vendor;
use serde::Serialize;
use std::process::ExitCode;

/// Inspect this node for what stops GPU memory from registering. It transfers nothing.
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

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Failure,
    Unknown,
}

#[derive(Serialize)]
struct Check {
    name: String,
    status: Status,
    detail: String,
    cure: Option<String>,
}

/// The subject of a check, before its result is known.
struct About(String);

fn about(name: impl ToString) -> About {
    About(name.to_string())
}

impl About {
    fn ok(self, detail: impl ToString) -> Check {
        Check { name: self.0, status: Status::Ok, detail: detail.to_string(), cure: None }
    }

    fn is(self, status: Status, detail: impl ToString, cure: &str) -> Check {
        Check { status, cure: Some(cure.into()), ..self.ok(detail) }
    }
}

const TRUST_CHECK: &str = "Trust the live test: `dmabuf-shim check`";

pub fn run(options: Options) -> Result<ExitCode> {
    let (settings, complaints) = Settings::from_environment();
    let ignored =
        |complaint| about("settings").is(Status::Warning, complaint, "Correct the variable");
    let mut checks: Vec<_> = complaints.into_iter().map(ignored).collect();
    let nics = nics::check(&mut checks);
    let gpus = gpus::check(&mut checks);
    let back_end: Vec<_> =
        pairs::back_end(&nics, gpus.len()).iter().map(|nic| nic.name.clone()).collect();
    let pairs = pairs::nearest(&gpus, &back_end);
    let has = |vendor| gpus.iter().any(|gpu| gpu.id.vendor == vendor);

    checks.extend(host::device_nodes(|vendor| gpus.is_empty() || has(vendor)));
    checks.push(host::peer_memory());
    checks.extend(topology::check(&gpus, &pairs, &settings));
    checks.extend([host::locked_memory(), host::open_files()]);
    if has(Vendor::Rocm) {
        checks.extend(migration::check(&pairs, &settings));
        checks.push(host::descriptor_sharing(hardware::descriptor_sharing()));
    }
    if has(Vendor::Cuda) {
        checks.push(gpus::imex(&gpus));
    }

    let all_is_well = checks.iter().all(|check| check.status != Status::Failure);
    if options.json {
        screen::json(&serde_json::json!({"ok": all_is_well, "checks": checks}))?;
    } else {
        screen::table(checks.iter().flat_map(Check::rows))?;
    }
    Ok(exit_code(all_is_well))
}

impl Check {
    fn rows(&self) -> impl Iterator<Item = String> {
        let status = style(name_of(self.status));
        let status = match self.status {
            Status::Ok => status.green(),
            Status::Warning | Status::Unknown => status.yellow(),
            Status::Failure => status.red(),
        };
        let cure = self.cure.iter().map(|cure| format!("\t\t{cure}."));
        [format!("{status}\t{}\t{}", self.name, self.detail)].into_iter().chain(cure)
    }
}
