//! How a NIC joins its fabric. The command and its worker share these types, and only the worker
//! links libibverbs.

mod port;
mod settings;

pub use port::{Gid, GidKind, Port};
pub use settings::{Setting, Settings};

use serde::{Deserialize, Serialize};
use std::net::Ipv6Addr;

/// Where a queue pair is reached.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Address {
    pub lid: u16,
    pub gid: Option<Ipv6Addr>,
    /// In bytes.
    pub mtu: u32,
    pub number: u32,
    /// How many RDMA reads the queue pair serves at once.
    pub read_depth: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TransportKind {
    /// Reliable connections, as on InfiniBand and RoCE.
    Rc,
    /// EFA's scalable reliable datagrams.
    Srd,
}

/// What a NIC says that it can do.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Abilities {
    /// This is `None` if bytes cannot be tested. iWARP makes queue pairs only through its
    /// connection manager, and the oldest EFA devices have no RDMA.
    pub transport: Option<TransportKind>,
    pub can_read: bool,
    pub can_write: bool,
}

impl Abilities {
    pub const RC: Self =
        Self { transport: Some(TransportKind::Rc), can_read: true, can_write: true };
}
