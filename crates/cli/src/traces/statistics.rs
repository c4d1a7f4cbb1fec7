//! Reads the statistics that the library keeps in a running process. That process may be changing them,
//! and may be hostile, so the file is copied and never mapped, and every length in it is bounded.

use diagnosis::statistics::*;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::thread::sleep;
use std::time::Duration;

const WORD: usize = size_of::<u64>();
const ATTEMPTS: u32 = 100;
const PAUSE: Duration = Duration::from_micros(200);
/// No name or sentence of the library's is longer than this many characters, nor any path.
const LONGEST_TEXT: usize = 4096;

#[derive(Serialize)]
pub struct Row {
    pub gpu: String,
    pub nic: String,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Default)]
pub struct Statistics {
    pub settings: BTreeMap<String, String>,
    pub rows: Vec<Row>,
    pub last_cause: Option<LastCause>,
}

pub enum Unread {
    /// The library has made the file, and has yet to write it.
    Blank,
    NewerFormat,
    Damaged,
}

/// A process that is stopped in the middle of a change would never give a settled copy. The last one
/// is taken then, in which one row may be half changed.
pub fn read(file: &File) -> Result<Statistics, Unread> {
    let sequence = || words(file, SEQUENCE_AT, 1).map(|words| words[0]);
    for _ in 1..ATTEMPTS {
        let before = sequence()?;
        let copy = copy(file);
        let is_settled = before.is_multiple_of(2) && sequence()? == before;
        if is_settled || matches!(copy, Err(Unread::NewerFormat)) {
            return copy;
        }
        sleep(PAUSE);
    }
    copy(file)
}

fn bytes(file: &File, word: usize, length: usize) -> Result<Vec<u8>, Unread> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, (word * WORD) as u64).map_err(|_| Unread::Damaged)?;
    Ok(bytes)
}

fn words(file: &File, at: usize, count: usize) -> Result<Vec<u64>, Unread> {
    let bytes = bytes(file, at, count * WORD)?;
    Ok(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
}

fn copy(file: &File) -> Result<Statistics, Unread> {
    let header = words(file, 0, ROWS_AT)?;
    match header[FORMAT_AT] {
        0 => return Err(Unread::Blank),
        FORMAT => {}
        _ => return Err(Unread::NewerFormat),
    }
    let length = header[DESCRIPTION_LENGTH_AT].min(((FILE_WORDS - DESCRIPTION_AT) * WORD) as u64);
    let json = bytes(file, DESCRIPTION_AT, length as usize)?;
    let description = serde_json::from_slice(&json).ok().filter(is_within_bounds);
    let Description { settings, pairs, last_cause } = description.ok_or(Unread::Damaged)?;
    let words = words(file, ROWS_AT, pairs.len() * Counts::WORDS)?;
    let rows = pairs.into_iter().zip(words.as_chunks().0);
    let rows = rows.map(|((gpu, nic), words)| Row { gpu, nic, counts: Counts::from_words(*words) });
    Ok(Statistics { settings, rows: rows.collect(), last_cause })
}

fn is_within_bounds(Description { settings, pairs, last_cause }: &Description) -> bool {
    let of_settings = settings.iter().flat_map(|(name, value)| [name, value]);
    let of_pairs = pairs.iter().flat_map(|(gpu, nic)| [gpu, nic]);
    let of_cause = last_cause.iter().flat_map(|cause| {
        [&cause.code, &cause.reason, &cause.cure, &cause.nic].into_iter().chain(&cause.gpu)
    });
    let mut texts = of_settings.chain(of_pairs).chain(of_cause);
    pairs.len() <= MOST_PAIRS && texts.all(|text| text.chars().count() <= LONGEST_TEXT)
}
