//! An ordinary verbs program's parts: it knows nothing of the shim. The tests use them too.

pub mod bandwidth;
pub mod check;
mod nic;
mod port;
mod queue_pair;
mod region;
mod transport;

pub use nic::Nic;
pub use queue_pair::{NotConnected, Operation, QueuePair, TransferError};
pub use region::{
    ALL_RIGHTS, Binding, Piece, READ_AND_WRITE, RELAXED_ORDERING, REMOTE_ATOMIC, Region,
};
