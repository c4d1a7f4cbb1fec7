//! Chooses which GPU is tested with which NIC.

use super::Options;
use crate::{WrongCall, hardware};
use anyhow::{Result, anyhow, bail, ensure};
use diagnosis::pci::Place;
use gpu_memory::Vendor;
use jobs::GpuFacts;
use jobs::{GpuId, NicFacts};
use std::cmp::Reverse;

pub fn choose(options: &Options) -> Result<Vec<(GpuId, String)>> {
    let (gpus, nics) = match (find_gpus(), find_nics()) {
        (Ok(gpus), Ok(nics)) => (gpus, nics),
        (gpus, nics) => {
            let problems: Vec<_> = [gpus.err(), nics.err()]
                .iter()
                .flatten()
                .map(|error| format!("{error:#}."))
                .collect();
            bail!("{} Run `dmabuf-shim doctor` for more.", problems.join(" Also, "));
        }
    };
    let gpus = select("GPU", gpus, &options.gpu, |gpu| {
        vec![gpu.id.to_string(), gpu.id.index.to_string()]
    })?;
    let mut nics = select("NIC", nics, &options.nic, |nic| vec![nic.name.clone()])?;
    // A NIC that is down gets a row that says so only if it was named, or there is no other.
    let is_up = |nic: &NicFacts| nic.opened.as_ref().is_ok_and(|open| open.active_port.is_some());
    if options.nic.is_empty() && nics.iter().any(is_up) {
        nics.retain(is_up);
    }

    let mut pairs: Vec<(GpuId, String)> = Vec::new();
    for gpu in gpus {
        let place = Place::of_gpu(gpu.pci_address.as_deref());
        let uses = |nic: &NicFacts| pairs.iter().filter(|(_, name)| *name == nic.name).count();
        let nearest = nics
            .iter()
            .min_by_key(|nic| (Reverse(place.nearness(&Place::of_nic(&nic.name))), uses(nic)));
        let chosen =
            if options.all_pairs { nics.iter().collect() } else { Vec::from_iter(nearest) };
        pairs.extend(chosen.into_iter().map(|nic| (gpu.id, nic.name.clone())));
    }
    Ok(pairs)
}

fn find_gpus() -> Result<Vec<GpuFacts>> {
    let (mut gpus, mut problem) = (Vec::new(), anyhow!(hardware::NO_RUNTIME));
    for found in Vendor::ALL.into_iter().filter_map(hardware::gpus) {
        problem =
            found.map(|found| gpus.extend(found)).err().unwrap_or(anyhow!("the runtime sees none"));
    }
    if gpus.is_empty() { Err(problem.context("no GPU was found")) } else { Ok(gpus) }
}

fn find_nics() -> Result<Vec<NicFacts>> {
    hardware::libibverbs().map_err(|error| anyhow!("{error}. {}", hardware::INSTALL_VERBS))?;
    let nics = hardware::nics()?;
    ensure!(!nics.is_empty(), hardware::NO_NIC);
    Ok(nics)
}

/// Keeps the items that were asked for by any of their names, or all if none was.
fn select<T>(
    kind: &str,
    mut items: Vec<T>,
    wanted: &[String],
    names: fn(&T) -> Vec<String>,
) -> Result<Vec<T>, WrongCall> {
    let answers_to = |item: &T, wanted: &String| {
        names(item).iter().any(|name| name.eq_ignore_ascii_case(wanted.trim()))
    };
    if let Some(unknown) =
        wanted.iter().find(|wanted| !items.iter().any(|item| answers_to(item, wanted)))
    {
        let present: Vec<_> = items.iter().map(|item| names(item).remove(0)).collect();
        return Err(WrongCall(format!(
            "there is no {kind} {unknown:?}. This node has: {}",
            present.join(", ")
        )));
    }
    items.retain(|item| wanted.is_empty() || wanted.iter().any(|wanted| answers_to(item, wanted)));
    Ok(items)
}
