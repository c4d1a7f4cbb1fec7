//! `dmabuf-shim check`: will a program that `run` starts here move the right bytes?

use super::exit_code;
use super::options::{DeviceOptions, size};
use crate::judge::bandwidth::Minimum;
use crate::judge::{self, Expectations, Finding, Judgement, Status};
use crate::node::Inventory;
use crate::output::check as output;
use crate::peers::{Description, Extras, Meeting, Participant, Rendezvous};
use crate::plan::{Pair, Plan, Trial};
use crate::runner::one_node::Schedule;
use crate::runner::{Measured, Variables, Workers};
use anyhow::Result;
use console::Style;
use diagnosis::settings::Settings;
use indicatif::{ProgressBar, ProgressStyle};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;
use std::time::Duration;

pub const ABOUT: &str =
    "Find out whether a program under `run`, with this environment, moves the right bytes";
pub const EXAMPLES: &str = "Examples:
  dmabuf-shim check
  dmabuf-shim check --expect-gpus 8 --expect-rails 8 --expect-rate 400
  dmabuf-shim check --size 60G --json
  dmabuf-shim check --min-bandwidth 80%
  dmabuf-shim check --listen 10.0.0.1:7471      on one node
  dmabuf-shim check --connect 10.0.0.1:7471     on the other

Exits 0 only if every rail is healthy, and its bytes were right under the settings as they are.";

#[derive(clap::Args)]
#[group(id = "check_options")]
pub struct Options {
    #[command(flatten)]
    devices: DeviceOptions,
    /// Fail if there are fewer GPUs than this
    #[arg(long, value_name = "N", value_parser = |text: &str| text.trim().parse::<usize>())]
    expect_gpus: Option<usize>,
    /// Fail if there are fewer rails than this
    #[arg(long, value_name = "N", value_parser = |text: &str| text.trim().parse::<usize>())]
    expect_rails: Option<usize>,
    /// Fail each rail whose port is slower than this many Gb/s
    #[arg(long, value_name = "GBPS", value_parser = rate)]
    expect_rate: Option<f64>,
    /// Also test a region as large as a KV cache. It takes that much VRAM on each GPU
    #[arg(long, conflicts_with = "peer", value_parser = |text: &str| size(text, 1 << 20, 1 << 44))]
    size: Option<usize>,
    /// Also measure each rail's bandwidth, which takes a few seconds for each
    #[arg(long)]
    bandwidth: bool,
    /// Fail a rail whose bandwidth is below this many Gb/s, or this share of its ceiling, such as 80%. Implies --bandwidth
    #[arg(long, value_name = "GBPS|N%", value_parser = minimum)]
    min_bandwidth: Option<Minimum>,
    /// Wait here for one other node, and exchange GPU memory with it
    #[arg(long, group = "peer", value_name = "ADDRESS:PORT", value_parser = |text: &str| text.trim().parse::<SocketAddr>())]
    listen: Option<SocketAddr>,
    /// Exchange GPU memory with the node that listens there
    #[arg(long, group = "peer", value_name = "HOST:PORT", value_parser = host_and_port)]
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

impl Options {
    fn measures_bandwidth(&self) -> bool {
        self.bandwidth || self.min_bandwidth.is_some()
    }
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let rate = text.trim().parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or("give a number of Gb/s, such as 400")
}

fn minimum(text: &str) -> Result<Minimum, &'static str> {
    let minimum = match text.trim().strip_suffix('%').map(rate) {
        Some(percent) => {
            percent.ok().filter(|percent| *percent <= 100.0).map(Minimum::PercentOfCeiling)
        }
        None => rate(text).ok().map(Minimum::Gbps),
    };
    minimum.ok_or("give a number of Gb/s, such as 350, or a share of the ceiling, such as 80%")
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => {
            Ok(text.trim().into())
        }
        _ => Err("give a host and a port, such as 10.0.0.1:7471"),
    }
}

pub fn run(options: Options) -> Result<ExitCode> {
    check(&options, Variables::new(), io::stdout(), |style| style).map(exit_code)
}

/// Checks for `run`, whose standard output is its command's. `variables` are those that `run` will add.
pub fn passes(options: &Options, variables: Variables) -> Result<bool> {
    check(options, variables, io::stderr(), Style::for_stderr)
}

fn check(
    options: &Options,
    variables: Variables,
    out: impl Write,
    paint: fn(Style) -> Style,
) -> Result<bool> {
    let inventory = Inventory::read(options.devices.fabric());
    for complaint in &inventory.host.ignored_settings {
        eprintln!("dmabuf-shim: {complaint}");
    }
    let judgement = examine(options, &inventory, &Workers::new(options.devices.link(), variables));
    match &judgement {
        Ok(judgement) if options.prometheus => output::metrics(out, judgement)?,
        Ok(judgement) if options.json => output::json(out, &inventory.host, judgement)?,
        Ok(judgement) => output::table(out, &inventory.host, judgement, paint)?,
        // A node that has lost its GPUs or NICs must show as failing, and not as silent.
        Err(_) if options.prometheus => {
            output::metrics(out, &Judgement::new(Vec::new(), Vec::new(), Vec::new()))?
        }
        Err(_) => {}
    }
    Ok(judgement?.passes())
}

fn examine<'a>(
    options: &Options,
    inventory: &'a Inventory,
    workers: &Workers,
) -> Result<Judgement<'a>> {
    judge::ensure_testable(inventory)?;
    let plan = Plan::new(inventory, &options.devices.selection())?;
    let expected = Expectations {
        gpus: options.expect_gpus,
        rails: options.expect_rails,
        rate: options.expect_rate,
    };
    let findings = judge::devices(inventory, &plan, &expected);

    let rendezvous =
        options.listen.map(Rendezvous::Listen).or(options.connect.clone().map(Rendezvous::Connect));
    let Some(rendezvous) = rendezvous else {
        return one_node(options, inventory, &plan, workers, findings);
    };
    let failure = findings.iter().find(|finding| finding.status == Status::Failure);
    let ours = Description::new(
        &inventory.host,
        &plan,
        failure.map(|found| found.clone().with_topic_in_reason().reason),
        Extras {
            crosses_rails: options.devices.selection().all_pairs,
            bandwidth: options.measures_bandwidth(),
        },
    )?;
    let explain =
        |measured: &Measured| judge::check::explain_fault(&inventory.host, measured).reason;
    let meeting = Meeting {
        rendezvous: &rendezvous,
        wait: Duration::from_secs(options.wait.into()),
        participant: Participant { workers, explain: &explain },
    };
    Ok(judge::two_nodes::judge(
        inventory,
        &plan,
        meeting.run(&plan, &ours)?,
        findings,
        options.min_bandwidth,
    ))
}

fn one_node<'a>(
    options: &Options,
    inventory: &Inventory,
    plan: &Plan<'a>,
    workers: &Workers,
    findings: Vec<Finding>,
) -> Result<Judgement<'a>> {
    let style =
        ProgressStyle::with_template("checking {wide_bar} {pos} of {len} pairs, {elapsed}")?;
    let bar = ProgressBar::new(plan.pairs.len() as u64).with_style(style);
    bar.enable_steady_tick(Duration::from_secs(1));
    let on_pair_done = |pair: Pair| {
        bar.inc(1);
        if bar.is_hidden() {
            eprintln!("checked {} with {}", pair.gpu.name(), pair.nic.name);
        }
    };
    let (settings, _) = Settings::read(&|name| match workers.variables.get(name) {
        Some(&value) => value.into(),
        None => std::env::var_os(name).unwrap_or_default().into_vec(),
    });
    let trials = Trial::for_each_pair(options.size);
    let schedule = Schedule {
        trials: &trials,
        measures_bandwidth: options.measures_bandwidth(),
        settings: &settings,
        measure: &|task| workers.measure(task),
        on_pair_done: &on_pair_done,
    };
    let run = schedule.run(plan);
    bar.finish_and_clear();
    Ok(judge::check::judge(inventory, plan, run?, findings, options.min_bandwidth))
}
