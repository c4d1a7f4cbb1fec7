//! Tests this node's rails with other nodes'. Only this module owns a network socket.

pub mod cluster;
mod description;
mod exchange;
mod matching;
mod socket;
mod two_nodes;
mod wire;

pub use description::{Description, Extras, Rail};
pub use exchange::{Fault, Participant, Turn};
pub use matching::RouteKind;
pub use socket::Rendezvous;
pub use two_nodes::{Meeting, Round, TwoNodeRun};
