//! What two nodes say to each other in `check`: short lines of JSON, the same from both sides.

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv6Addr, TcpStream};
use std::time::{Duration, Instant};

const LONGEST_LINE: usize = 4096;
const LONGEST_REASON: usize = 600;
const RUBBISH: &str = "the peer sent something that is not from `dmabuf-shim check`";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Every release must be able to read this one, to name a difference in versions.
    Hello {
        version: String,
        pairs: u8,
    },
    Offer(Offer),
    /// The sender has finished a step that the other side must wait for.
    Ready,
    Failed(String),
}

/// A queue pair, and scratch memory of a size that both sides know.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Offer {
    pub lid: u16,
    pub gid: Option<Ipv6Addr>,
    pub mtu: u32,
    pub queue_pair: u32,
    pub iova: u64,
    pub rkey: u32,
    /// Of the pattern that fills it.
    pub seed: u64,
}

pub struct Wire {
    pub stream: TcpStream,
    /// How long one message may take.
    pub limit: Duration,
}

impl Wire {
    pub fn send(&self, message: &Message) -> Result<()> {
        self.stream.set_write_timeout(Some(self.limit))?;
        Ok((&self.stream).write_all(format!("{}\n", serde_json::json!(message)).as_bytes())?)
    }

    pub fn send_failure(&self, reason: &str) -> Result<()> {
        self.send(&Message::Failed(reason.chars().take(LONGEST_REASON).collect()))
    }

    /// `expected` picks out the kind of message that is due.
    pub fn swap<T>(&self, ours: &Message, expected: fn(Message) -> Option<T>) -> Result<T> {
        // If the peer has gone, what it said last or the end of the stream tells more.
        let _shows_on_receiving = self.send(ours);
        match serde_json::from_slice(&self.read_line()?) {
            Ok(Message::Failed(reason)) => {
                bail!("the peer failed: {}", reason.replace(char::is_control, " "))
            }
            theirs => theirs.ok().and_then(expected).ok_or_else(|| anyhow!(RUBBISH)),
        }
    }

    /// Returns once both sides have come this far.
    pub fn meet(&self) -> Result<()> {
        self.swap(&Message::Ready, |message| matches!(message, Message::Ready).then_some(()))
    }

    /// A byte at a time, since the command and its workers take turns on the stream.
    fn read_line(&self) -> Result<Vec<u8>> {
        let (deadline, mut line) = (Instant::now() + self.limit, Vec::new());
        while line.len() < LONGEST_LINE {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                bail!("the peer stalled: it sent no whole message in {:?}", self.limit);
            }
            self.stream.set_read_timeout(Some(left))?;
            let mut byte = [0];
            match (&self.stream).read_exact(&mut byte) {
                Ok(()) if byte == *b"\n" => return Ok(line),
                Ok(()) => line.extend(byte),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => bail!("the peer closed the connection before the check was done"),
            }
        }
        bail!(RUBBISH)
    }
}
