//! Finds out from `/proc/self/maps` why a range of host memory failed to register.

use crate::{Cause, Errno, Evidence, Refusal, Size, kernel, page_size};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

/// Runtimes whose device memory the shim cannot export.
const OTHER_VENDORS: [&str; 7] =
    ["libze_", "libSynapse", "libnrt.", "libascendcl", "libmusa.", "libcnrt.", "libtpu."];
/// Files in `/dev` that are ordinary memory.
const NOT_DEVICES: [&str; 3] = ["/dev/shm/", "/dev/zero", "/dev/hugepages"];

pub struct RangeProblem {
    pub refusal: Refusal,
    /// The addresses for which the same errno would have the same cause.
    pub holds_for: Range<usize>,
}

/// Looks for the problem in the process's mappings, which takes milliseconds in a large process.
pub fn examine(range: &Range<usize>, writes: bool, errno: Errno) -> Option<RangeProblem> {
    match errno.0 {
        libc::ENOMEM | libc::EAGAIN if has_too_many_mappings() => Some(RangeProblem {
            refusal: Cause::MapCount.because(Evidence::Errno(errno)),
            holds_for: 0..usize::MAX,
        }),
        libc::EFAULT => what_cannot_be_pinned(range, writes, errno),
        libc::EINVAL => {
            split_huge_page(range, errno).or_else(|| what_cannot_be_pinned(range, writes, errno))
        }
        _ => None,
    }
}

struct MapsEntry {
    range: Range<usize>,
    permissions: String,
    path: String,
}

impl MapsEntry {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let [start, end] = [start, end].map(|address| usize::from_str_radix(address, 16).ok());
        let permissions = fields.next()?.into();
        Some(Self {
            range: start?..end?,
            permissions,
            path: fields.nth(3).unwrap_or_default().trim_ascii().into(),
        })
    }

    /// Why the kernel will not pin this mapping, and the evidence for that.
    fn obstacle(&self, writes: bool) -> Option<(Cause, &'static str)> {
        let is_memory = NOT_DEVICES.iter().any(|prefix| self.path.starts_with(prefix));
        let is_file = self.path.starts_with('/') && !is_memory && !self.path.ends_with("(deleted)");
        if self.path.starts_with("/dev/") && !is_memory {
            Some((Cause::UnservedDevice, "it is mapped from a device file"))
        } else if self.permissions.starts_with("--") {
            Some((Cause::PlainRefused, "it is reserved with no access"))
        } else if writes && !self.permissions.contains('w') {
            Some((Cause::ReadOnly, "its mapping is not writable"))
        } else if writes && is_file && self.permissions.ends_with('s') {
            Some((Cause::SharedFile, "it is a shared mapping of a file"))
        } else {
            None
        }
    }
}

fn lines_of(path: &str) -> Option<impl Iterator<Item = String>> {
    let lines = BufReader::new(File::open(path).ok()?).split(b'\n').map_while(Result::ok);
    Some(lines.map(|line| String::from_utf8_lossy(&line).into_owned()))
}

fn areas() -> Option<impl Iterator<Item = MapsEntry>> {
    Some(lines_of("/proc/self/maps")?.filter_map(|line| MapsEntry::parse(&line)))
}

/// Whether vm.max_map_count leaves no room for libibverbs' fork protection, which splits a mapping
/// in three.
fn has_too_many_mappings() -> bool {
    let limit = kernel::first_line("/proc/sys/vm/max_map_count")
        .ok()
        .flatten()
        .and_then(|text| text.parse().ok());
    limit
        .zip(lines_of("/proc/self/maps"))
        .is_some_and(|(limit, lines): (usize, _)| lines.count() + 2 >= limit)
}

fn what_cannot_be_pinned(range: &Range<usize>, writes: bool, errno: Errno) -> Option<RangeProblem> {
    let (cause, seen, holds_for) = first_obstacle(range, writes)?;
    // Another vendor's runtime gives out addresses that the CPU has no mapping for.
    let is_other_vendors =
        |area: MapsEntry| OTHER_VENDORS.iter().any(|library| area.path.contains(library));
    let (cause, seen) = match cause {
        Cause::PlainRefused if areas()?.any(is_other_vendors) => {
            (Cause::UnservedDevice, "another vendor's GPU runtime is loaded")
        }
        _ => (cause, seen),
    };
    Some(RangeProblem { refusal: cause.because(Evidence::Seen { errno, seen }), holds_for })
}

fn first_obstacle(
    range: &Range<usize>,
    writes: bool,
) -> Option<(Cause, &'static str, Range<usize>)> {
    let mut checked_to = range.start;
    let mut next_area = usize::MAX;
    for area in areas()?.skip_while(|area| area.range.end <= range.start) {
        if area.range.start > checked_to {
            next_area = area.range.start;
            break;
        }
        if let Some((cause, seen)) = area.obstacle(writes) {
            return Some((cause, seen, area.range));
        }
        checked_to = area.range.end;
        if checked_to >= range.end {
            return None;
        }
    }
    Some((Cause::PlainRefused, "not all of it is mapped", checked_to..next_area))
}

/// Finds an end of the range that lies inside a huge page, which fork protection cannot split.
fn split_huge_page(range: &Range<usize>, errno: Errno) -> Option<RangeProblem> {
    let mut area = 0..0;
    for line in lines_of("/proc/self/smaps")? {
        if let Some(next) = MapsEntry::parse(&line) {
            area = next.range;
        } else if let Some(size) = line.strip_prefix("KernelPageSize:") {
            let page = size.trim_end_matches("kB").trim_ascii().parse::<usize>().ok()? * 1024;
            let splits_a_page = |end: &usize| area.contains(end) && !end.is_multiple_of(page);
            if page > page_size() && [range.start, range.end].iter().any(splits_a_page) {
                let evidence = Evidence::HugePage { errno, size: Size(page as u64) };
                return Some(RangeProblem {
                    refusal: Cause::HugePageAlignment.because(evidence),
                    holds_for: area,
                });
            }
        }
        if area.start >= range.end {
            break;
        }
    }
    None
}
