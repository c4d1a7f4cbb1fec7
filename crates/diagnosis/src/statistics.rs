//! The file in which the library shows `dmabuf-shim status` what it has done in a running process.
//!
//! The file is a memfd that the process keeps open and mapped. It consists of 64-bit words in the
//! host's order: a header, a row of [`Counts`] for each pair of a GPU and a NIC, and a [`Description`]
//! in JSON. It holds no key and no address.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The name avoids "dmabuf", because people look for leaked dma-bufs by that word in `/proc/PID/fd`.
pub const FILE_NAME: &std::ffi::CStr = c"dma-buf-shim-statistics";

/// A release that moves or redefines a word must raise this. It may add fields to the JSON without.
pub const FORMAT: u64 = 1;

/// The index of the word that holds the format, which no release moves.
pub const FORMAT_AT: usize = 0;
/// This word is odd while the library changes the file, and rises with each change.
pub const SEQUENCE_AT: usize = 1;
/// This word holds the length of the description, in bytes.
pub const DESCRIPTION_LENGTH_AT: usize = 2;
pub const ROWS_AT: usize = 3;
pub const MOST_PAIRS: usize = 1024;
pub const DESCRIPTION_AT: usize = ROWS_AT + MOST_PAIRS * Counts::WORDS;
pub const FILE_WORDS: usize = 1 << 15;

/// The text that marks a library which keeps statistics. Without it, a process that has no file could
/// not be told from one whose library is too old for that.
#[macro_export]
macro_rules! statistics_label {
    () => {
        "@(#)keeps statistics"
    };
}

macro_rules! counts {
    ($($(#[$meaning:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
        pub struct Counts { $($(#[$meaning])* pub $name: u64),* }

        impl Counts {
            pub const WORDS: usize = [$(stringify!($name)),*].len();

            pub fn to_words(self) -> [u64; Self::WORDS] {
                [$(self.$name),*]
            }

            pub fn from_words([$($name),*]: [u64; Self::WORDS]) -> Self {
                Self { $($name),* }
            }

            pub fn plus(self, other: Self) -> Self {
                Self { $($name: self.$name.saturating_add(other.$name)),* }
            }
        }
    };
}

counts! {
    /// The dma-buf regions that are live now, whether the shim or the program made them.
    regions,
    /// The sum of those regions' lengths.
    bytes,
    rewritten,
    /// The program's own dma-buf registrations whose offset was corrected.
    corrected,
    refused,
    /// The regions that were still registered when other memory was mapped at their address.
    stale,
    /// The regions that were ended because the program freed their ordinary memory, as caches do all day.
    freed,
    /// The refusals whose range has not been registered on that NIC since.
    still_refused,
    /// The stale regions whose range has not been registered on that NIC since.
    still_stale,
}

/// The part of the file that seldom changes.
#[derive(Default, Serialize, Deserialize)]
pub struct Description {
    /// Each of the shim's variables that is set, with the value that is in force.
    pub settings: BTreeMap<String, String>,
    /// The GPU and the NIC of each row.
    pub pairs: Vec<(String, String)>,
    pub last_cause: Option<LastCause>,
}

impl Description {
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(self)
    }
}

/// The words come with the code, so that a command of another release can show them.
#[derive(Clone, Serialize, Deserialize)]
pub struct LastCause {
    pub code: String,
    pub reason: String,
    pub cure: String,
    /// This is `None` for host memory.
    pub gpu: Option<String>,
    pub nic: String,
    /// In seconds since 1970.
    pub time: u64,
}
