//! `--listen` and `--connect`: the two nodes take their pairs in step, a worker for each round.

use super::Options;
use super::verdict::{Answer, Finding, Line};
use crate::attempt::{Placement, conclude, explain};
use crate::child::Child;
use crate::pairs::Pair;
use anyhow::{Context, Result, bail, ensure};
use jobs::wire::{Message, Wire};
use jobs::{CaseResult, Job};
use std::io::{ErrorKind, Read};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const RETRY: Duration = Duration::from_millis(50);
const PARTING: Duration = Duration::from_secs(1);

pub fn host_and_port(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => {
            Ok(text.trim().into())
        }
        _ => Err("give a host and a port, such as 10.0.0.1:7471"),
    }
}

pub fn check(options: &Options, pairs: &[Pair]) -> Result<Vec<Line>> {
    let our_count = u8::try_from(pairs.len())
        .context("two nodes test at most 255 pairs; use --gpu or --nic")?;
    let wait = Duration::from_secs(options.wait.into());
    let stream = match options.listen {
        Some(address) => accept(address, wait)?,
        None => connect(options.connect.as_deref().unwrap_or_default(), wait)?,
    };
    let wire = Wire { stream, limit: options.selection.limit() };
    let hello = Message::Hello { version: VERSION.into(), pairs: our_count };
    let (version, their_count) = wire.swap(&hello, |message| match message {
        Message::Hello { version, pairs } => Some((version, pairs)),
        _ => None,
    })?;
    ensure!(
        version == VERSION,
        "the peer runs version {version:.40?}, and this is {VERSION}. Install the same on both"
    );

    let mut lines = Vec::new();
    // The node with fewer pairs goes round again.
    for pair in pairs.iter().cycle().take(our_count.max(their_count).into()) {
        eprintln!("checking {} with {}", pair.gpu.id, pair.nic);
        let (line, failure) = round(options, &wire, pair)?;
        lines.push(line);
        if let Some(reason) = failure {
            part(&wire, &reason);
            break;
        }
    }
    Ok(lines)
}

/// With the reason, if it failed on either node.
fn round(options: &Options, wire: &Wire, pair: &Pair) -> Result<(Line, Option<String>)> {
    let job = Job::Exchange {
        gpu: pair.gpu.id,
        link: options.selection.link(&pair.nic),
        limit: wire.limit,
    };
    let child = Child::for_job(&job)?.under_shim([])?.with_input(wire.stream.try_clone()?);
    // Longer than the worker waits for the peer, so that it gets to name a stall.
    let attempt = conclude(child.run(2 * wire.limit, |_| ())?);
    let failure = match attempt.result {
        CaseResult::DataOk => wire.meet().err().map(|error| error.to_string()),
        CaseResult::SetupFailed => Some(attempt.detail.clone()),
        _ => Some(explain(pair, &attempt)),
    };
    let mut line = Line::new(pair);
    match &failure {
        Some(reason) => line.conclude(Answer::Fail, reason),
        None => line.conclude(Answer::Pass, "the bytes are right on both nodes."),
    }
    line.trials.push(Finding { trial: "two_nodes", attempt, placement: Placement::Unknown });
    Ok((line, failure))
}

/// To close with input unread would reset the connection, and the peer could lose the reason.
fn part(wire: &Wire, reason: &str) {
    let _may_have_gone = wire.send_failure(reason).and_then(|()| {
        wire.stream.shutdown(Shutdown::Write)?;
        wire.stream.set_read_timeout(Some(PARTING))?;
        Ok((&wire.stream).read(&mut [0; 8192])?)
    });
}

/// Stops listening once one peer has come.
fn accept(address: SocketAddr, wait: Duration) -> Result<TcpStream> {
    let listener =
        TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
    eprintln!("listening on {} for {wait:?}", listener.local_addr()?);
    listener.set_nonblocking(true)?;
    let deadline = Instant::now() + wait;
    while Instant::now() < deadline {
        match listener.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(RETRY),
            accepted => return Ok(accepted?.0),
        }
    }
    bail!("no peer connected in {wait:?}; --wait sets that limit")
}

/// Tries again until the time is up, so either node may start first.
fn connect(peer: &str, wait: Duration) -> Result<TcpStream> {
    let addresses: Vec<_> =
        peer.to_socket_addrs().with_context(|| format!("cannot find {peer:?}"))?.collect();
    let deadline = Instant::now() + wait;
    for address in addresses.iter().cycle() {
        match TcpStream::connect_timeout(address, wait.min(Duration::from_secs(5))) {
            Ok(stream) => return Ok(stream),
            Err(_) if Instant::now() < deadline => thread::sleep(RETRY),
            Err(error) => bail!("cannot connect to {peer} in {wait:?}: {error}"),
        }
    }
    bail!("{peer:?} has no address")
}
