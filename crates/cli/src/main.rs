//! The `dmabuf-shim` command. It links neither libibverbs nor a GPU library, so it starts anywhere.
//!
//! `node`, `runner` and `peers` collect a `record`, as `plan` directs. `judge` turns that into a report,
//! and `output` shows the report. `commands` wires them together.

mod child;
mod clients;
mod commands;
mod install;
mod judge;
mod limits;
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
