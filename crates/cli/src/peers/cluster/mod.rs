//! `check --cluster`. Every rank keeps one connection to the first node, which decides who is tested
//! with whom and passes the turns of each trial between the two. Rank 0 connects to itself.

mod admission;
mod first_node;
mod handshake;
mod heartbeats;
mod hostlist;
mod launcher;
mod member;
mod messages;
mod rails;
mod schedule;

pub use admission::Admission;
pub use first_node::{FirstNode, Seat};
pub use launcher::{Address, Given, Membership, host_name};
pub use member::Member;
pub use messages::{Assignment, Outcome, PairSpeed};
pub use rails::{ClusterRail, End, commonest, group_rails};
pub use schedule::{Evidence, Health, RouteResult, TestedRoute, Tester, test_rail};
