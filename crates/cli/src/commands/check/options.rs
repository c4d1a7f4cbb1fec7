//! `check`'s flags.

use crate::commands::options::{DeviceOptions, size};
use crate::judge::bandwidth::Minimum;
use std::net::SocketAddr;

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
    pub(super) devices: DeviceOptions,
    /// Fail if there are fewer GPUs than this
    #[arg(long, value_name = "N", value_parser = |text: &str| text.trim().parse::<usize>())]
    pub(super) expect_gpus: Option<usize>,
    /// Fail if there are fewer rails than this
    #[arg(long, value_name = "N", value_parser = |text: &str| text.trim().parse::<usize>())]
    pub(super) expect_rails: Option<usize>,
    /// Fail each rail whose port is slower than this many Gb/s
    #[arg(long, value_name = "GBPS", value_parser = rate)]
    pub(super) expect_rate: Option<f64>,
    /// Also test a region as large as a KV cache. It takes that much VRAM on each GPU
    #[arg(long, conflicts_with = "peer", value_parser = |text: &str| size(text, 1 << 20, 1 << 44))]
    pub(super) size: Option<usize>,
    /// Also measure each rail's bandwidth, which takes a few seconds for each
    #[arg(long)]
    bandwidth: bool,
    /// Fail a rail whose bandwidth is below this many Gb/s, or this share of its ceiling, such as 80%. Implies --bandwidth
    #[arg(long, value_name = "GBPS|N%", value_parser = minimum)]
    pub(super) min_bandwidth: Option<Minimum>,
    /// Wait here for one other node, and exchange GPU memory with it
    #[arg(long, group = "peer", value_name = "ADDRESS:PORT", value_parser = |text: &str| text.trim().parse::<SocketAddr>())]
    pub(super) listen: Option<SocketAddr>,
    /// Exchange GPU memory with the node that listens there
    #[arg(long, group = "peer", value_name = "HOST:PORT", value_parser = host_and_port)]
    pub(super) connect: Option<String>,
    /// Seconds to wait for the other node to appear
    #[arg(long, requires = "peer", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) wait: u32,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print metrics for node-exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    pub(super) prometheus: bool,
}

impl Options {
    pub(super) fn measures_bandwidth(&self) -> bool {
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
