//! Tests rails between nodes, whether two or thousands. Only this module owns a network socket.
//!
//! Every rank keeps one connection to the first node, which collects the records, decides who is tested
//! with whom, and passes the turns of each trial between the two. Rank 0 connects to itself.

mod exchange;
mod first_node;
mod handshake;
mod heartbeats;
mod hostlist;
mod launcher;
mod listener;
mod member;
mod messages;
pub mod schedule;
mod socket;
mod wire;

pub use first_node::FirstNode;
pub use launcher::{Address, JoinOptions, Membership, host_name};
pub use listener::Listener;
pub use member::Member;
pub use messages::Conclusion;

use crate::limits::Deadline;
use std::time::Duration;

/// How long a node waits for another.
#[derive(Clone, Copy)]
pub struct Waits {
    pub to_join: Duration,
    /// A node that is silent for this long is lost.
    pub for_a_message: Duration,
    pub deadline: Deadline,
}
