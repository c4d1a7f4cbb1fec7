//! What this node has.

pub mod gpu_probe;
