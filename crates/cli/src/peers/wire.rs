//! Carries messages between nodes, as lines of JSON that are bounded in length and in time.

use anyhow::{Result, anyhow, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const RUBBISH: &str = "the peer sent something that is not from `dmabuf-shim check`";
const LONGEST_LINE: usize = 32 << 10;

pub struct Wire {
    reader: BufReader<TcpStream>,
    sender: Sender,
    /// How long one message may take to arrive.
    pub limit: Duration,
}

/// The sending half of a wire, which threads may share.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<TcpStream>>);

impl Sender {
    /// A failure to send shows at the next `receive`, where the peer's last message may tell more.
    pub fn send(&self, message: &impl Serialize) {
        let line = format!("{}\n", serde_json::json!(message));
        let _shows_on_receiving =
            self.0.lock().expect("no holder panics").write_all(line.as_bytes());
    }
}

impl Wire {
    pub fn new(stream: TcpStream, limit: Duration) -> Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(limit))?;
        let sender = Sender(Arc::new(Mutex::new(stream.try_clone()?)));
        Ok(Self { reader: BufReader::new(stream), sender, limit })
    }

    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// Ends the connection, though a `Sender` of it may live on.
    pub fn close(&self) {
        let _was_closed = self.reader.get_ref().shutdown(Shutdown::Both);
    }

    /// Sends our message, and gives the peer's.
    pub fn swap<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<T> {
        self.send(ours);
        self.receive()
    }

    pub fn send(&self, message: &impl Serialize) {
        self.sender.send(message);
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.receive_up_to(LONGEST_LINE)
    }

    pub fn receive_up_to<T: DeserializeOwned>(&mut self, longest: usize) -> Result<T> {
        let (deadline, mut line) = (Instant::now() + self.limit, Vec::new());
        while !line.ends_with(b"\n") {
            let left = deadline.saturating_duration_since(Instant::now());
            ensure!(
                !left.is_zero(),
                "the peer stalled: it sent no whole message in {:?}",
                self.limit
            );
            self.reader.get_ref().set_read_timeout(Some(left))?;
            let arrived = match self.reader.fill_buf() {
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
            self.reader.consume(length);
            ensure!(line.len() <= longest, RUBBISH);
        }
        serde_json::from_slice(&line).map_err(|_| anyhow!(RUBBISH))
    }
}
