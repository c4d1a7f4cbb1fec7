//! Standard output. `console` leaves colour out unless it is a terminal.

use serde::Serialize;
use std::fmt::Display;
use std::io::{self, Write};
use tabwriter::TabWriter;

pub fn json(value: &impl Serialize) -> io::Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

pub fn table(rows: impl IntoIterator<Item = String>) -> io::Result<()> {
    table_to(io::stdout(), rows)
}

/// Aligns rows whose cells are separated by tabs.
pub fn table_to(mut out: impl Write, rows: impl IntoIterator<Item = String>) -> io::Result<()> {
    let mut table = TabWriter::new(Vec::new()).ansi(true);
    rows.into_iter().try_for_each(|row| writeln!(table, "{row}"))?;
    let aligned = table.into_inner().map_err(|error| io::Error::other(error.to_string()))?;
    String::from_utf8_lossy(&aligned)
        .lines()
        .try_for_each(|row| writeln!(out, "{}", row.trim_end()))
}

/// Names come from drivers and from peers, and must not steer the terminal.
pub fn harmless(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A variant as JSON spells it, so that the two kinds of output cannot disagree.
pub fn name_of(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().into()
}
