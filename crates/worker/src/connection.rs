//! Connects queue pairs to another node's. The worker never sees that node's socket: standard
//! input leads to the command, which passes each step on and keeps the time.

use crate::measure;
use crate::scratch::Scratch;
use anyhow::{Context, Result, bail, ensure};
use endpoint::{Nic, QueuePair};
use jobs::{Link, Moved, Offer, OfferedMemory, Step};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

const OUT_OF_STEP: &str = "the other node is at another step";

pub struct Shape {
    pub queue_pairs: usize,
    pub depth: u32,
    /// Whether each queue pair is connected to itself, so that this node is its own peer.
    pub is_looped: bool,
}

pub struct Connection<'a> {
    pub pairs: Vec<QueuePair<'a>>,
    pub theirs: Offer,
    /// Whether both ends have RDMA write.
    pub can_write: bool,
    shape: Shape,
}

impl<'a> Connection<'a> {
    pub fn open(
        nic: &'a Nic,
        link: &Link,
        shape: Shape,
        host: &Scratch,
        gpu: &Scratch,
    ) -> Result<Self> {
        let mut pairs = measure::queue_pairs(nic, link, shape.queue_pairs, shape.depth)?;
        let ours = Offer {
            queue_pairs: pairs.iter().map(|pair| pair.address).collect(),
            can_write: nic.abilities.can_write,
            host: host.offer(),
            gpu: gpu.offer(),
        };
        let Step::Offer(theirs) = swap(&shape, Step::Offer(ours))? else { bail!(OUT_OF_STEP) };
        ensure!(theirs.queue_pairs.len() == pairs.len(), "the other node's offer is incomplete");
        for (pair, &address) in pairs.iter_mut().zip(&theirs.queue_pairs) {
            pair.connect_to(address, nic.rights())?;
        }
        let can_write = nic.abilities.can_write && theirs.can_write;
        Ok(Self { pairs, theirs, can_write, shape })
    }

    /// Returns once the other node has come to the same point.
    pub fn wait_for_the_other(&self) -> Result<()> {
        let Step::Ready = swap(&self.shape, Step::Ready)? else { bail!(OUT_OF_STEP) };
        Ok(())
    }

    pub fn swap_memory(&self, ours: OfferedMemory) -> Result<OfferedMemory> {
        let Step::Memory(theirs) = swap(&self.shape, Step::Memory(ours))? else {
            bail!(OUT_OF_STEP)
        };
        Ok(theirs)
    }

    pub fn swap_moved(&self, ours: Option<Moved>) -> Result<Option<Moved>> {
        let Step::Moved(theirs) = swap(&self.shape, Step::Moved(ours))? else { bail!(OUT_OF_STEP) };
        Ok(theirs)
    }
}

/// Gives this node's step, and waits for the other node's.
fn swap(shape: &Shape, ours: Step) -> Result<Step> {
    if shape.is_looped {
        return Ok(ours);
    }
    let mut command = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    writeln!(command, "{}", serde_json::json!(ours))?;
    let theirs = io::stdin().lines().next().context("the other node did not go on")?;
    Ok(serde_json::from_str(&theirs?)?)
}
