//! The memfd that `status` reads through `/proc/PID/fd`. The library only ever writes to it, and no
//! reader can: it is sealed.

use crate::descriptors;
use diagnosis::statistics::*;
use std::ffi::c_int;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

const FILE_BYTES: usize = FILE_WORDS * size_of::<u64>();
/// The file takes a descriptor only if most of this many are free.
const SPARE_DESCRIPTORS: usize = 16;

pub struct StatisticsFile {
    /// A forked child does not have this mapping.
    words: &'static [AtomicU64],
    /// The kernel zeroes this word in a child, also in one that runs no fork handler.
    is_in_parent: &'static AtomicU64,
    sequence: u64,
}

impl StatisticsFile {
    /// Gives `None` if the process has no descriptor or memory to spare, or may not make such a file.
    pub fn create() -> Option<Self> {
        let limit = descriptors::limit();
        let has_room = descriptors::are_mostly_free(limit.saturating_sub(SPARE_DESCRIPTORS)..limit);
        let file = (has_room && may_make_a_file_this_large()).then(new_memfd)??;
        let shared = Mapping::new(FILE_BYTES, libc::MAP_SHARED, file.as_raw_fd())?;
        let private = Mapping::new(size_of::<u64>(), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)?;
        if private.advise(libc::MADV_WIPEONFORK) {
            shared.advise(libc::MADV_DONTFORK);
        }
        let seals = libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_FUTURE_WRITE;
        // SAFETY: the descriptor is open, and is left so for as long as the process lives.
        unsafe { libc::fcntl(file.into_raw_fd(), libc::F_ADD_SEALS, seals) };

        let is_in_parent = &private.leak()[0];
        is_in_parent.store(1, Relaxed);
        Some(Self { words: shared.leak(), is_in_parent, sequence: 0 })
    }

    /// Writes these rows, and the description if one is given, as one change.
    pub fn write(&mut self, rows: &[(usize, Counts)], description: Option<&Description>) {
        if self.is_in_parent.load(Relaxed) == 0 {
            return;
        }
        let json = description.and_then(|description| description.to_json().ok());
        self.words[SEQUENCE_AT].store(self.sequence + 1, Relaxed);
        fence(Release);
        for (index, counts) in rows {
            self.store(ROWS_AT + index * Counts::WORDS, counts.to_words());
        }
        if let Some(mut json) = json {
            json.resize(json.len().next_multiple_of(size_of::<u64>()), b' ');
            self.store(DESCRIPTION_AT, json.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
            self.store(DESCRIPTION_LENGTH_AT, [json.len() as u64]);
            self.store(FORMAT_AT, [FORMAT]);
        }
        self.sequence += 2;
        self.words[SEQUENCE_AT].store(self.sequence, Release);
    }

    fn store(&self, at: usize, values: impl IntoIterator<Item = u64>) {
        for (word, value) in self.words[at..].iter().zip(values) {
            word.store(value, Relaxed);
        }
    }
}

/// Growing a file beyond this limit raises SIGXFSZ.
fn may_make_a_file_this_large() -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `limit` is a valid place for the answer.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur >= FILE_BYTES as u64
}

fn new_memfd() -> Option<File> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(FILE_NAME.as_ptr(), flags) };
    // SAFETY: the descriptor is new, so no one else owns it.
    let first = (fd >= 0).then(|| unsafe { File::from_raw_fd(fd) })?;
    // A clone never gets the number of a standard stream that the program has closed.
    let file = first.try_clone().ok()?;
    file.set_len(FILE_BYTES as u64).ok().map(|()| file)
}

struct Mapping {
    start: *mut libc::c_void,
    length: usize,
}

impl Mapping {
    fn new(length: usize, flags: c_int, fd: c_int) -> Option<Self> {
        let rights = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe { libc::mmap(null_mut(), length, rights, flags, fd, 0) };
        (start != libc::MAP_FAILED).then(|| Self { start, length })
    }

    fn advise(&self, advice: c_int) -> bool {
        // SAFETY: the range is this mapping's, and each advice that is given concerns only a child.
        unsafe { libc::madvise(self.start, self.length, advice) == 0 }
    }

    fn leak(self) -> &'static [AtomicU64] {
        let Self { start, length } = *std::mem::ManuallyDrop::new(self);
        // SAFETY: the memory is aligned and zeroed, is never unmapped, and is used only through atomics.
        unsafe { std::slice::from_raw_parts(start.cast(), length / size_of::<u64>()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's, and nothing refers to it.
        unsafe { libc::munmap(self.start, self.length) };
    }
}
