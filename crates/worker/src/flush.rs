//! A completion does not mean that a GPU can read the bytes. A read through the same NIC does, since
//! PCIe lets it pass no earlier write. NCCL and RCCL flush in this way too.

use crate::measure::{self, Stop};
use endpoint::{Binding, Operation, Piece, QueuePair, Region, TransferError};
use gpu_memory::{Buffer, Host};

const LENGTH: usize = 1;

pub struct Flush<'a> {
    pair: &'a QueuePair<'a>,
    // Fields are dropped in this order, and a region must go before its memory.
    region: Region<'a>,
    sink: Buffer<'static>,
}

impl<'a> Flush<'a> {
    pub fn new(pair: &'a QueuePair<'a>) -> Result<Self, Stop> {
        let sink = Buffer::new(&Host, LENGTH)?;
        let nic = pair.nic;
        let region = Region::plain(nic, Binding::Linked, sink.address(), LENGTH, nic.rights())
            .map_err(|errno| measure::refused_host(nic, errno, LENGTH))?;
        Ok(Self { pair, region, sink })
    }

    /// `written` is memory at the far end of the queue pair.
    pub fn run(&self, written: Piece) -> Result<(), TransferError> {
        let sink = self.region.piece(self.sink.address(), LENGTH);
        self.pair.run(Operation::Read, sink, Piece { length: LENGTH as u32, ..written })
    }
}
