//! The tests that need no VM: the real libraries, over mock GPUs and mock verbs.

mod abi;
mod binaries;
mod cuda;
mod entry_points;
mod field_reports;
mod refusals;
mod rocm;
mod settings;
mod transfers;
