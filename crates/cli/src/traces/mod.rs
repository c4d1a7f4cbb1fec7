//! Reads trace files, and sums them up.

pub mod input;
mod stale;
pub mod summary;
