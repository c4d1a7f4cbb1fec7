//! One node's report as metrics.

use crate::judge::{NodeReport, Verdict};
use crate::output::json::{status_name, verdict_name};
use crate::output::metrics::{self, Family};
use anyhow::Result;
use std::io::Write;

pub fn metrics(mut out: impl Write, node: &NodeReport, ended_at: u64) -> Result<()> {
    let mut verdicts =
        Family::new("check_pair", "1 for each pair, with its verdict.", ["gpu", "nic", "verdict"]);
    let mut caveats = Family::new("check_caveats", "How many caveats a pair has.", ["gpu", "nic"]);
    let mut bandwidth = Family::new(
        "check_bandwidth_bytes_per_second",
        "A pair's measured payload rates, and its ceiling.",
        ["gpu", "nic", "kind"],
    );
    for judged in &node.pairs {
        let gpu = &*judged.pair.gpu.name();
        let nic = &*judged.pair.nic.name;
        verdicts.set([gpu, nic, verdict_name(judged.verdict)], 1.0);
        caveats.set([gpu, nic], judged.caveats.len() as f64);
        for (kind, rate) in judged.speed.iter().flat_map(metrics::bytes_per_second) {
            bandwidth.set([gpu, nic, kind], rate);
        }
    }
    let mut findings =
        Family::new("check_findings", "How many findings a device has.", ["gpu", "nic", "status"]);
    for finding in &node.findings {
        let [gpu, nic] =
            [finding.subject.gpu(), finding.subject.nic()].map(Option::unwrap_or_default);
        findings.add([gpu, nic, status_name(finding.status)], 1.0);
    }
    bandwidth.print(&mut out)?;
    caveats.print(&mut out)?;
    metrics::finding_codes(&mut out, "check", &node.findings)?;
    findings.print(&mut out)?;
    verdicts.print(&mut out)?;
    metrics::verdict(out, "check", node.verdict == Verdict::Pass, ended_at)
}
