//! The `dmabuf-shim` command. It links neither libibverbs nor a GPU library, so it starts anywhere.
//!
//! Data flows one way, and each step imports only earlier ones: `node`, `plan`, `runner`, `peers`,
//! `judge`, `output`. `commands` wires them together.

mod child;
mod clients;
mod commands;
mod explanation;
mod install;
mod judge;
mod node;
mod output;
mod parallel;
mod peers;
mod plan;
mod record;
mod runner;
mod sysfs;
mod traces;
mod wrong_call;

fn main() -> std::process::ExitCode {
    commands::main()
}
