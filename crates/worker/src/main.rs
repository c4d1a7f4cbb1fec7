//! The worker does one job for the `dmabuf-shim` command. It is a program of its own
//! because it links libibverbs, and because a job may crash or hang.

mod bandwidth;
mod cache;
mod case;
mod connection;
mod exchange;
mod flush;
mod measure;
mod numa;
mod scratch;
mod sweep;

use anyhow::{Context, Result};
use endpoint::{Binding, Nic, Region};
use jobs::{Job, NicProbe, OpenNic, QueueLimits};
use serde::Serialize;

fn main() -> Result<()> {
    let job = std::env::args().nth(1).and_then(|job| serde_json::from_str(&job).ok());
    match job.context("this program is run by the `dmabuf-shim` command")? {
        Job::ListNics { port, ports, left_alone } => {
            let names = Nic::names().into_iter().filter(|name| !left_alone.contains(name));
            list_nics(names, |name| ports.get(&name.to_lowercase()).copied().or(port));
        }
        Job::Case { case, gpu, link, size } => {
            measure::run(link.patience, |measurement| {
                case::run(case, gpu, &link, size, measurement)
            });
        }
        Job::Cache { gpu, links, size } => {
            let patience = links.first().context("the job names no NIC")?.patience;
            measure::run(patience, |measurement| cache::run(gpu, &links, size, measurement));
        }
        Job::Exchange { gpu, link } => {
            measure::run(link.patience, |measurement| exchange::run(gpu, &link, measurement));
        }
        Job::Experiment { link, role } => {
            measure::run(link.patience, |measurement| {
                exchange::experiment(&link, role, measurement)
            });
        }
        Job::Bandwidth { gpu, link, role } => {
            measure::run(link.patience, |measurement| {
                bandwidth::run(gpu, &link, role, measurement)
            });
        }
        Job::Sweep { goal, gpu, nic, cap } => sweep::run(goal, gpu, &nic, cap)?,
    }
    Ok(())
}

/// On a line of its own, whatever a GPU runtime may have printed before it.
fn answer(value: &impl Serialize) {
    println!("\n{}", serde_json::json!(value));
}

/// Each NIC is announced before it has the chance to hang.
fn list_nics(names: impl Iterator<Item = String>, port_of: impl Fn(&str) -> Option<u8>) {
    let mut probes = Vec::new();
    for (index, name) in names.enumerate() {
        probes.push(NicProbe { name: name.clone(), opened: None });
        answer(&probes);
        let opened = inspect(&name, port_of(&name));
        probes[index].opened = Some(opened.map_err(|error| error.to_string()));
    }
    answer(&probes);
}

fn inspect(name: &str, port: Option<u8>) -> Result<OpenNic> {
    Nic::open(name).and_then(|nic| {
        let limits = nic.limits()?;
        let attributes = nic.attributes()?;
        let port = nic.active_port(port).ok();
        Ok(OpenNic {
            has_active_port: port.is_some() || nic.first_active_port()?.is_some(),
            port,
            max_mr_size: limits.max_mr_size,
            has_atomics: limits.has_atomics,
            abilities: nic.abilities,
            queues: Some(QueueLimits {
                shared_receive_queues: attributes.max_srq as u32,
                reads_in_flight: attributes.max_qp_rd_atom.min(attributes.max_qp_init_rd_atom)
                    as u32,
                depth: attributes.max_qp_wr as u32,
            }),
            dmabuf_probe_errno: Region::dmabuf(&nic, Binding::Linked, (-1, 0), 0, 4096, 1)
                .err()
                .map_or(0, |errno| errno.0),
        })
    })
}
