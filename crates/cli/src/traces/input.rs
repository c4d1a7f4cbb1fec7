//! Reads trace files, a line at a time.

use super::summary::Summary;
use crate::wrong_call::WrongCall;
use anyhow::{Result, bail};
use diagnosis::trace::{Record, VERSION};
use flate2::bufread::MultiGzDecoder;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

/// Real lines are about 300 bytes.
const LONGEST_LINE: u64 = 16 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const GZIP: &[u8] = b"\x1f\x8b";

/// `path` is a file, a folder of files, or `-`. A file in a folder that cannot be read is noted in
/// the summary, so that it does not hide the others.
pub fn read(path: &Path, summary: &mut Summary) -> Result<()> {
    if !path.is_dir() {
        return read_file(path, summary);
    }
    let files = files_in(path).map_err(|error| cannot_read(path, error))?;
    let mut has_trace = false;
    let mut errors = Vec::new();
    for file in files {
        match read_file(&file, summary) {
            Ok(()) => has_trace = true,
            Err(error) => errors.push(error.to_string()),
        }
    }
    if !has_trace {
        errors.push(format!(
            "the folder {path:?} holds no trace file; folders inside it are not searched"
        ));
    }
    summary.unreadable.extend(errors);
    Ok(())
}

fn cannot_read(path: &Path, error: io::Error) -> WrongCall {
    WrongCall(format!("cannot read {path:?}: {error}"))
}

fn read_file(file: &Path, summary: &mut Summary) -> Result<()> {
    let unreadable = match file.as_os_str() == "-" {
        true => read_stream(io::stdin(), summary),
        false => File::open(file).and_then(|input| read_stream(input, summary)),
    };
    match unreadable.map_err(|error| cannot_read(file, error))? {
        Some(why) => bail!("no line of {file:?} can be read: {why}"),
        None => Ok(()),
    }
}

fn read_stream(input: impl Read, summary: &mut Summary) -> io::Result<Option<String>> {
    let mut input = BufReader::new(input);
    match input.fill_buf()?.starts_with(GZIP) {
        true => read_lines(BufReader::new(MultiGzDecoder::new(input)), summary),
        false => read_lines(input, summary),
    }
}

/// A link that leads nowhere counts as a file, so that it is named as unreadable.
fn files_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let is_file = entry.path().is_file() || !entry.path().exists();
        if is_file && !entry.file_name().as_encoded_bytes().starts_with(b".") {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

/// If there are lines and none can be read, returns what is wrong with the first.
fn read_lines(mut input: impl BufRead, summary: &mut Summary) -> io::Result<Option<String>> {
    let mut line = Vec::new();
    let mut has_record = false;
    let mut first_fault = None;
    while (&mut input).take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
        let text = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&line).trim_ascii();
        let is_overlong = line.len() as u64 == LONGEST_LINE && !line.ends_with(b"\n");
        if is_overlong {
            input.skip_until(b'\n')?;
        }
        match if is_overlong { Err("a line is longer than 16 KiB".into()) } else { parse(text) } {
            Ok(record) => {
                summary.add(&record);
                has_record = true;
            }
            Err(_) if text.is_empty() => {}
            Err(fault) => {
                summary.skipped_lines += 1;
                first_fault.get_or_insert(fault);
            }
        }
        line.clear();
    }
    Ok(first_fault.filter(|_| !has_record))
}

fn parse(line: &[u8]) -> Result<Record, String> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_slice::<Record>(line) {
        Ok(record) if record.version == VERSION => Ok(record),
        parsed => Err(match (serde_json::from_slice(line), parsed.err()) {
            (Ok(Versioned { version }), _) if version != VERSION => {
                format!("it has format {version}, and this release reads {VERSION}")
            }
            (_, error) => {
                let error = error.map(|error| error.to_string()).unwrap_or_default();
                format!(
                    "a trace is JSON lines in UTF-8, plain or compressed with gzip ({error:.200})"
                )
            }
        }),
    }
}
