//! Standard output and standard error. `console` leaves colour out unless the stream is a terminal.

use console::{Style, Term};
use serde::Serialize;
use std::fmt::Display;
use std::io::{self, Write};
use tabwriter::TabWriter;

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

impl Stream {
    pub fn paint(self, style: Style) -> Style {
        match self {
            Self::Stdout => style,
            Self::Stderr => style.for_stderr(),
        }
    }

    /// The number of columns, if this is a terminal.
    pub fn width(self) -> Option<usize> {
        let terminal = match self {
            Self::Stdout => Term::stdout(),
            Self::Stderr => Term::stderr(),
        };
        terminal.size_checked().map(|(_, columns)| columns.into())
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Stdout => io::stdout().write(bytes),
            Self::Stderr => io::stderr().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    json_to(Stream::Stdout, value)
}

/// JSON itself escapes only the control characters below the space, and a terminal obeys the later ones too.
pub fn json_to(mut out: Stream, value: &impl Serialize) -> io::Result<()> {
    let text = serde_json::to_string_pretty(value)?;
    let mut written = 0;
    for (at, control) in
        text.char_indices().filter(|(_, each)| ('\u{7f}'..='\u{9f}').contains(each))
    {
        write!(out, "{}\\u{:04x}", &text[written..at], u32::from(control))?;
        written = at + control.len_utf8();
    }
    writeln!(out, "{}", &text[written..])
}

/// Breaks text into lines at its spaces.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    const NARROWEST: usize = 20;
    let options = textwrap::Options::new(width.max(NARROWEST));
    let lines = textwrap::wrap(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation));
    lines.into_iter().map(Into::into).collect()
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

/// Names come from drivers, peers and saved records, and must not steer the terminal.
pub fn harmless(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// A variant as JSON spells it, so that the two kinds of output cannot disagree.
pub fn name_of(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().into()
}
