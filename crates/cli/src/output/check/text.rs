//! `check`'s judgement as tables, findings and a verdict.

use crate::judge::bandwidth::{Gbps, Speed};
use crate::judge::{JudgedPair, Judgement};
use crate::node::Host;
use crate::output::findings;
use crate::output::screen::{self, harmless};
use anyhow::Result;
use console::{Style, truncate_str};
use itertools::Itertools;
use std::io::Write;

/// With names cut to these widths, a row fits 100 columns.
const WIDEST_NIC: usize = 20;
const WIDEST_PEER: usize = 28;

/// `paint` gives a style the stream that `out` is.
pub fn table(
    mut out: impl Write,
    host: &Host,
    judgement: &Judgement,
    paint: fn(Style) -> Style,
) -> Result<()> {
    let in_words = |verdict| findings::verdict_in_words(verdict, paint);
    let has_peer = judgement.pairs.iter().any(|judged| judged.peer.is_some());
    let heading = format!("GPU\tNIC\tLINK\tPCIE\t{}RESULT", if has_peer { "PEER\t" } else { "" });
    let rows = judgement
        .pairs
        .iter()
        .map(|judged| format!("{}\t{}", cells(judged, has_peer), in_words(judged.verdict)));
    screen::table_to(&mut out, [heading].into_iter().chain(rows))?;
    writeln!(out)?;
    screen::table_to(&mut out, port_rows(host, judgement))?;
    writeln!(out)?;
    if judgement.pairs.iter().any(|judged| judged.speed.is_some()) {
        screen::table_to(&mut out, bandwidth_rows(judgement))?;
        writeln!(out)?;
    }
    findings::print(&mut out, &judgement.findings, paint)?;

    let count = judgement.pairs.iter().filter(|judged| judged.verdict == judgement.verdict).count();
    match count {
        0 => write!(out, "Verdict: {}, though no pair has failed.", in_words(judgement.verdict))?,
        _ => write!(
            out,
            "Verdict: {}, on {count} of {} pairs.",
            in_words(judgement.verdict),
            judgement.pairs.len()
        )?,
    }
    if !judgement.settings.is_empty() {
        write!(out, " Add:")?;
    }
    judgement.settings.iter().try_for_each(|(name, value)| write!(out, " {name}={value}"))?;
    Ok(writeln!(out)?)
}

fn cut(text: &str, width: usize) -> String {
    truncate_str(&harmless(text), width, "...").into_owned()
}

fn port_rows(host: &Host, judgement: &Judgement) -> Vec<String> {
    let mut rows = vec!["NIC\tMTU\tADDRESS".into()];
    for nic in judgement.pairs.iter().map(|judged| judged.pair.nic).unique_by(|nic| &nic.name) {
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

fn bandwidth_rows(judgement: &Judgement) -> Vec<String> {
    let mut rows = vec!["GPU\tNIC\tWRITE\tREAD\tHOST\tCEILING".into()];
    for JudgedPair { pair, speed, .. } in &judgement.pairs {
        let Some(Speed { measured, ceiling }) = *speed else { continue };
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
        cells.push(peer.as_ref().map_or("-".into(), |(host, rail)| {
            cut(&format!("{} of {host}", rail.name), WIDEST_PEER)
        }));
    }
    cells.join("\t")
}
