//! `check`'s flags.

use crate::commands::baseline::BaselineOption;
use crate::commands::options::{ClientOption, DeviceOptions, ExpectOptions, TimeoutOption};
use crate::commands::replay::SaveOptions;
use crate::commands::values::{count, duration, host_and_port, minimum, size};
use crate::commands::view::{Form, FormOptions};
use crate::peers::{Address, JoinOptions, host_name};
use crate::record::{Minimum, Request};
use crate::wrong_call::WrongCall;
use std::fs::File;
use std::io::Read;
use std::time::Duration;

pub const ABOUT: &str =
    "Test whether GPU memory registers and moves the right bytes, on this node or on a cluster";
pub const EXAMPLES: &str = "Examples:
  dmabuf-shim check
  dmabuf-shim check --client mooncake
  dmabuf-shim check --expect-gpus 8 --expect-rails 8 --expect-rate 400G --deadline 55s
  dmabuf-shim check --size 60G --save node7.json
  dmabuf-shim check --baseline node7.json
  dmabuf-shim check --min-bandwidth 80%
  dmabuf-shim check --listen 10.0.0.1:7471      on one node
  dmabuf-shim check --connect 10.0.0.1:7471     on the other
  salloc -N64 --exclusive --gpus-per-node=8 srun --ntasks-per-node=1 dmabuf-shim check --cluster

A rail is a NIC that carries the GPUs' traffic. The exit status is 0 only if every rail
is healthy, and moves the right bytes with the environment as it is.";

#[derive(Clone, clap::Args)]
#[group(id = "check_options")]
pub struct Options {
    #[command(flatten)]
    pub(super) devices: DeviceOptions,
    #[command(flatten)]
    pub(super) client: ClientOption,
    #[command(flatten)]
    pub(super) timeout: TimeoutOption,
    /// End the whole check after this long. What it cuts off is unverified
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub(super) deadline: Option<Duration>,
    #[command(flatten)]
    expected: ExpectOptions,
    #[command(flatten)]
    baseline: BaselineOption,
    /// Also register a region this large, such as your KV cache's size. It takes that much VRAM on each GPU
    #[arg(long, value_parser = |text: &str| size(text, 1 << 20, 1 << 44))]
    size: Option<usize>,
    /// Also measure each rail's bandwidth, which takes a few seconds for each
    #[arg(long)]
    bandwidth: bool,
    /// Fail a rail whose bandwidth is below this rate, such as 350G, or this share of its ceiling, such as 80%. Implies --bandwidth
    #[arg(long, value_name = "RATE|N%", value_parser = minimum)]
    min_bandwidth: Option<Minimum>,
    /// Wait here for one other node, and exchange GPU memory with it
    #[arg(long, group = "peer", value_name = "HOST:PORT", value_parser = host_and_port)]
    pub(super) listen: Option<(String, u16)>,
    /// Exchange GPU memory with the node that listens there
    #[arg(long, group = "peer", value_name = "HOST:PORT", value_parser = host_and_port)]
    pub(super) connect: Option<(String, u16)>,
    /// Test a whole cluster. Start it once on each node, with srun, mpirun, torchrun or an Indexed Job
    #[arg(long, group = "peer")]
    pub(super) cluster: bool,
    #[command(flatten)]
    pub(super) cluster_options: ClusterOptions,
    /// How long to wait for the other nodes to start
    #[arg(long, value_name = "TIME", requires = "peer", default_value = "2m", value_parser = duration)]
    pub(super) wait: Duration,
    #[command(flatten)]
    pub(super) save: SaveOptions,
    #[command(flatten)]
    pub form: FormOptions,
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
    #[arg(long, requires = "cluster", conflicts_with_all = ["json", "prometheus", "brief"])]
    bad_hosts: bool,
}

/// Clap would take a plain `Vec` for a list of values.
type Key = Vec<u8>;

impl ClusterOptions {
    pub fn join_options(&self) -> JoinOptions {
        let Self { rank, nodes, first_node, job_id, secret_file, node_name, .. } = self.clone();
        JoinOptions {
            rank,
            nodes,
            first_node: first_node.unwrap_or_default(),
            key: secret_file.or(job_id),
            node_name,
        }
    }
}

impl Options {
    pub(super) fn request(&self) -> Result<Request, WrongCall> {
        self.baseline.add_to(Request {
            selection: self.devices.selection()?,
            expected: self.expected.expectations(),
            size: self.size,
            measures_bandwidth: self.bandwidth || self.min_bandwidth.is_some(),
            minimum: self.min_bandwidth.unwrap_or_default(),
            baseline: None,
        })
    }

    pub(super) fn form(&self) -> Form {
        if self.cluster_options.bad_hosts { Form::BadHosts } else { self.form.form() }
    }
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
