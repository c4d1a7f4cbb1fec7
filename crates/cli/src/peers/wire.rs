//! Carries messages between nodes, as lines of JSON that are bounded in length and in time.

use crate::limits::Deadline;
use crate::record::Loss;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const LONGEST_LINE: usize = 32 << 10;

pub struct Wire {
    reader: BufReader<TcpStream>,
    sender: Sender,
    /// How long one message may take to arrive.
    pub limit: Duration,
    deadline: Deadline,
}

/// The sending half of a wire, which threads may share.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<TcpStream>>);

impl Sender {
    /// A failure to send shows at the next `receive`, where the peer's last message may tell more.
    pub fn send(&self, message: &impl Serialize) {
        let line = serde_json::to_string(message).expect("every message has a JSON form") + "\n";
        let _shows_on_receiving =
            self.0.lock().expect("no holder panics").write_all(line.as_bytes());
    }
}

impl Wire {
    /// How long after the deadline a peer has to say what it saw until then.
    pub const GRACE: Duration = Duration::from_secs(2);

    pub fn new(stream: TcpStream, limit: Duration, deadline: Deadline) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(limit))?;
        let sender = Sender(Arc::new(Mutex::new(stream.try_clone()?)));
        Ok(Self {
            reader: BufReader::new(stream),
            sender,
            limit,
            deadline: deadline.later_by(Self::GRACE),
        })
    }

    pub fn sender(&self) -> Sender {
        self.sender.clone()
    }

    /// Ends the connection, though a `Sender` of it may live on.
    pub fn close(&self) {
        let _was_closed = self.reader.get_ref().shutdown(Shutdown::Both);
    }

    /// Sends our message, and gives the peer's.
    pub fn swap<T: Serialize + DeserializeOwned>(&mut self, ours: &T) -> Result<T, Loss> {
        self.send(ours);
        self.receive()
    }

    pub fn send(&self, message: &impl Serialize) {
        self.sender.send(message);
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<T, Loss> {
        self.receive_up_to(LONGEST_LINE)
    }

    pub fn receive_up_to<T: DeserializeOwned>(&mut self, longest: usize) -> Result<T, Loss> {
        let due = Instant::now() + self.limit;
        let mut line = Vec::new();
        while !line.ends_with(b"\n") {
            let left = self.deadline.cap(due.saturating_duration_since(Instant::now()));
            if left.is_zero() {
                let has_passed = self.deadline.has_passed();
                return Err(if has_passed { Loss::Deadline } else { Loss::Stalled(self.limit) });
            }
            self.reader.get_ref().set_read_timeout(Some(left)).map_err(|_| Loss::Closed)?;
            let arrived = match self.reader.fill_buf() {
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    continue;
                }
                Ok([]) | Err(_) => return Err(Loss::Closed),
                Ok(arrived) => arrived,
            };
            let length =
                arrived.iter().position(|&byte| byte == b'\n').map_or(arrived.len(), |at| at + 1);
            line.extend(&arrived[..length]);
            self.reader.consume(length);
            if line.len() > longest {
                return Err(Loss::MalformedMessage);
            }
        }
        serde_json::from_slice(&line).map_err(|_| Loss::MalformedMessage)
    }
}
