//! The first node's listener. It lets the ranks join, and collects each one's record. Any other
//! connection, such as a port scan's, is refused and changes nothing.

use super::heartbeats::Heartbeats;
use super::messages::{Answer, LONGEST_NODE_RECORD};
use super::wire::Wire;
use super::{Membership, Waits, handshake};
use crate::record::{Loss, NodeRecord};
use anyhow::{Context, Result};
use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(10);
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);
/// How many connections may be open beyond one for each rank. Further ones wait in the kernel's queue.
const MOST_STRAYS: usize = 64;
const MOST_REFUSALS_SHOWN: usize = 20;

/// What has come from one rank.
pub struct Received {
    pub host: Option<String>,
    pub checked: Result<(Wire, NodeRecord), Loss>,
}

pub struct Listener {
    socket: TcpListener,
    shared: Arc<Shared>,
}

struct Shared {
    membership: Membership,
    has_joined: Vec<AtomicBool>,
    /// The connections that have a thread.
    open: AtomicUsize,
    refusals: AtomicUsize,
    heartbeats: Heartbeats,
}

impl Listener {
    /// A name may resolve to a loopback address on its own host, so it stands for every address.
    pub fn for_cluster(membership: &Membership) -> Result<Self> {
        let addresses: Vec<IpAddr> = match membership.first_host.parse() {
            Ok(address) => vec![address],
            Err(_) => vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()],
        };
        let addresses =
            Vec::from_iter(addresses.into_iter().map(|ip| SocketAddr::new(ip, membership.port)));
        Self::listen(&*addresses, membership).with_context(|| {
            format!(
                "rank 0 cannot listen on {}; --first-node sets another address or port",
                membership.first_node()
            )
        })
    }

    /// Two nodes share no secret, so this listens at nothing but the address that the user gave.
    pub fn for_two_nodes(membership: &Membership) -> Result<Self> {
        let address = membership.first_node();
        Self::listen(&address, membership).with_context(|| format!("cannot listen on {address}"))
    }

    fn listen(addresses: impl ToSocketAddrs, membership: &Membership) -> Result<Self> {
        let listener = TcpListener::bind(addresses)?;
        listener.set_nonblocking(true)?;
        // The default backlog is too short for a cluster whose ranks all start at once.
        rustix::net::listen(&listener, (membership.nodes + MOST_STRAYS) as i32)?;
        allow_open_files(2 * (membership.nodes + MOST_STRAYS) as u64)?;
        let shared = Arc::new(Shared {
            membership: membership.clone(),
            has_joined: (0..membership.nodes).map(|_| AtomicBool::new(false)).collect(),
            open: AtomicUsize::new(0),
            refusals: AtomicUsize::new(0),
            heartbeats: Heartbeats::start(),
        });
        Ok(Self { socket: listener, shared })
    }

    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.socket.local_addr()?)
    }

    /// The membership with which rank 0 joins itself.
    pub fn own_membership(&self) -> Result<Membership> {
        let address = self.address()?;
        let ip = Some(address.ip()).filter(|ip| !ip.is_unspecified());
        let first_host = ip.unwrap_or(Ipv4Addr::LOCALHOST.into()).to_string();
        Ok(Membership { first_host, port: address.port(), ..self.shared.membership.clone() })
    }

    /// Gives what has come from each rank.
    pub(super) fn gather(self, waits: Waits) -> Vec<Received> {
        let Shared { membership: Membership { nodes, hosts, .. }, has_joined, open, .. } =
            &*self.shared;
        let start = Instant::now();
        let may_still_join = || {
            // Rank 0 joins only after it has read its inventory, which a short wait must not cut off.
            let for_own_rank =
                if has_joined[0].load(SeqCst) { Duration::ZERO } else { waits.for_a_message };
            start.elapsed() < waits.to_join.max(for_own_rank) && !waits.deadline.has_passed()
        };
        let joined = || has_joined.iter().filter(|rank| rank.load(SeqCst)).count();
        let (sender, receiver) = mpsc::channel();
        let mut by_rank = HashMap::new();
        while by_rank.len() < *nodes && (may_still_join() || by_rank.len() < joined()) {
            while open.load(SeqCst) < nodes + MOST_STRAYS
                && let Ok((stream, from)) = self.socket.accept()
            {
                let shared = self.shared.clone();
                let sender = sender.clone();
                open.fetch_add(1, SeqCst);
                thread::spawn(move || {
                    match shared.receive(stream, waits) {
                        Ok(received) => drop(sender.send(received)),
                        Err(error) => shared.show_refusal(from, &error),
                    }
                    shared.open.fetch_sub(1, SeqCst);
                });
            }
            by_rank.extend(receiver.recv_timeout(POLL));
        }
        let was_cut_off = waits.deadline.has_passed() && start.elapsed() < waits.to_join;
        let loss = if was_cut_off { Loss::Deadline } else { Loss::Absent(waits.to_join) };
        let absent =
            |rank| Received { host: hosts.get::<usize>(rank).cloned(), checked: Err(loss) };
        (0..*nodes).map(|rank| by_rank.remove(&rank).unwrap_or_else(|| absent(rank))).collect()
    }
}

impl Shared {
    fn receive(&self, stream: TcpStream, waits: Waits) -> Result<(usize, Received)> {
        let mut wire = Wire::new(stream, HANDSHAKE_LIMIT, waits.deadline)?;
        let take_rank = |rank: usize| !self.has_joined[rank].swap(true, SeqCst);
        let claim = handshake::accept(&mut wire, &self.membership, take_rank)?;
        self.heartbeats.add(wire.sender());
        wire.limit = waits.for_a_message;
        let node = await_record(&mut wire).inspect_err(|_| wire.close());
        Ok((
            claim.rank,
            Received { host: Some(claim.host), checked: node.map(|node| (wire, node)) },
        ))
    }

    fn show_refusal(&self, from: SocketAddr, error: &anyhow::Error) {
        match self.refusals.fetch_add(1, SeqCst) {
            ..MOST_REFUSALS_SHOWN => eprintln!("refused a connection from {from}: {error}"),
            MOST_REFUSALS_SHOWN => eprintln!("further refused connections are not shown"),
            _ => {}
        }
    }
}

fn await_record(wire: &mut Wire) -> Result<NodeRecord, Loss> {
    loop {
        match wire.receive_up_to(LONGEST_NODE_RECORD)? {
            Answer::Working => {}
            Answer::Checked(node) if node.is_consistent() => return Ok(*node),
            _ => return Err(Loss::MalformedMessage),
        }
    }
}

/// Raises the soft limit, which is often 1,024, if the connections need more.
fn allow_open_files(for_connections: u64) -> Result<()> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    const FOR_WORKERS: u64 = 256;
    let limit = getrlimit(Resource::Nofile);
    let needed = for_connections + FOR_WORKERS;
    if limit.current.is_some_and(|current| current < needed) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit })
            .with_context(|| format!("rank 0 needs {needed} open files; raise `ulimit -Hn`"))?;
    }
    Ok(())
}
