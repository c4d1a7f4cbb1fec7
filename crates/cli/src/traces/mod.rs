//! Reads trace files, and sums them up.

pub mod input;
pub mod process;
mod stale;
pub mod summary;
