//! The options that `check` and `loopback` share.

use crate::plan::Selection;
use crate::runner::LinkOptions;
use diagnosis::Size;
use std::time::Duration;

#[derive(Clone, clap::Args)]
pub struct DeviceOptions {
    /// Test every GPU with every NIC, and on two nodes, every rail with every rail of the other
    #[arg(long)]
    all_pairs: bool,
    /// Test only these GPUs, such as 0,1 or rocm:3
    #[arg(long, value_delimiter = ',')]
    gpu: Vec<String>,
    /// Take these NICs as the rails, such as mlx5_0,mlx5_1
    #[arg(long, value_delimiter = ',')]
    nic: Vec<String>,
    /// The NIC's port [default: the first active one]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    port: Option<u8>,
    /// The index of the GID to use [default: on RoCE, the first v2 IPv4 one; on InfiniBand, none unless the port requires it]
    #[arg(long)]
    gid_index: Option<u8>,
    /// The traffic class that the site's RoCE fabric requires, from 0 to 255. It is four times the DSCP
    #[arg(long, value_name = "CLASS", default_value_t = 0, allow_negative_numbers = true, value_parser = traffic_class)]
    traffic_class: u8,
    /// The service level, from 0 to 15
    #[arg(long, value_name = "LEVEL", default_value_t = 0, allow_negative_numbers = true, value_parser = service_level)]
    service_level: u8,
    /// The index of the InfiniBand partition key. `doctor` lists the keys
    #[arg(long, value_name = "INDEX", default_value_t = 0, allow_negative_numbers = true, value_parser = pkey_index)]
    pkey_index: u16,
    /// Stop a test that makes no progress for this long. A single transfer gets a quarter of this time
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl DeviceOptions {
    pub fn selection(&self) -> Selection {
        Selection { gpus: self.gpu.clone(), nics: self.nic.clone(), all_pairs: self.all_pairs }
    }

    pub fn fabric(&self) -> fabric::Settings {
        fabric::Settings {
            port: self.port,
            gid_index: self.gid_index,
            traffic_class: self.traffic_class,
            service_level: self.service_level,
            pkey_index: self.pkey_index,
        }
    }

    pub fn link(&self) -> LinkOptions {
        LinkOptions { fabric: self.fabric(), limit: Duration::from_secs(self.timeout.into()) }
    }
}

fn traffic_class(text: &str) -> Result<u8, &'static str> {
    parse_int::parse(text).map_err(|_| "give a number from 0 to 255")
}

fn service_level(text: &str) -> Result<u8, &'static str> {
    parse_int::parse(text).ok().filter(|level| *level < 16).ok_or("give a number from 0 to 15")
}

fn pkey_index(text: &str) -> Result<u16, &'static str> {
    const LARGEST_TABLE: u16 = 512;
    parse_int::parse(text).ok().filter(|index| *index < LARGEST_TABLE).ok_or(
        "give the key's index in the port's table, such as 1, and not the key. `dmabuf-shim doctor` lists both",
    )
}

pub fn size(text: &str, least: u64, most: u64) -> Result<usize, String> {
    match parse_size::Config::new().with_binary().parse_size(text.trim()) {
        Ok(bytes) if (least..=most).contains(&bytes) => Ok(bytes as usize),
        _ => Err(format!("give a size from {} to {}, such as 512M", Size(least), Size(most))),
    }
}
