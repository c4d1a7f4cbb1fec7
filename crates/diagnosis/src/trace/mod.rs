//! One line of a trace file. `docs/configuration.md` describes the format.

mod destination;

pub use destination::{Destination, expand};

use serde::{Deserialize, Serialize};
use std::time::UNIX_EPOCH;

pub const VERSION: u32 = 1;
/// The entry of a line that only says that the program has registered a dma-buf of its own. It is
/// written once a region has gone stale, so that a reader can tell whether that was made good.
pub const OWN_DMABUF: &str = "own_dmabuf";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub pid: u32,
    pub entry: String,
    pub nic: String,
    pub gpu: Option<String>,
    /// The pointer in hexadecimal, because many JSON readers round large numbers.
    pub address: String,
    pub length: u64,
    pub offset: Option<u64>,
    pub route: Route,
    pub outcome: Ending,
    pub cause: Option<String>,
    pub errno: Option<i32>,
    pub micros: u64,
    /// The host's name. Release 0.1.0 wrote neither this nor the time.
    pub host: Option<String>,
    /// When the call ended, in microseconds since 1970.
    pub time: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    #[default]
    Plain,
    Dmabuf,
    Repair,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    #[default]
    Ok,
    Failed,
}

impl Record {
    /// A record that says only who writes it, and when.
    pub fn of_this_moment() -> Self {
        Self {
            version: VERSION,
            pid: std::process::id(),
            host: Some(crate::host_name()),
            time: UNIX_EPOCH.elapsed().ok().map(|time| time.as_micros() as u64),
            ..Self::default()
        }
    }

    pub fn to_line(&self) -> serde_json::Result<Vec<u8>> {
        let mut line = serde_json::to_vec(self)?;
        line.push(b'\n');
        Ok(line)
    }
}
