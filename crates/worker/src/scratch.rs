//! A registered buffer that holds a known pattern, so that both nodes know what must arrive.

use crate::measure::{self, Stop};
use anyhow::Result;
use endpoint::check::{Failure, compare_twice, pattern};
use endpoint::{Binding, Nic, Piece, Region};
use gpu_memory::{Buffer, Gpu, Host};
use jobs::OfferedMemory;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

pub struct Layout {
    pub length: usize,
    /// This part lies well inside the allocation, so that a dropped offset shows.
    pub registered: Range<usize>,
    pub rights: u32,
}

pub struct Scratch<'a> {
    // Fields are dropped in this order, and a region must go before its memory.
    region: Region<'a>,
    buffer: Buffer<'a>,
    seed: u64,
    pattern: Vec<u8>,
    name: &'static str,
}

/// Bytes that a transfer has brought from a buffer with another pattern.
pub struct Arrival {
    pub seed: u64,
    pub from: usize,
    pub to: Range<usize>,
}

impl<'a> Scratch<'a> {
    /// With no GPU, the buffer is in host memory.
    pub fn new(nic: &'a Nic, gpu: Option<&'a dyn Gpu>, layout: &Layout) -> Result<Self, Stop> {
        let Layout { length, ref registered, rights } = *layout;
        let (buffer, name) = match gpu {
            Some(gpu) => (Buffer::new(gpu, length)?, "GPU memory"),
            None => (Buffer::new(&Host, length)?, "host memory"),
        };
        let seed = RandomState::new().hash_one(name);
        let pattern = pattern(seed, length);
        buffer.write(0, &pattern)?;
        let start = buffer.address() + registered.start;
        let region = Region::plain(nic, Binding::Linked, start, registered.len(), rights);
        let region = region.map_err(|errno| match gpu {
            Some(_) => Stop::RefusedPlain(errno),
            None => measure::refused_host(nic, errno, registered.len()),
        })?;
        Ok(Self { region, buffer, seed, pattern, name })
    }

    pub fn offer(&self) -> OfferedMemory {
        let iova = self.buffer.address() as u64;
        let rkey = self.region.mr().rkey;
        OfferedMemory { iova, rkey, seed: self.seed }
    }

    pub fn piece(&self, range: &Range<usize>) -> Piece {
        self.region.piece(self.buffer.address() + range.start, range.len())
    }

    pub fn refill(&self) -> Result<()> {
        self.buffer.write(0, &self.pattern)
    }

    /// Compares the whole buffer with its own pattern and what should have arrived in it.
    pub fn verify(&self, arrivals: &[Arrival]) -> Result<(), Stop> {
        compare_twice(|| self.compare(arrivals)).map_err(Stop::Check)
    }

    fn compare(&self, arrivals: &[Arrival]) -> Result<(), Failure> {
        let mismatch = |what: String| Err(Failure::Mismatch(what));
        let mut found = self.buffer.read(0, self.pattern.len())?;
        for Arrival { seed, from, to } in arrivals {
            if found[to.clone()] != pattern(*seed, from + to.len())[*from..] {
                return mismatch(format!(
                    "{} does not hold the bytes that were sent to it",
                    self.name
                ));
            }
            found[to.clone()].copy_from_slice(&self.pattern[to.clone()]);
        }
        if found != self.pattern {
            return mismatch(format!("bytes of {} outside the transfers changed", self.name));
        }
        Ok(())
    }
}

pub fn remote_piece(memory: OfferedMemory, range: &Range<usize>) -> Piece {
    let iova = memory.iova.wrapping_add(range.start as u64);
    Piece { iova, length: range.len() as u32, lkey: 0, rkey: memory.rkey }
}
