//! A record as a file: one JSON object that says its format.

use super::Record;
use anyhow::{Context, Result, anyhow, bail, ensure};
use diagnosis::Size;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};

/// Format 2 only adds fields and variants to format 1, so the same types read both.
const FORMAT: u64 = 2;
/// This leaves 100 KiB for each node of the largest cluster.
const LARGEST: u64 = 1 << 30;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const NO_RECORD: &str = "it is no record from `check --save` or `doctor --save`";

#[derive(Serialize, Deserialize)]
struct Saved<R> {
    dmabuf_shim_record: u64,
    release: String,
    record: R,
}

pub fn write(out: impl Write, record: &Record) -> Result<()> {
    let release = env!("CARGO_PKG_VERSION").into();
    let mut out = BufWriter::new(out);
    serde_json::to_writer(&mut out, &Saved { dmabuf_shim_record: FORMAT, release, record })?;
    writeln!(out)?;
    Ok(out.flush()?)
}

pub fn read(file: File) -> Result<Record> {
    let too_large = || anyhow!("it is larger than {}, which no record is", Size(LARGEST));
    ensure!(file.metadata()?.len() <= LARGEST, too_large());
    let mut reader = BufReader::new(file).take(LARGEST + 1);
    // An endless stream of something else is turned down before it is read.
    let start = without_mark(reader.fill_buf()?).trim_ascii_start();
    ensure!(start.first().is_none_or(|&byte| byte == b'{'), NO_RECORD);
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST, too_large());
    parse(without_mark(&bytes))
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)
}

pub fn parse(bytes: &[u8]) -> Result<Record> {
    #[derive(Deserialize)]
    struct Heading {
        dmabuf_shim_record: Option<u64>,
        release: Option<String>,
    }
    let heading: Heading = match serde_json::from_slice(bytes) {
        Err(error) if error.is_eof() => {
            bail!("it is truncated: it ends after {} bytes", bytes.len())
        }
        parsed => parsed.context("it is damaged")?,
    };
    let format = heading.dmabuf_shim_record.context(NO_RECORD)?;
    ensure!(
        format <= FORMAT,
        "it has format {format}, from the newer release {:.40}, and this one reads up to format {FORMAT}. Upgrade dmabuf-shim",
        heading.release.unwrap_or_default()
    );
    let saved: Saved<Record> = serde_json::from_slice(bytes).context("it is damaged")?;
    ensure!(
        saved.record.is_consistent(),
        "it is damaged: it names a node or a device that it lacks"
    );
    Ok(saved.record)
}
