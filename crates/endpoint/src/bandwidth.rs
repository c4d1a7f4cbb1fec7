//! Streams RDMA requests as `ib_write_bw` does, and times them.

use crate::{Operation, Piece, QueuePair, TransferError};
use std::time::{Duration, Instant};

pub const QUEUE_PAIRS: usize = 4;
/// How many requests each queue pair has in flight at full speed.
pub const DEPTH: u32 = 128;
const MESSAGE: u32 = 64 << 10;
const LARGEST_BATCH: usize = 16;
const WARM_UP: Duration = Duration::from_millis(50);
const TIMED: Duration = Duration::from_millis(500);

pub struct Streamed {
    /// The payload, over the time from the first post to the last completion, in 10^9 bits a second.
    pub gbps: f64,
    /// How many bytes of the two pieces, from their start, were moved at least once.
    pub covered: usize,
}

/// Moves messages between two pieces of equal length, going round them as often as time allows.
pub fn measure(
    pairs: &[QueuePair],
    operation: Operation,
    local: Piece,
    remote: Piece,
) -> Result<Streamed, TransferError> {
    let mut stream = Stream { pairs, operation, local, remote, posted: 0, completed: 0 };
    stream.run_for(WARM_UP)?;
    let start = Instant::now();
    let before = stream.completed;
    stream.run_for(TIMED)?;
    let bits = 8.0 * f64::from(MESSAGE) * (stream.completed - before) as f64;
    let covered = (stream.posted * MESSAGE as usize).min(local.length as usize);
    Ok(Streamed { gbps: bits / start.elapsed().as_secs_f64() / 1e9, covered })
}

struct Stream<'a> {
    pairs: &'a [QueuePair<'a>],
    operation: Operation,
    local: Piece,
    remote: Piece,
    posted: usize,
    completed: usize,
}

impl Stream<'_> {
    /// Posts for this long, and then waits for all that it has posted.
    fn run_for(&mut self, duration: Duration) -> Result<(), TransferError> {
        let mut in_flight = vec![0; self.pairs.len()];
        let mut batch = Vec::new();
        let start = Instant::now();
        let mut last_completion = Instant::now();
        let mut is_posting = true;
        while is_posting || self.completed < self.posted {
            let before = self.completed;
            for (pair, in_flight) in self.pairs.iter().zip(&mut in_flight) {
                let room = self.window().saturating_sub(*in_flight).min(LARGEST_BATCH);
                if is_posting && room > 0 {
                    batch.clear();
                    batch
                        .extend((self.posted..self.posted + room).map(|index| self.message(index)));
                    pair.post(self.operation, &batch)?;
                    self.posted += room;
                    *in_flight += room;
                }
                let arrived = pair.poll()?;
                self.completed += arrived;
                *in_flight -= arrived;
            }
            let now = Instant::now();
            is_posting = now - start < duration;
            if self.completed > before {
                last_completion = now;
            } else if now - last_completion > self.pairs[0].patience {
                return Err(TransferError::NoCompletion);
            } else {
                // Soft-RoCE needs the CPU. On an idle core this returns at once.
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    /// The window grows with the completions, because full queues would take a slow link minutes
    /// to drain. A link of 100 Gb/s reaches the full depth during the warm-up.
    fn window(&self) -> usize {
        (self.completed / (4 * self.pairs.len())).clamp(1, DEPTH as usize)
    }

    fn message(&self, index: usize) -> (Piece, Piece) {
        let slots = u64::from(self.local.length / MESSAGE);
        let offset = index as u64 % slots * u64::from(MESSAGE);
        let slot = |piece: Piece| Piece {
            iova: piece.iova.wrapping_add(offset),
            length: MESSAGE,
            ..piece
        };
        (slot(self.local), slot(self.remote))
    }
}
