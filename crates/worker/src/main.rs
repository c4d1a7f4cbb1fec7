//! `dmabuf-shim-loopback`: does one job for the `dmabuf-shim` command. It is a program of its own
//! because it links libibverbs, and because a job may crash or hang.

mod case;
mod sweep;

use anyhow::{Context, Result};
use endpoint::{Binding, Nic, Region};
use jobs::{Job, NicFacts, OpenNic};
use serde::Serialize;

fn main() -> Result<()> {
    let job = std::env::args().nth(1).and_then(|job| serde_json::from_str(&job).ok());
    match job.context("this program is run by `dmabuf-shim loopback` and `dmabuf-shim doctor`")? {
        Job::ListNics => answer(&Nic::names().into_iter().map(inspect).collect::<Vec<_>>()),
        Job::Case { case, gpu, link, size } => case::run(case, gpu, &link, size),
        Job::Sweep { goal, gpu, nic, cap } => sweep::run(goal, gpu, &nic, cap)?,
    }
    Ok(())
}

/// On a line of its own, whatever a GPU runtime may have printed before it.
fn answer(value: &impl Serialize) {
    println!("\n{}", serde_json::json!(value));
}

fn inspect(name: String) -> NicFacts {
    let opened = Nic::open(&name).and_then(|nic| {
        Ok(OpenNic {
            active_port: nic.first_active_port()?.map(|port| port.number),
            max_mr_size: nic.attributes()?.max_mr_size,
            dmabuf_probe_errno: Region::dmabuf(&nic, Binding::Linked, (-1, 0), 0, 4096, 1)
                .err()
                .map_or(0, |errno| errno.0),
        })
    });
    NicFacts { name, opened: opened.map_err(|error| error.to_string()) }
}
