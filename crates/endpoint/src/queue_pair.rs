//! A queue pair with its completion queue, connected to itself or to a peer.

use crate::transport::{self, Path, Transport};
use crate::{ALL_RIGHTS, Nic, Piece};
use anyhow::{Result, ensure};
use diagnosis::Errno;
use fabric::{Address, Port, Settings};
use ibverbs_sys::*;
use std::fmt;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug)]
pub enum Operation {
    Write,
    Read,
    Send,
    FetchAndAdd(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferError {
    NotPosted(i32),
    Status(u32),
    NoCompletion,
}

/// Why a queue pair cannot be connected with its settings.
#[derive(Debug)]
pub enum NotConnected {
    /// The NIC lacks the port, the GID or the partition key.
    NoSuchEntry(anyhow::Error),
    Refused(Errno),
}

impl fmt::Display for NotConnected {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoSuchEntry(error) => error.fmt(f),
            Self::Refused(errno) => write!(f, "cannot connect the queue pair: {errno}"),
        }
    }
}

impl std::error::Error for NotConnected {}

pub struct QueuePair<'a> {
    pub nic: &'a Nic,
    /// How long to wait for a completion.
    pub patience: Duration,
    pub address: Address,
    port: u8,
    gid_index: u8,
    settings: Settings,
    // Fields are dropped in this order, and a queue pair must go before its completion queue.
    transport: Box<dyn Transport>,
    completions: CompletionQueue,
}

impl<'a> QueuePair<'a> {
    /// A pair with the default settings and every right, connected to itself.
    pub fn looped(nic: &'a Nic) -> Result<Self> {
        let mut pair = Self::new(nic, &nic.active_port(None)?, Settings::default(), 1)?;
        pair.connect_to(pair.address, ALL_RIGHTS)?;
        Ok(pair)
    }

    /// Up to `depth` requests may be in flight on the pair.
    pub fn new(nic: &'a Nic, port: &Port, settings: Settings, depth: u32) -> Result<Self> {
        let gid = port.gid(&settings).map_err(NotConnected::NoSuchEntry)?;
        port.ensure_has_pkey(settings.pkey_index).map_err(NotConnected::NoSuchEntry)?;
        let read_depth = nic.attributes()?.max_qp_rd_atom.clamp(1, u8::MAX.into()) as u8;
        // A send to oneself has two completions.
        let completions = CompletionQueue::new(nic, 2 * depth)?;
        let transport = transport::create(nic, completions.0, depth)?;
        Ok(Self {
            nic,
            patience: Duration::from_secs(20),
            address: Address {
                lid: port.lid,
                gid: gid.map(|gid| gid.raw),
                mtu: port.mtu,
                number: transport.number(),
                read_depth,
            },
            port: port.number,
            gid_index: gid.map_or(0, |gid| gid.index),
            settings,
            transport,
            completions,
        })
    }

    /// `rights` is what the other end may do here.
    pub fn connect_to(&mut self, theirs: Address, rights: u32) -> Result<()> {
        let Settings { traffic_class, service_level, pkey_index, .. } = self.settings;
        let mut route = ibv_ah_attr {
            dlid: theirs.lid,
            sl: service_level,
            port_num: self.port,
            ..Default::default()
        };
        if let Some(gid) = theirs.gid {
            route.is_global = 1;
            route.grh = ibv_global_route {
                dgid: ibv_gid { raw: gid.octets() },
                sgid_index: self.gid_index,
                hop_limit: 64,
                traffic_class,
                ..Default::default()
            };
        }
        let mtu = self.settings.mtu.filter(|&mtu| mtu != self.address.mtu);
        let mtu = mtu.unwrap_or(self.address.mtu.min(theirs.mtu));
        self.transport.connect(Path { route, pkey_index, mtu, ours: self.address, theirs }, rights)
    }

    /// Runs one operation to its end. For `Send`, `remote` is where the message is received.
    pub fn run(
        &self,
        operation: Operation,
        local: Piece,
        remote: Piece,
    ) -> Result<(), TransferError> {
        self.post(operation, &[(local, remote)])?;
        let start = Instant::now();
        let mut awaited = 1;
        awaited += usize::from(matches!(operation, Operation::Send));
        loop {
            awaited = awaited.saturating_sub(self.poll()?);
            if awaited == 0 {
                return Ok(());
            }
            if start.elapsed() > self.patience {
                return Err(TransferError::NoCompletion);
            }
            // Soft-RoCE needs the CPU that spinning would take.
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// Posts a request for each local and remote piece, as one batch.
    pub(crate) fn post(
        &self,
        operation: Operation,
        pieces: &[(Piece, Piece)],
    ) -> Result<(), TransferError> {
        self.transport.post(operation, pieces).map_err(|errno| TransferError::NotPosted(errno.0))
    }

    /// Takes some of the completions that have arrived, and gives their number.
    pub(crate) fn poll(&self) -> Result<usize, TransferError> {
        let mut completions = [ibv_wc::default(); 16];
        // SAFETY: the queue is live, and the array has room for as many as are asked for.
        let count = unsafe {
            let poll = (*self.nic.context).ops.poll_cq.expect("every provider can poll");
            poll(self.completions.0, completions.len() as i32, completions.as_mut_ptr())
        };
        let count = usize::try_from(count)
            .map_err(|_| TransferError::Status(ibv_wc_status::IBV_WC_GENERAL_ERR))?;
        match completions[..count].iter().find_map(ibv_wc::error) {
            Some((status, _)) => Err(TransferError::Status(status)),
            None => Ok(count),
        }
    }
}

struct CompletionQueue(*mut ibv_cq);

impl CompletionQueue {
    fn new(nic: &Nic, entries: u32) -> Result<Self> {
        // SAFETY: the NIC is open.
        let cq = unsafe { ibv_create_cq(nic.context, entries as i32, null_mut(), null_mut(), 0) };
        ensure!(!cq.is_null(), "cannot make a completion queue: {}", Errno::last());
        Ok(Self(cq))
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is live, and is not used again.
        unsafe { ibv_destroy_cq(self.0) };
    }
}
