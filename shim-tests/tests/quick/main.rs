//! The tests that need no VM: the real libraries, over mock GPUs and mock verbs.

mod abi;
mod binaries;
mod budget;
mod concurrency;
mod cuda;
mod cuda_conformance;
mod entry_points;
mod faults;
mod field_reports;
mod hangs;
mod harness;
mod loader;
mod neighbours;
mod properties;
mod real_rocr;
mod refusals;
mod repair;
mod rocm;
mod rocm_conformance;
mod settings;
mod transfers;
