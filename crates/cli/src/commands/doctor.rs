//! `dmabuf-shim doctor`.

use super::baseline::BaselineOption;
use super::exit_code;
use super::options::{ClientOption, DeviceOptions, ExpectOptions};
use super::replay::SaveOptions;
use super::view::{self, FormOptions};
use crate::limits::Deadline;
use crate::node;
use crate::plan::Plan;
use crate::record::{NodeRecord, Record, Request, Scope};
use anyhow::Result;
use std::process::ExitCode;

/// Inspect this node's set-up for anything that stops GPU memory from registering. It transfers no data.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  dmabuf-shim doctor
  dmabuf-shim doctor --expect-gpus 8 --expect-rails 8 --save node7.json
  dmabuf-shim doctor --passive --baseline node7.json --brief
  dmabuf-shim doctor --json | jq '.checks[] | select(.status != \"ok\")'

Exits 1 if any line is a failure.")]
pub struct Options {
    /// Read only sysfs: start no GPU runtime, register nothing and send nothing. This is safe beside running jobs
    #[arg(long, conflicts_with_all = ["gpu", "client"])]
    passive: bool,
    #[command(flatten)]
    devices: DeviceOptions,
    #[command(flatten)]
    client: ClientOption,
    #[command(flatten)]
    expected: ExpectOptions,
    #[command(flatten)]
    baseline: BaselineOption,
    #[command(flatten)]
    save: SaveOptions,
    #[command(flatten)]
    pub form: FormOptions,
}

pub fn run(options: Options) -> Result<ExitCode> {
    let selection = options.devices.selection()?;
    let expected = options.expected.expectations();
    let request = options.baseline.add_to(Request { selection, expected, ..Request::default() })?;
    options.save.ensure_writable()?;
    let fabric = options.devices.fabric();
    let inventory = if options.passive {
        node::read_passively(fabric.port, &request.selection)
    } else {
        let mut inventory = node::read(fabric, &request.selection, Deadline::default());
        inventory.host.has_peer_memory_interface = Some(node::has_peer_memory_interface());
        options.client.intent(&options.devices, Default::default()).add_to(&mut inventory);
        inventory
    };
    let counters = node::counters::read(&Plan::new(&inventory, &request.selection));
    let node = NodeRecord { counters, ..NodeRecord::without_trials(request, inventory) };
    let record = Record::of_one_node(Scope::Doctor, node);
    let saved = options.save.write(&record);
    let all_is_well = view::of_doctor(&record, options.form.form())?;
    saved.map(|()| exit_code(all_is_well))
}
