//! What two nodes say to each other: bounded lines of JSON, the same from both sides.

use super::Description;
use anyhow::{Result, anyhow, bail, ensure};
use jobs::Step;
use serde::{Deserialize, Serialize};
use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LONGEST_LINE: usize = 32 << 10;
const LONGEST_REASON: usize = 600;
pub const RUBBISH: &str = "the peer sent something that is not from `dmabuf-shim check`";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Every release must be able to read this one, to name a difference in versions. Release 0.2.0
    /// requires `pairs`.
    Hello {
        version: String,
        pairs: u8,
    },
    Node(Description),
    Step(Step),
    /// The sender's worker has ended the round, for this reason if it failed.
    End(Option<String>),
}

pub struct Wire {
    stream: BufReader<TcpStream>,
    /// How long one message may take.
    limit: Duration,
}

impl Wire {
    pub fn new(stream: TcpStream, limit: Duration) -> Self {
        Self { stream: BufReader::new(stream), limit }
    }

    pub fn greet(&mut self, ours: &Description) -> Result<Description> {
        self.send(&Message::Hello { version: VERSION.into(), pairs: 0 });
        let Message::Hello { version, .. } = self.receive()? else { bail!(RUBBISH) };
        ensure!(
            version == VERSION,
            "the peer runs version {version:.40?}, and this is {VERSION}. Install the same on both"
        );
        self.send(&Message::Node(ours.clone()));
        let Message::Node(theirs) = self.receive()? else { bail!(RUBBISH) };
        ensure!(theirs.nonce != ours.nonce, "the connection leads back to this same process");
        Ok(theirs)
    }

    /// A failure to send shows at the next `receive`, where the peer's last message may tell more.
    pub fn send(&mut self, message: &Message) {
        let (stream, line) = (self.stream.get_mut(), format!("{}\n", serde_json::json!(message)));
        let _shows_on_receiving = stream
            .set_write_timeout(Some(self.limit))
            .and_then(|()| stream.write_all(line.as_bytes()));
    }

    pub fn send_end(&mut self, failure: Option<String>) {
        self.send(&Message::End(
            failure.map(|reason| reason.chars().take(LONGEST_REASON).collect()),
        ));
    }

    /// If this node's worker ended early, one step of the peer's comes before its end.
    pub fn receive_end(&mut self) -> Result<Option<String>> {
        let mut message = self.receive()?;
        if let Message::Step(_) = message {
            message = self.receive()?;
        }
        let Message::End(failure) = message else { bail!(RUBBISH) };
        Ok(failure)
    }

    pub fn receive(&mut self) -> Result<Message> {
        let (deadline, mut line) = (Instant::now() + self.limit, Vec::new());
        while line.len() < LONGEST_LINE {
            let left = deadline.saturating_duration_since(Instant::now());
            ensure!(
                !left.is_zero(),
                "the peer stalled: it sent no whole message in {:?}",
                self.limit
            );
            self.stream.get_ref().set_read_timeout(Some(left))?;
            let mut byte = [0];
            match self.stream.read_exact(&mut byte) {
                Ok(()) if byte == *b"\n" => {
                    return serde_json::from_slice(&line).map_err(|_| anyhow!(RUBBISH));
                }
                Ok(()) => line.extend(byte),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => bail!("the peer closed the connection before the check was done"),
            }
        }
        bail!(RUBBISH)
    }
}
