//! `check`'s flags.

use crate::commands::options::{DeviceOptions, size};
use crate::judge::bandwidth::Minimum;
use crate::peers::{Address, Given, host_name};
use std::fs::File;
use std::io::Read;
use std::net::SocketAddr;
use std::num::ParseIntError;
use std::time::Duration;

pub const ABOUT: &str =
    "Test whether GPU memory registers and moves the right bytes, on this node or on a cluster";
pub const EXAMPLES: &str = "Examples:
  dmabuf-shim check
  dmabuf-shim check --expect-gpus 8 --expect-rails 8 --expect-rate 400
  dmabuf-shim check --size 60G --json
  dmabuf-shim check --min-bandwidth 80%
  dmabuf-shim check --listen 10.0.0.1:7471      on one node
  dmabuf-shim check --connect 10.0.0.1:7471     on the other
  srun -N64 --ntasks-per-node=1 --gpus-per-node=8 dmabuf-shim check --cluster --bandwidth

A rail is a NIC that carries the GPUs' traffic. The exit status is 0 only if every rail is healthy, and
moves the right bytes with the environment as it is.";

#[derive(Clone, clap::Args)]
#[group(id = "check_options")]
pub struct Options {
    #[command(flatten)]
    pub(super) devices: DeviceOptions,
    /// Fail if there are fewer GPUs than this
    #[arg(long, value_name = "N", value_parser = count)]
    pub(super) expect_gpus: Option<usize>,
    /// Fail if there are fewer rails than this
    #[arg(long, value_name = "N", value_parser = count)]
    pub(super) expect_rails: Option<usize>,
    /// Fail each rail whose port is slower than this many Gb/s
    #[arg(long, value_name = "GBPS", value_parser = rate)]
    pub(super) expect_rate: Option<f64>,
    /// Also register a region this large, such as your KV cache's size. It takes that much VRAM on each GPU
    #[arg(long, conflicts_with_all = ["listen", "connect"], value_parser = |text: &str| size(text, 1 << 20, 1 << 44))]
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
    /// Test a whole cluster. Start it once on each node, with srun, mpirun, torchrun or an Indexed Job
    #[arg(long, group = "peer", conflicts_with = "all_pairs")]
    pub(super) cluster: bool,
    #[command(flatten)]
    pub(super) cluster_options: ClusterOptions,
    /// How long to wait for the other nodes to start
    #[arg(long, value_name = "SECONDS", requires = "peer", default_value_t = 120, value_parser = clap::value_parser!(u32).range(1..))]
    wait: u32,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print metrics for node-exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    pub(super) prometheus: bool,
}

#[derive(Clone, clap::Args)]
pub struct ClusterOptions {
    /// With --cluster: this node's rank, from 0 [default: from the launcher]
    #[arg(long, requires = "cluster", value_name = "N", value_parser = count)]
    rank: Option<usize>,
    /// With --cluster: the number of nodes [default: from the launcher]
    #[arg(long, requires = "cluster", value_name = "N", value_parser = count)]
    nodes: Option<usize>,
    /// With --cluster: where rank 0 listens [default: from the launcher, on port 7471]
    #[arg(long, requires = "cluster", value_name = "HOST[:PORT]")]
    first_node: Option<Address>,
    /// With --cluster: any text that all ranks of this run share [default: from the launcher]
    #[arg(long, requires = "cluster", value_name = "ID", value_parser = |text: &str| key(text.into()))]
    job_id: Option<Key>,
    /// With --cluster: admit only ranks that have the secret in this file, in place of the job's id
    #[arg(long, requires = "cluster", conflicts_with = "job_id", value_name = "FILE", value_parser = secret)]
    secret_file: Option<Key>,
    /// With --cluster: this node's name in the report [default: its name in Slurm, or its host name]
    #[arg(long, requires = "cluster", value_name = "NAME", value_parser = host_name)]
    node_name: Option<String>,
    /// With --cluster: print only the hosts that failed, for `sbatch --exclude`. The summary goes to standard error
    #[arg(long, requires = "cluster", conflicts_with_all = ["json", "prometheus"])]
    pub bad_hosts: bool,
}

/// Clap would take a plain `Vec` for a list of values.
type Key = Vec<u8>;

impl ClusterOptions {
    pub fn given(&self) -> Given {
        let Self { rank, nodes, first_node, job_id, secret_file, node_name, .. } = self.clone();
        Given {
            rank,
            nodes,
            first_node: first_node.unwrap_or_default(),
            key: secret_file.or(job_id),
            node_name,
        }
    }
}

impl Options {
    pub(super) fn wait(&self) -> Duration {
        Duration::from_secs(self.wait.into())
    }

    pub(super) fn measures_bandwidth(&self) -> bool {
        self.bandwidth || self.min_bandwidth.is_some()
    }
}

fn count(text: &str) -> Result<usize, ParseIntError> {
    text.trim().parse()
}

const LONGEST_KEY: usize = 4096;

fn key(bytes: Vec<u8>) -> Result<Key, String> {
    match bytes.trim_ascii() {
        [] => Err("it is empty".into()),
        _ if bytes.len() > LONGEST_KEY => Err(format!("it is longer than {LONGEST_KEY} bytes")),
        key => Ok(key.into()),
    }
}

fn secret(path: &str) -> Result<Key, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(LONGEST_KEY as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| error.to_string())?;
    key(bytes)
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
