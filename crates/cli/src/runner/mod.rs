//! Runs trials in worker processes, and records what happened without judging it.

mod exchange;
pub mod experiments;
pub mod loopback;
mod measured;
pub mod one_node;
mod remedy;
mod workers;

pub use exchange::Exchange;
pub use remedy::{MAPPING, MODE};
pub use workers::{LinkOptions, Task, Workers};
