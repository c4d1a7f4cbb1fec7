//! Prometheus's text format, as node-exporter's textfile collector reads it.

use super::json::status_name;
use crate::judge::Finding;
use crate::judge::bandwidth::Speed;
use anyhow::Result;
use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use std::collections::BTreeMap;
use std::io::Write;

/// One metric, with a series for each set of label values.
///
/// The prometheus crate's own vectors are not used, because they hash the values with nothing
/// between them, and so merge `node1` and `1mlx` with `node11` and `mlx`.
pub struct Family<const LABELS: usize> {
    header: MetricFamily,
    labels: [&'static str; LABELS],
    series: BTreeMap<[String; LABELS], f64>,
}

impl<const LABELS: usize> Family<LABELS> {
    /// A name that ends in `_total` makes a counter, and any other a gauge.
    pub fn new(name: &str, help: &str, labels: [&'static str; LABELS]) -> Self {
        let mut header = MetricFamily::default();
        header.set_name(format!("dmabuf_shim_{name}"));
        header.set_help(help.into());
        header.set_field_type(if name.ends_with("_total") {
            MetricType::COUNTER
        } else {
            MetricType::GAUGE
        });
        Self { header, labels, series: BTreeMap::new() }
    }

    pub fn add(&mut self, labels: [&str; LABELS], value: f64) {
        *self.series.entry(labels.map(label_value)).or_default() += value;
    }

    pub fn set(&mut self, labels: [&str; LABELS], value: f64) {
        self.series.insert(labels.map(label_value), value);
    }

    /// Prints nothing if there is no series.
    pub fn print(mut self, mut out: impl Write) -> Result<()> {
        if self.series.is_empty() {
            return Ok(());
        }
        let series =
            self.series.into_iter().map(|(values, value)| sample(&self.labels, &values, value));
        self.header.set_metric(series.collect());
        Ok(out.write_all(TextEncoder::new().encode_to_string(&[self.header])?.as_bytes())?)
    }
}

/// The encoder escapes a newline, and no other control character.
fn label_value(text: &str) -> String {
    text.replace(|each: char| each.is_control() && each != '\n', " ")
}

/// The encoder takes the counter or the gauge, as the family's type says.
fn sample(names: &[&str], values: &[String], value: f64) -> Metric {
    let mut labels = Vec::new();
    for (&name, text) in BTreeMap::from_iter(names.iter().zip(values)) {
        let mut label = LabelPair::default();
        label.set_name(name.into());
        label.set_value(text.clone());
        labels.push(label);
    }
    let mut metric = Metric::from_label(labels);
    let mut gauge = Gauge::default();
    let mut counter = Counter::default();
    gauge.set_value(value);
    counter.set_value(value);
    metric.set_gauge(gauge);
    metric.set_counter(counter);
    metric
}

/// Prints a gauge with no labels.
pub fn value(out: impl Write, name: &str, help: &str, value: f64) -> Result<()> {
    let mut family = Family::new(name, help, []);
    family.set([], value);
    family.print(out)
}

/// Prints whether the subject, `check`, `cluster` or `doctor`, has passed, and when.
pub fn verdict(mut out: impl Write, subject: &str, passes: bool, ended_at: u64) -> Result<()> {
    value(&mut out, &format!("{subject}_pass"), "1 for a pass.", u8::from(passes).into())?;
    value(out, &format!("{subject}_timestamp_seconds"), "When the check ended.", ended_at as f64)
}

/// Prints how many findings of each code the devices of one node have.
pub fn finding_codes(out: impl Write, subject: &str, findings: &[Finding]) -> Result<()> {
    let name = format!("{subject}_finding_codes");
    let mut codes =
        Family::new(&name, "How many findings have each code.", ["code", "gpu", "nic", "status"]);
    for Finding { code, subject, status, .. } in findings {
        let [gpu, nic] = [subject.gpu(), subject.nic()].map(Option::unwrap_or_default);
        codes.add([code.name(), gpu, nic, status_name(*status)], 1.0);
    }
    codes.print(out)
}

/// Each of a pair's rates with its label, in the unit that Prometheus asks for.
pub fn bytes_per_second(&Speed { measured, ceiling, .. }: &Speed) -> Vec<(&'static str, f64)> {
    let mut rates = vec![
        ("write", measured.gpu_write),
        ("read", measured.gpu_read),
        ("host", measured.host_write),
        ("host_read", measured.host_read),
    ];
    rates.extend(ceiling.map(|ceiling| ("ceiling", ceiling)));
    rates.into_iter().map(|(kind, gbps)| (kind, (gbps * 1e9 / 8.0).round())).collect()
}
