//! One node's report as tables, findings and a verdict.

use crate::judge::bandwidth::{Gbps, Speed};
use crate::judge::{JudgedPair, NodeReport};
use crate::output::findings;
use crate::output::screen::{self, Stream, harmless};
use crate::plan::Pair;
use anyhow::Result;
use console::truncate_str;
use itertools::Itertools;
use std::io::Write;

/// With names cut to these widths, a row fits 100 columns.
const WIDEST_NIC: usize = 20;
const WIDEST_PEER: usize = 28;

pub fn table(mut out: Stream, node: &NodeReport) -> Result<()> {
    let in_words = move |verdict| findings::verdict_in_words(out, verdict);
    if !node.pairs.is_empty() {
        let has_peer = node.pairs.iter().any(|judged| judged.peer.is_some());
        let heading =
            format!("GPU\tNIC\tLINK\tPCIE\t{}RESULT", if has_peer { "PEER\t" } else { "" });
        let row = |judged: &JudgedPair| {
            format!("{}\t{}", cells(judged, has_peer), in_words(judged.verdict))
        };
        screen::table_to(out, [heading].into_iter().chain(node.pairs.iter().map(row)))?;
        writeln!(out)?;
        screen::table_to(out, port_rows(node))?;
        writeln!(out)?;
    }
    if node.pairs.iter().any(|judged| judged.speed.is_some()) {
        screen::table_to(out, bandwidth_rows(node))?;
        writeln!(out)?;
    }
    findings::print(out, &node.findings)?;

    let count = node.pairs.iter().filter(|judged| judged.verdict == node.verdict).count();
    match count {
        0 => write!(out, "Verdict: {}, though no pair has failed.", in_words(node.verdict))?,
        _ => write!(
            out,
            "Verdict: {}, on {count} of {} pairs.",
            in_words(node.verdict),
            node.pairs.len()
        )?,
    }
    if !node.settings.is_empty() {
        write!(out, " Add:")?;
    }
    node.settings
        .iter()
        .try_for_each(|(name, value)| write!(out, " {}={}", harmless(name), harmless(value)))?;
    Ok(writeln!(out)?)
}

fn cut(text: &str, width: usize) -> String {
    truncate_str(&harmless(text), width, "...").into_owned()
}

fn port_rows(node: &NodeReport) -> Vec<String> {
    let mut rows = vec!["NIC\tMTU\tADDRESS".into()];
    for JudgedPair { host, pair: Pair { nic, .. }, .. } in
        node.pairs.iter().unique_by(|judged| &judged.pair.nic.name)
    {
        let Some(port) = nic.port() else { continue };
        let address = match nic.gid(&host.fabric) {
            Some(gid) => format!("GID {gid}"),
            None if port.needs_gid => "-".into(),
            None => format!("LID {} (InfiniBand)", port.lid),
        };
        rows.push(format!("{}\t{}\t{address}", cut(&nic.name, WIDEST_NIC), port.mtu));
    }
    rows
}

fn bandwidth_rows(node: &NodeReport) -> Vec<String> {
    let mut rows = vec!["GPU\tNIC\tWRITE\tREAD\tHOST\tCEILING".into()];
    for JudgedPair { pair, speed, .. } in &node.pairs {
        let Some(Speed { measured, ceiling, .. }) = *speed else { continue };
        let rates =
            [Some(measured.gpu_write), Some(measured.gpu_read), Some(measured.host_write), ceiling];
        let cells =
            rates.map(|rate| rate.map_or("-".into(), |rate| format!("{} Gb/s", Gbps(rate))));
        rows.push(format!(
            "{}\t{}\t{}",
            pair.gpu.name(),
            cut(&pair.nic.name, WIDEST_NIC),
            cells.join("\t")
        ));
    }
    rows
}

fn cells(JudgedPair { pair, peer, .. }: &JudgedPair, has_peer: bool) -> String {
    let rate = match pair.nic.rate {
        Some(rate) => format!("{rate} Gb/s"),
        None => (if pair.nic.is_active { "-" } else { "down" }).into(),
    };
    let pcie = pair.nic.place.links.first().map_or("-".into(), |link| link.trained.to_string());
    let mut cells = vec![pair.gpu.name(), cut(&pair.nic.name, WIDEST_NIC), rate, pcie];
    if has_peer {
        cells.push(peer.as_ref().map_or("-".into(), |end| {
            cut(&format!("{} of {}", end.nic.name, end.inventory.host.name), WIDEST_PEER)
        }));
    }
    cells.join("\t")
}
