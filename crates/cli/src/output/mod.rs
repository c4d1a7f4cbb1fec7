//! What the command prints: tables, JSON and metrics.

pub mod brief;
pub mod check;
pub mod cluster;
pub mod doctor;
pub mod findings;
mod json;
pub mod loopback;
pub mod metrics;
pub mod report;
pub mod screen;
pub mod status;
