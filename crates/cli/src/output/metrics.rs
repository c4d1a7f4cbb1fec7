//! Prometheus's text format, as node-exporter's textfile collector reads it.

use crate::judge::bandwidth::Speed;
use anyhow::Result;
use prometheus::{CounterVec, Encoder, GaugeVec, Opts, Registry, TextEncoder};

#[derive(Default)]
pub struct Metrics(Registry);

impl Metrics {
    pub fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        let gauge = GaugeVec::new(Opts::new(name, help).namespace("dmabuf_shim"), labels)?;
        self.0.register(Box::new(gauge.clone()))?;
        Ok(gauge)
    }

    pub fn counter(&self, name: &str, help: &str, labels: &[&str]) -> Result<CounterVec> {
        let counter = CounterVec::new(Opts::new(name, help).namespace("dmabuf_shim"), labels)?;
        self.0.register(Box::new(counter.clone()))?;
        Ok(counter)
    }

    /// A gauge with no labels.
    pub fn value(&self, name: &str, help: &str, value: f64) -> Result<()> {
        self.gauge(name, help, &[])?.with_label_values::<&str>(&[]).set(value);
        Ok(())
    }

    pub fn print(&self, mut out: impl std::io::Write) -> Result<()> {
        Ok(TextEncoder::new().encode(&self.0.gather(), &mut out)?)
    }
}

/// Each of a pair's rates with its label, in the unit that Prometheus asks for.
pub fn bytes_per_second(&Speed { measured, ceiling }: &Speed) -> Vec<(&'static str, f64)> {
    let mut rates = vec![
        ("write", measured.gpu_write),
        ("read", measured.gpu_read),
        ("host", measured.host_write),
        ("host_read", measured.host_read),
    ];
    rates.extend(ceiling.map(|ceiling| ("ceiling", ceiling)));
    rates.into_iter().map(|(kind, gbps)| (kind, (gbps * 1e9 / 8.0).round())).collect()
}
