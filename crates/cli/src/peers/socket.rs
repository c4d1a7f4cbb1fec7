//! Connects to the first node, which may start later than this one.

use anyhow::{Context, Result, anyhow, bail};
use std::net::{TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

const RETRY: Duration = Duration::from_millis(200);
const ONE_ATTEMPT: Duration = Duration::from_secs(5);

pub fn connect(peer: &str, wait: Duration) -> Result<TcpStream> {
    let deadline = Instant::now() + wait;
    loop {
        match connect_once(peer, wait.clamp(RETRY, ONE_ATTEMPT)) {
            Ok(stream) => return Ok(stream),
            Err(_) if Instant::now() < deadline => thread::sleep(RETRY),
            Err(error) => bail!("cannot connect to {peer} in {wait:?}: {error:#}"),
        }
    }
}

/// The name is looked up at each attempt, because a pod's name resolves only once that pod is up.
fn connect_once(peer: &str, limit: Duration) -> Result<TcpStream> {
    let mut failure = anyhow!("its name has no address");
    for address in peer.to_socket_addrs().context("its name does not resolve")? {
        match TcpStream::connect_timeout(&address, limit) {
            // With no listener on a local port, the kernel may give the socket that very port.
            Ok(stream) if stream.local_addr()? == stream.peer_addr()? => {
                failure = anyhow!("nothing listens there, and the socket connected to itself");
            }
            Ok(stream) => return Ok(stream),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}
