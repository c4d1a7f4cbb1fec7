//! What the library did: in trace files, and in a running process.

pub mod input;
pub mod process;
mod stale;
pub mod statistics;
pub mod summary;
