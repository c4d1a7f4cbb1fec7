//! Tests this node's rails with other nodes'. Only this module owns a network socket.

mod admission;
mod description;
mod exchange;
mod first_node;
mod handshake;
mod heartbeats;
mod hostlist;
mod launcher;
mod matching;
mod member;
mod messages;
mod rails;
mod schedule;
mod socket;
mod two_nodes;
mod wire;

pub use admission::Admission;
pub use description::{Description, Extras, Rail};
pub use exchange::{Fault, Participant, Turn};
pub use first_node::{FirstNode, Seat};
pub use launcher::{Address, Given, Membership, host_name};
pub use matching::RouteKind;
pub use member::Member;
pub use messages::{Assignment, Outcome, PairSpeed};
pub use rails::{ClusterRail, End, commonest, group_rails};
pub use schedule::{Evidence, Health, RouteResult, TestedRoute, Tester, test_rail};
pub use socket::Rendezvous;
pub use two_nodes::{Meeting, Round, TwoNodeRun};
