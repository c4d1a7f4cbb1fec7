//! What the command prints: tables, JSON and metrics.

pub mod metrics;
pub mod report;
pub mod screen;
