//! The doors: the ways in which a registration reaches a NIC.

pub mod kernel;
pub mod verbs;
