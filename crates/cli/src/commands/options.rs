//! The options that `check` and `loopback` share.

use diagnosis::Size;
use jobs::Link;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Selection {
    /// Test every GPU with every NIC
    #[arg(long)]
    pub all_pairs: bool,
    /// Only these GPUs, such as 0,1 or rocm:3
    #[arg(long, value_delimiter = ',')]
    pub gpu: Vec<String>,
    /// Only these NICs, such as mlx5_0,mlx5_1
    #[arg(long, value_delimiter = ',')]
    pub nic: Vec<String>,
    /// The NIC's port [default: the first active one]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    port: Option<u8>,
    /// The GID to use [default: on RoCE, the first v2 IPv4 one; on InfiniBand, none unless the port requires it]
    #[arg(long)]
    gid_index: Option<u8>,
    /// Seconds that a case may go without progress; one transfer may take a quarter of them
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl Selection {
    pub fn limit(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    /// For a job that registers this much at once.
    pub fn limit_for(&self, bytes: usize) -> Duration {
        const PINNED_EACH_SECOND: usize = 256 << 20;
        self.limit() + Duration::from_secs((bytes / PINNED_EACH_SECOND) as u64)
    }

    pub fn link(&self, nic: &str) -> Link {
        // Well inside the limit, so that a lost request is told apart from a hung process.
        let patience = self.limit() / 4;
        Link { nic: nic.into(), port: self.port, gid_index: self.gid_index, patience }
    }
}

pub fn size(text: &str, least: u64, most: u64) -> Result<usize, String> {
    match parse_size::Config::new().with_binary().parse_size(text.trim()) {
        Ok(bytes) if (least..=most).contains(&bytes) => Ok(bytes as usize),
        _ => Err(format!("give a size from {} to {}, such as 512M", Size(least), Size(most))),
    }
}
