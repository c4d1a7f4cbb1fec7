//! The options that `check` and `loopback` share.

use crate::plan::Selection;
use crate::runner::LinkOptions;
use diagnosis::Size;
use std::time::Duration;

#[derive(clap::Args)]
pub struct DeviceOptions {
    /// Test every GPU with every NIC
    #[arg(long)]
    all_pairs: bool,
    /// Only these GPUs, such as 0,1 or rocm:3
    #[arg(long, value_delimiter = ',')]
    gpu: Vec<String>,
    /// Only these NICs, such as mlx5_0,mlx5_1
    #[arg(long, value_delimiter = ',')]
    nic: Vec<String>,
    /// The NIC's port [default: the first active one]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    port: Option<u8>,
    /// The GID to use [default: on RoCE, the first v2 IPv4 one; on InfiniBand, none unless the port requires it]
    #[arg(long)]
    gid_index: Option<u8>,
    /// Stop a trial after this many seconds without progress. A transfer times out after a quarter of that
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl DeviceOptions {
    pub fn selection(&self) -> Selection {
        Selection { gpus: self.gpu.clone(), nics: self.nic.clone(), all_pairs: self.all_pairs }
    }

    pub fn fabric(&self) -> fabric::Settings {
        fabric::Settings { port: self.port, gid_index: self.gid_index, ..Default::default() }
    }

    pub fn link(&self) -> LinkOptions {
        LinkOptions { fabric: self.fabric(), limit: Duration::from_secs(self.timeout.into()) }
    }
}

pub fn size(text: &str, least: u64, most: u64) -> Result<usize, String> {
    match parse_size::Config::new().with_binary().parse_size(text.trim()) {
        Ok(bytes) if (least..=most).contains(&bytes) => Ok(bytes as usize),
        _ => Err(format!("give a size from {} to {}, such as 512M", Size(least), Size(most))),
    }
}
