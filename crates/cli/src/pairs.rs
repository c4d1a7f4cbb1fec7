//! Chooses which GPU is tested with which NIC.

use crate::commands::options::Selection;
use crate::{WrongCall, hardware, sysfs};
use anyhow::{Result, anyhow, bail};
use diagnosis::pci::PciPath;
use gpu_memory::Vendor;
use jobs::{GpuProbe, NicProbe};
use std::cmp::Reverse;

#[derive(Clone)]
pub struct Pair {
    pub gpu: GpuProbe,
    pub nic: String,
}

impl Pair {
    /// The GPU's, then the NIC's.
    pub fn places(&self) -> (PciPath, PciPath) {
        (PciPath::of_gpu(self.gpu.pci_address.as_deref()), PciPath::of_nic(&self.nic))
    }
}

pub struct Chosen {
    pub pairs: Vec<Pair>,
    /// Those that the GPUs' traffic may use, whether or not they are in a pair.
    pub nics: Vec<String>,
}

pub fn choose(selection: &Selection) -> Result<Chosen> {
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
    let gpus = select("GPU", gpus, &selection.gpu, |gpu| {
        vec![gpu.id.to_string(), gpu.id.index.to_string()]
    })?;
    let named = select("NIC", nics, &selection.nic, |nic| vec![nic.name.clone()])?;
    // A NIC that is down or in front is tested only if it was named, or there is no other.
    let kept = match (selection.nic.is_empty(), selection.all_pairs) {
        (false, _) => named.iter().collect(),
        (true, true) => those_up(&named),
        (true, false) => back_end(&named, gpus.len()),
    };
    let nics: Vec<String> = kept.into_iter().map(|nic| nic.name.clone()).collect();
    let pairs = match selection.all_pairs {
        true => {
            let with_each = |gpu: GpuProbe| {
                nics.iter().map(move |nic| Pair { gpu: gpu.clone(), nic: nic.clone() })
            };
            gpus.into_iter().flat_map(with_each).collect()
        }
        false => nearest(&gpus, &nics),
    };
    Ok(Chosen { pairs, nics })
}

/// Of NICs that are equally near, each GPU gets the least used.
pub fn nearest(gpus: &[GpuProbe], nics: &[String]) -> Vec<Pair> {
    let mut pairs: Vec<Pair> = Vec::new();
    for gpu in gpus {
        let place = PciPath::of_gpu(gpu.pci_address.as_deref());
        let uses = |nic: &str| pairs.iter().filter(|pair| pair.nic == nic).count();
        let nearest = nics
            .iter()
            .min_by_key(|nic| (Reverse(place.nearness(&PciPath::of_nic(nic))), uses(nic)));
        pairs.extend(nearest.map(|nic| Pair { gpu: gpu.clone(), nic: nic.clone() }));
    }
    pairs
}

fn active_port(nic: &NicProbe) -> Option<u8> {
    nic.opened.as_ref().ok()?.active_port
}

fn those_up(nics: &[NicProbe]) -> Vec<&NicProbe> {
    let any_is_up = nics.iter().any(|nic| active_port(nic).is_some());
    nics.iter().filter(|nic| active_port(nic).is_some() == any_is_up).collect()
}

/// Leaves out front-end NICs: those slower than the fastest, and the one with the default route
/// if the GPUs have one each without it.
pub fn back_end(nics: &[NicProbe], gpu_count: usize) -> Vec<&NicProbe> {
    let mut nics = those_up(nics);
    let rate = |nic: &NicProbe| sysfs::link_rate(&nic.name, active_port(nic)?);
    let fastest = nics.iter().filter_map(|nic| rate(nic)).fold(0.0, f64::max);
    nics.retain(|nic| rate(nic).is_none_or(|rate| rate >= fastest));
    let others: Vec<_> =
        nics.iter().copied().filter(|nic| !sysfs::carries_default_route(&nic.name)).collect();
    if others.len() >= gpu_count.max(1) { others } else { nics }
}

fn find_gpus() -> Result<Vec<GpuProbe>> {
    let (mut gpus, mut problem) = (Vec::new(), anyhow!(hardware::NO_RUNTIME));
    for found in Vendor::ALL.into_iter().filter_map(hardware::gpus) {
        problem =
            found.map(|found| gpus.extend(found)).err().unwrap_or(anyhow!("the runtime sees none"));
    }
    if gpus.is_empty() { Err(problem.context("no GPU was found")) } else { Ok(gpus) }
}

fn find_nics() -> Result<Vec<NicProbe>> {
    hardware::libibverbs().map_err(|error| anyhow!("{error}. {}", hardware::INSTALL_VERBS))?;
    let nics = hardware::nics()?;
    match (&nics.listed[..], nics.left_out.first()) {
        ([], None) => bail!(hardware::NO_NIC),
        ([], Some((name, _))) => bail!(
            "the kernel has {name}, but libibverbs has no matching provider or device node for it"
        ),
        _ => Ok(nics.listed),
    }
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
