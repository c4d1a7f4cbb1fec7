//! `dmabuf-shim report`.

use crate::{WrongCall, exit_code, screen};
use anyhow::Result;
use diagnosis::Cause;
use diagnosis::trace::{Ending, Record, Route, VERSION};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;
use std::process::ExitCode;

/// Real lines are about 250 bytes.
const LONGEST_LINE: u64 = 16 << 10;
/// Keeps memory flat whatever the input holds.
const MOST_GROUPS: usize = 10_000;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Sum up trace files by process, NIC and GPU.
#[derive(clap::Args)]
#[command(after_help = "Example:
  dmabuf-shim run --trace shim.jsonl -- ./my-program
  dmabuf-shim report shim.jsonl

Exits 1 if a registration failed, or if nothing was rewritten.")]
pub struct Options {
    /// Files written through DMABUF_SHIM_TRACE; - is standard input
    #[arg(required = true)]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Default, Serialize)]
struct Counts {
    rewritten: u64,
    plain: u64,
    repaired: u64,
    failed: u64,
}

impl Counts {
    fn add(&mut self, record: &Record) {
        *match (record.outcome, record.route) {
            (Ending::Failed, _) => &mut self.failed,
            (Ending::Ok, Route::Dmabuf) => &mut self.rewritten,
            (Ending::Ok, Route::Plain) => &mut self.plain,
            (Ending::Ok, Route::Repair) => &mut self.repaired,
        } += 1;
    }
}

#[derive(Default, Serialize)]
struct Groups(BTreeMap<String, Counts>);

impl Groups {
    fn add(&mut self, name: &str, record: &Record) {
        let has_room = self.0.len() < MOST_GROUPS || self.0.contains_key(name);
        self.0.entry(if has_room { name } else { "(others)" }.into()).or_default().add(record);
    }
}

#[derive(Default, Serialize)]
struct Summary {
    total: Counts,
    by_process: Groups,
    by_nic: Groups,
    by_gpu: Groups,
    by_cause: Groups,
    skipped_lines: u64,
    notes: Vec<&'static str>,
}

impl Summary {
    fn read(&mut self, input: impl Read) -> io::Result<()> {
        let (mut input, mut line) = (BufReader::new(input), Vec::new());
        while (&mut input).take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
            let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii();
            if line.len() as u64 == LONGEST_LINE && !line.ends_with(b"\n") {
                input.skip_until(b'\n')?;
                self.skipped_lines += 1;
            } else if let Some(record) = serde_json::from_slice::<Record>(text)
                .ok()
                .filter(|record| record.version == VERSION)
            {
                self.add(&record);
            } else if !text.is_empty() {
                self.skipped_lines += 1;
            }
            line.clear();
        }
        Ok(())
    }

    fn add(&mut self, record: &Record) {
        self.total.add(record);
        self.by_process.add(&record.pid.to_string(), record);
        self.by_nic.add(&record.nic, record);
        self.by_gpu.add(record.gpu.as_deref().unwrap_or("host"), record);
        if let Some(cause) = &record.cause {
            self.by_cause.add(cause, record);
        }
    }

    fn why_nothing_was_rewritten(&self) -> Vec<&'static str> {
        match self.total {
            Counts { rewritten: 1.., .. } => vec![],
            Counts { failed: 1.., .. } => vec!["registration failed, for the causes listed"],
            Counts { repaired: 1.., .. } => {
                vec!["the program uses dma-buf itself, and the shim only repaired its offsets"]
            }
            Counts { plain: 1.., .. } => vec![
                "plain registration accepted the GPU memory: peer memory works here, and the shim is not needed",
            ],
            _ if self.skipped_lines > 0 => vec![
                "no line is a whole trace line: is this a trace, in UTF-8, from this release or an earlier one?",
            ],
            _ => vec![
                "the program uses dma-buf itself, or copies through the host because it found no peer-memory driver",
                "it loads libibverbs with RTLD_DEEPBIND or dlmopen, which bypass the shim",
                "LD_PRELOAD or DMABUF_SHIM_TRACE did not reach the worker processes, or the mode is off",
                "it has not registered GPU memory yet: some clients wait for the first transfer",
            ],
        }
    }

    fn print(&self) -> io::Result<()> {
        let row = |name: &str, Counts { rewritten, plain, repaired, failed }: &Counts| {
            format!("{}\t{rewritten}\t{plain}\t{repaired}\t{failed}", name.escape_debug())
        };
        let mut rows =
            vec!["\trewritten\tleft to plain\trepaired\tfailed".into(), row("total", &self.total)];
        for (kind, groups) in [
            ("process", &self.by_process),
            ("NIC", &self.by_nic),
            ("GPU", &self.by_gpu),
            ("cause", &self.by_cause),
        ] {
            rows.extend(
                groups.0.iter().map(|(name, counts)| row(&format!("{kind} {name}"), counts)),
            );
        }
        screen::table(rows)?;
        for cause in self.by_cause.0.keys().filter_map(|code| Cause::from_code(code)) {
            screen::line(format_args!(
                "\n{}: {}. {}.",
                cause.code(),
                cause.explanation(),
                cause.cure()
            ))?;
        }
        if self.skipped_lines > 0 {
            screen::line(format_args!(
                "\nLines skipped as torn, overlong or of an unknown format: {}",
                self.skipped_lines
            ))?;
        }
        if !self.notes.is_empty() {
            screen::line(format_args!(
                "\nNothing was rewritten. Likely reasons:\n- {}",
                self.notes.join("\n- ")
            ))?;
        }
        Ok(())
    }
}

pub fn run(options: Options) -> Result<ExitCode> {
    let mut summary = Summary::default();
    for path in &options.files {
        let read = if path.as_os_str() == "-" {
            summary.read(io::stdin())
        } else {
            File::open(path).and_then(|file| summary.read(file))
        };
        read.map_err(|error| WrongCall(format!("cannot read {path:?}: {error}")))?;
    }
    summary.notes = summary.why_nothing_was_rewritten();
    if options.json { screen::json(&summary) } else { summary.print() }?;
    Ok(exit_code(summary.total.failed == 0 && summary.total.rewritten + summary.total.repaired > 0))
}
