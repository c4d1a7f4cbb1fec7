//! The first node's listener. It admits the ranks, and collects each one's check of itself.

use super::heartbeats::Heartbeats;
use super::messages::Answer;
use super::{Membership, handshake};
use crate::peers::Description;
use crate::peers::wire::{RUBBISH, Wire};
use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(10);
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// How many connections may be open beyond one for each rank. Further ones wait in the kernel's queue.
const MOST_STRAYS: usize = 64;
const MOST_REFUSALS_SHOWN: usize = 20;
const LONGEST_REPORT: usize = 1 << 20;
const MOST_RAILS: usize = 256;

/// A rank that has joined, and its check of itself unless it was lost before the end of that.
pub struct Arrival<Report> {
    pub host: String,
    pub checked: Result<(Wire, Description, Report)>,
}

pub struct Admission {
    listener: TcpListener,
    shared: Arc<Shared>,
}

struct Shared {
    membership: Membership,
    is_seated: Vec<AtomicBool>,
    /// The connections that have a thread.
    open: AtomicUsize,
    refusals: AtomicUsize,
    heartbeats: Heartbeats,
}

impl Admission {
    /// A name may resolve to a loopback address on its own host, so it stands for every address.
    pub fn listen(membership: &Membership) -> Result<Self> {
        let addresses: Vec<IpAddr> = match membership.first_host.parse() {
            Ok(address) => vec![address],
            Err(_) => vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()],
        };
        let addresses =
            Vec::from_iter(addresses.into_iter().map(|ip| SocketAddr::new(ip, membership.port)));
        let listener = TcpListener::bind(&*addresses).with_context(|| {
            format!(
                "rank 0 cannot listen on {}; --first-node sets another address or port",
                membership.first_node()
            )
        })?;
        listener.set_nonblocking(true)?;
        // The default backlog is too short for a cluster whose ranks all start at once.
        rustix::net::listen(&listener, (membership.nodes + MOST_STRAYS) as i32)?;
        allow_open_files(2 * (membership.nodes + MOST_STRAYS) as u64)?;
        let shared = Arc::new(Shared {
            membership: membership.clone(),
            is_seated: (0..membership.nodes).map(|_| AtomicBool::new(false)).collect(),
            open: AtomicUsize::new(0),
            refusals: AtomicUsize::new(0),
            heartbeats: Heartbeats::start(),
        });
        Ok(Self { listener, shared })
    }

    /// The membership with which rank 0 joins itself.
    pub fn own_membership(&self) -> Result<Membership> {
        let address = self.listener.local_addr()?.ip();
        let address = if address.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { address };
        Ok(Membership { first_host: address.to_string(), ..self.shared.membership.clone() })
    }

    /// Gives each rank's arrival. It waits `wait` for ranks to join, and `limit` for one that is silent.
    pub(super) fn gather<Report: DeserializeOwned + Send + 'static>(
        self,
        wait: Duration,
        limit: Duration,
    ) -> Vec<Option<Arrival<Report>>> {
        let (deadline, nodes) = (Instant::now() + wait, self.shared.membership.nodes);
        let (sender, receiver) = mpsc::channel();
        let (mut arrivals, mut arrived) = (Vec::from_iter((0..nodes).map(|_| None)), 0);
        let seated = || self.shared.is_seated.iter().filter(|seat| seat.load(SeqCst)).count();
        while arrived < nodes && (Instant::now() < deadline || arrived < seated()) {
            while self.shared.open.load(SeqCst) < nodes + MOST_STRAYS
                && let Ok((stream, from)) = self.listener.accept()
            {
                let (shared, sender) = (self.shared.clone(), sender.clone());
                shared.open.fetch_add(1, SeqCst);
                thread::spawn(move || {
                    match shared.receive(stream, limit) {
                        Ok(arrival) => drop(sender.send(arrival)),
                        Err(error) => shared.show_refusal(from, &error),
                    }
                    shared.open.fetch_sub(1, SeqCst);
                });
            }
            if let Ok((rank, arrival)) = receiver.recv_timeout(POLL) {
                (arrivals[rank], arrived) = (Some(arrival), arrived + 1);
            }
        }
        arrivals
    }
}

impl Shared {
    fn receive<Report: DeserializeOwned>(
        &self,
        stream: TcpStream,
        limit: Duration,
    ) -> Result<(usize, Arrival<Report>)> {
        let mut wire = Wire::new(stream, HANDSHAKE_LIMIT)?;
        let take_seat = |rank: usize| !self.is_seated[rank].swap(true, SeqCst);
        let claim = handshake::admit(&mut wire, &self.membership, take_seat)?;
        self.heartbeats.add(wire.sender());
        wire.limit = limit;
        let checked = match await_report(&mut wire) {
            Ok((description, report)) => Ok((wire, description, report)),
            Err(error) => {
                wire.close();
                Err(error)
            }
        };
        Ok((claim.rank, Arrival { host: claim.host, checked }))
    }

    fn show_refusal(&self, from: SocketAddr, error: &anyhow::Error) {
        match self.refusals.fetch_add(1, SeqCst) {
            ..MOST_REFUSALS_SHOWN => eprintln!("refused a connection from {from}: {error}"),
            MOST_REFUSALS_SHOWN => eprintln!("further refused connections are not shown"),
            _ => {}
        }
    }
}

fn await_report<Report: DeserializeOwned>(wire: &mut Wire) -> Result<(Description, Report)> {
    loop {
        match wire.receive_up_to(LONGEST_REPORT)? {
            Answer::Working => {}
            Answer::Checked(description, _) if description.rails.len() > MOST_RAILS => {
                bail!("it has more than {MOST_RAILS} rails")
            }
            Answer::Checked(description, report) => return Ok((*description, report)),
            _ => bail!(RUBBISH),
        }
    }
}

/// Raises the soft limit, which is often 1,024, if the connections need more.
fn allow_open_files(for_connections: u64) -> Result<()> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    const FOR_WORKERS: u64 = 256;
    let (limit, needed) = (getrlimit(Resource::Nofile), for_connections + FOR_WORKERS);
    if limit.current.is_some_and(|current| current < needed) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit })
            .with_context(|| format!("rank 0 needs {needed} open files; raise `ulimit -Hn`"))?;
    }
    Ok(())
}
