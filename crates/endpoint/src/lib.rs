//! An ordinary verbs program's parts: it knows nothing of the shim. The tests use them too.

pub mod check;
mod nic;
mod queue_pair;
mod region;

pub use nic::{Nic, Port};
pub use queue_pair::{Address, Operation, QueuePair, TransferError};
pub use region::{ALL_RIGHTS, Binding, Piece, READ_AND_WRITE, Region};
