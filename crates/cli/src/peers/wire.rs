//! Carries messages between nodes, as lines of JSON that are bounded in length and in time.

use anyhow::{Result, anyhow, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const RUBBISH: &str = "the peer sent something that is not from `dmabuf-shim check`";
const LONGEST_LINE: usize = 32 << 10;

pub struct Wire {
    stream: BufReader<TcpStream>,
    /// How long one message may take.
    limit: Duration,
}

impl Wire {
    pub fn new(stream: TcpStream, limit: Duration) -> Self {
        Self { stream: BufReader::new(stream), limit }
    }

    /// Sends our message, and gives the peer's.
    pub fn swap<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<T> {
        self.send(ours);
        self.receive()
    }

    /// A failure to send shows at the next `receive`, where the peer's last message may tell more.
    pub fn send(&mut self, message: &impl Serialize) {
        let (stream, line) = (self.stream.get_mut(), format!("{}\n", serde_json::json!(message)));
        let _shows_on_receiving = stream
            .set_write_timeout(Some(self.limit))
            .and_then(|()| stream.write_all(line.as_bytes()));
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        let (deadline, mut line) = (Instant::now() + self.limit, Vec::new());
        while !line.ends_with(b"\n") {
            let left = deadline.saturating_duration_since(Instant::now());
            ensure!(
                !left.is_zero(),
                "the peer stalled: it sent no whole message in {:?}",
                self.limit
            );
            self.stream.get_ref().set_read_timeout(Some(left))?;
            let arrived = match self.stream.fill_buf() {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    continue;
                }
                Ok([]) | Err(_) => {
                    bail!("the peer closed the connection before the check was done")
                }
                Ok(arrived) => arrived,
            };
            let length =
                arrived.iter().position(|&byte| byte == b'\n').map_or(arrived.len(), |at| at + 1);
            line.extend(&arrived[..length]);
            self.stream.consume(length);
            ensure!(line.len() <= LONGEST_LINE, RUBBISH);
        }
        serde_json::from_slice(&line).map_err(|_| anyhow!(RUBBISH))
    }
}
