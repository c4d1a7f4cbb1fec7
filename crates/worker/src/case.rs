//! One row of the loopback table.

use crate::answer;
use diagnosis::{Errno, Failed, Refusal};
use endpoint::check::{Failure, Target};
use endpoint::{Binding, Nic, Operation, QueuePair, Region, TransferError};
use gpu_memory::{Buffer, Gpu, Host, Memory, Usage, Vendor};
use jobs::{Attempt, Case, CaseResult, GpuId, Link};
use std::ops::Range;
use std::os::fd::AsRawFd;

const MIB: usize = 1 << 20;
/// Local write, remote write and remote read. Not every NIC has atomics.
pub const RIGHTS: u32 = 7;
/// More than one round, since some hosts fail only after the first transfer.
const TRANSFERS: [Operation; 4] =
    [Operation::Write, Operation::Read, Operation::Write, Operation::Read];

enum Stop {
    Refused(Refusal),
    /// By plain registration of GPU memory, of which the errno says little.
    RefusedPlain(Errno),
    NotExported(anyhow::Error),
    Check(Failure),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Check(Failure::Runtime(error))
    }
}

pub fn run(case: Case, gpu: GpuId, link: &Link, size: usize) {
    let mut attempt = Attempt::default();
    let ended = attempt_case(case, gpu, link, size, &mut attempt);
    (attempt.result, attempt.detail) = match ended {
        Ok(()) => (CaseResult::DataOk, String::new()),
        Err(Stop::Refused(refusal)) => {
            attempt.cause = Some(refusal.cause.code().into());
            (CaseResult::RegFailed, refusal.to_string())
        }
        Err(Stop::RefusedPlain(errno) | Stop::Check(Failure::Staging(errno))) => {
            (CaseResult::RegFailed, errno.to_string())
        }
        Err(Stop::NotExported(error)) => (CaseResult::RegFailed, error.to_string()),
        Err(Stop::Check(Failure::Runtime(error))) => (CaseResult::SetupFailed, error.to_string()),
        Err(Stop::Check(Failure::Mismatch(whereabouts))) => (CaseResult::DataMismatch, whereabouts),
        Err(Stop::Check(Failure::Transfer(error))) => match error {
            TransferError::NotPosted(errno) => {
                (CaseResult::SetupFailed, format!("cannot post a request ({})", Errno(errno)))
            }
            TransferError::NoCompletion => {
                (CaseResult::Timeout, format!("no completion in {:?}", link.patience))
            }
            TransferError::Status(status) => {
                attempt.wc_status = Some(status);
                (CaseResult::WcError, format!("completion status {status}"))
            }
        },
    };
    answer(&attempt);
}

/// The allocation's length, and the part that is registered. Being above 2 MiB, the allocation
/// shares its backing buffer with nothing, so a wrong offset harms no neighbour.
fn layout(case: Case, size: usize) -> (usize, Range<usize>) {
    let length = (size + 3 * MIB).next_multiple_of(2 * MIB);
    let start = match case {
        Case::WholeAllocation => return (length, 0..length),
        // The kernel accepts offset 0 only for an address at the start of a page.
        Case::OffsetZero | Case::ShimOffsetZero => MIB,
        _ => MIB + 0x1200,
    };
    (length, start..start + size)
}

fn attempt_case(
    case: Case,
    id: GpuId,
    link: &Link,
    size: usize,
    attempt: &mut Attempt,
) -> Result<(), Stop> {
    let nic = Nic::open(&link.nic)?;
    let mut pair = QueuePair::connect(&nic, link.port, link.gid_index)?;
    pair.patience = link.patience;
    let gpu = (case != Case::Host).then(|| id.vendor.open(id.index)).transpose()?;
    let (length, range) = layout(case, size);
    let buffer = Buffer::new(gpu.as_deref().map_or(&Host as &dyn Memory, |gpu| gpu), length)?;
    // A runtime's first copy allocates, which must not be taken for registration's doing.
    buffer.write(0, &buffer.read(0, length)?)?;
    attempt.allocation = length as u64;

    let usage = || gpu.as_ref().map(|gpu| gpu.usage()).unwrap_or_default();
    let before = usage();
    let region = match &gpu {
        None => Region::plain(&nic, Binding::Linked, buffer.address() + range.start, size, RIGHTS)
            .map_err(|errno| diagnose(&nic, errno, size, |failed| failed.as_host(|| None)))?,
        Some(gpu) => register(case, &nic, (id.vendor, &**gpu), &buffer, &range)?,
    };
    attempt.registered = true;
    for operation in TRANSFERS {
        let (now, difference) =
            (usage(), |now: Option<i64>, before: Option<i64>| Some(now? - before?));
        attempt.taken = Usage {
            vram: difference(now.vram, before.vram),
            system: difference(now.system, before.system),
        };
        answer(attempt);
        Target::new(&buffer, range.clone(), &region).check(&pair, operation).map_err(
            |failure| match failure {
                Failure::Staging(errno) => {
                    diagnose(&nic, errno, range.len(), |failed| failed.as_host(|| None))
                }
                other => Stop::Check(other),
            },
        )?;
        attempt.transfers += 1;
    }
    Ok(())
}

fn register<'a>(
    case: Case,
    nic: &'a Nic,
    (vendor, gpu): (Vendor, &dyn Gpu),
    buffer: &Buffer,
    range: &Range<usize>,
) -> Result<Region<'a>, Stop> {
    let (address, length) = (buffer.address() + range.start, range.len());
    let plain =
        |binding| Region::plain(nic, binding, address, length, RIGHTS).map_err(Stop::RefusedPlain);
    let without_offset =
        |address, length| gpu.export_without_offset(address, length).map(|fd| (fd, 0));
    let exported = match (case, vendor) {
        (Case::Host | Case::Plain | Case::ShimLinked, _) => return plain(Binding::Linked),
        (Case::ShimDlvsym, _) => return plain(Binding::Dlvsym),
        (Case::RightOffset, _) => {
            gpu.export(buffer).map(|(fd, start)| (fd, start + range.start as u64))
        }
        // CUDA's dma-buf starts where it is asked to. The mistake there is to export more.
        (Case::OffsetZero, Vendor::Cuda) => without_offset(buffer.address(), buffer.length()),
        (Case::ShimOffsetZero, Vendor::Cuda) => {
            without_offset(address, length.next_multiple_of(MIB))
        }
        (Case::WholeAllocation | Case::OffsetZero | Case::ShimOffsetZero, _) => {
            without_offset(address, length)
        }
    };
    let (fd, offset) = exported.map_err(Stop::NotExported)?;
    Region::dmabuf(nic, Binding::Linked, (fd.as_raw_fd(), offset), address, length, RIGHTS)
        .map_err(|errno| diagnose(nic, errno, length, |failed| failed.as_dmabuf()))
}

fn diagnose(nic: &Nic, errno: Errno, length: usize, reading: fn(&Failed) -> Refusal) -> Stop {
    let limits = nic.limits().ok();
    Stop::Refused(reading(&Failed {
        errno,
        length: length as u64,
        asks_for_atomics: false,
        nic: nic.name.clone(),
        limits,
    }))
}
