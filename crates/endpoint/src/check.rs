//! Moves bytes through a region and compares the whole buffer around it, since a region over the
//! wrong bytes reports success.

use crate::{Binding, Nic, Operation, Piece, QueuePair, Region, TransferError};
use diagnosis::Errno;
use gpu_memory::{Buffer, Host};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

#[derive(Debug)]
pub enum Failure {
    /// Says where the bytes went.
    Mismatch(String),
    /// The bytes were wrong when the transfer had completed, and right a little later.
    Late,
    Transfer(TransferError),
    /// The host buffer at the other end of the transfer would not register.
    Staging(Errno),
    Runtime(anyhow::Error),
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Runtime(error)
    }
}

/// Runs a comparison, and after a mismatch runs it again, to tell late bytes from wrong ones.
pub fn compare_twice(compare: impl Fn() -> Result<(), Failure>) -> Result<(), Failure> {
    const TIME_TO_ARRIVE: Duration = Duration::from_millis(100);
    match compare() {
        Err(Failure::Mismatch(what)) => {
            std::thread::sleep(TIME_TO_ARRIVE);
            Err(if compare().is_ok() { Failure::Late } else { Failure::Mismatch(what) })
        }
        other => other,
    }
}

/// Bytes in which no word repeats, so that misplaced ones can be traced.
pub fn pattern(first_word: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length.next_multiple_of(8)];
    for (chunk, index) in bytes.chunks_exact_mut(8).zip(0..) {
        let word = first_word.wrapping_add(index).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        chunk.copy_from_slice(&word.to_le_bytes());
    }
    bytes.truncate(length);
    bytes
}

/// A pattern that shares no word with an earlier one.
pub fn unique_bytes(length: usize) -> Vec<u8> {
    static NEXT_WORD: AtomicU64 = AtomicU64::new(1);
    pattern(NEXT_WORD.fetch_add(length.div_ceil(8) as u64, Relaxed), length)
}

/// `range` of `buffer`, which `region` claims to cover at `iova`.
pub struct Target<'a> {
    pub buffer: &'a Buffer<'a>,
    pub range: Range<usize>,
    pub region: &'a Region<'a>,
    pub iova: usize,
}

impl<'a> Target<'a> {
    pub fn new(buffer: &'a Buffer, range: Range<usize>, region: &'a Region) -> Self {
        Self { iova: buffer.address() + range.start, buffer, range, region }
    }

    /// An atomic works on the first eight bytes, which must be aligned.
    pub fn check(&self, pair: &QueuePair, operation: Operation) -> Result<(), Failure> {
        self.check_transfer(pair.nic, operation, |host, target| pair.run(operation, host, target))
    }

    /// `transfer` gets a piece of host memory and the target, and must leave both as `operation`
    /// from the first to the second would.
    pub fn check_transfer(
        &self,
        nic: &Nic,
        operation: Operation,
        transfer: impl FnOnce(Piece, Piece) -> Result<(), TransferError>,
    ) -> Result<(), Failure> {
        let length = if let Operation::FetchAndAdd(_) = operation { 8 } else { self.range.len() };
        let range = self.range.start..self.range.start + length;
        let before = unique_bytes(self.buffer.length());
        let payload = unique_bytes(length);
        let staging = Buffer::new(&Host, length)?;
        staging.write(0, &payload)?;
        self.buffer.write(0, &before)?;

        let host = Region::plain(nic, Binding::Linked, staging.address(), length, nic.rights())
            .map_err(Failure::Staging)?;
        transfer(host.piece(staging.address(), length), self.region.piece(self.iova, length))
            .map_err(Failure::Transfer)?;

        let old = &before[range.clone()];
        let (written, fetched) = match operation {
            Operation::Write | Operation::Send => (payload.clone(), &payload[..]),
            Operation::Read => (old.to_vec(), old),
            Operation::FetchAndAdd(addend) => {
                let value = u64::from_ne_bytes(old.try_into().expect("eight bytes"));
                (value.wrapping_add(addend).to_ne_bytes().to_vec(), old)
            }
        };
        let expected = Expected { before: &before, range, written: &written, fetched };
        compare_twice(|| {
            expected.compare(&self.buffer.read(0, before.len())?, &staging.read(0, length)?)
        })
    }
}

/// What a transfer must leave in the target's buffer, and in the host memory at its other end.
struct Expected<'a> {
    before: &'a [u8],
    range: Range<usize>,
    written: &'a [u8],
    fetched: &'a [u8],
}

impl Expected<'_> {
    fn compare(&self, after: &[u8], received: &[u8]) -> Result<(), Failure> {
        let &Self { before, ref range, written, fetched } = self;
        let stray = |what, found: Option<usize>, otherwise: &str| {
            Err(Failure::Mismatch(match found {
                Some(at) if at != range.start => {
                    format!("{what} offset {at:#x} of the allocation, not {:#x}", range.start)
                }
                Some(_) => "only the first bytes are right".into(),
                None => otherwise.into(),
            }))
        };
        if after[range.clone()] != *written {
            let unchanged = if after == before {
                "the GPU sees none of the written bytes"
            } else {
                "the written bytes are garbled"
            };
            return stray("the bytes landed at", position(after, written), unchanged);
        }
        if received != fetched {
            return stray(
                "the bytes were read from",
                position(before, received),
                "the bytes read are not in the allocation",
            );
        }
        match (0..before.len()).find(|at| !range.contains(at) && after[*at] != before[*at]) {
            Some(at) => Err(Failure::Mismatch(format!("the guard byte at offset {at:#x} changed"))),
            None => Ok(()),
        }
    }
}

fn position(haystack: &[u8], bytes: &[u8]) -> Option<usize> {
    let head = &bytes[..bytes.len().min(32)];
    haystack.windows(head.len()).position(|window| window == head)
}
