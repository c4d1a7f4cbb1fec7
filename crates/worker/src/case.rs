//! One kind of region on one NIC: a row of `loopback`, or a trial of `check`.

use crate::answer;
use crate::measure::{self, Meter, Stop, Transfer};
use endpoint::check::Target;
use endpoint::{Binding, Nic, Operation, REMOTE_ATOMIC, Region};
use gpu_memory::{Buffer, Gpu, Host, Vendor};
use jobs::{Case, CaseResult, GpuId, Link, Measurement};
use std::ops::Range;
use std::os::fd::AsRawFd;

const MIB: usize = 1 << 20;
const ATOMIC: &[Transfer] = &[Transfer::AsRemote(Operation::FetchAndAdd(0x0102_0304_0506_0708))];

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

fn rights(case: Case, nic: &Nic) -> u32 {
    nic.rights() | if case == Case::ShimAtomics { REMOTE_ATOMIC } else { 0 }
}

pub fn run(
    case: Case,
    id: GpuId,
    link: &Link,
    size: usize,
    measurement: &mut Measurement,
) -> Result<CaseResult, Stop> {
    let nic = Nic::open(&link.nic)?;
    let gpu = (case != Case::Host).then(|| id.vendor.open(id.index)).transpose()?;
    let (length, range) = layout(case, size);
    let buffer = match (gpu.as_deref(), case) {
        (None, _) => Buffer::new(&Host, length),
        (Some(gpu), Case::PlainVmm | Case::ShimVmm) => gpu.map_vmm(length),
        (Some(gpu), _) => Buffer::new(gpu, length),
    }?;
    measurement.allocation = length as u64;

    let meter = Meter::start(gpu.as_deref(), &buffer)?;
    // The first answer tells the command that the GPU's runtime has started.
    answer(measurement);
    let start = buffer.address() + range.start;
    let region = match &gpu {
        None => Region::plain(&nic, Binding::Linked, start, size, nic.rights())
            .map_err(|errno| measure::refused_host(&nic, errno, size))?,
        Some(gpu) => register(case, &nic, link, (id.vendor, &**gpu), &buffer, &range)?,
    };
    measurement.registered = true;
    meter.sample(measurement);

    let Some(pair) = measure::looped_pair(&nic, link, rights(case, &nic))? else {
        return Ok(CaseResult::Registered);
    };
    measure::try_host_memory(&pair, measurement)?;
    let target = Target::new(&buffer, range, &region);
    for transfer in if case == Case::ShimAtomics { ATOMIC } else { Transfer::both_sides(&nic) } {
        transfer.check(&pair, &target, &meter, measurement)?;
    }
    Ok(CaseResult::DataOk)
}

fn register<'a>(
    case: Case,
    nic: &'a Nic,
    link: &Link,
    (vendor, gpu): (Vendor, &dyn Gpu),
    buffer: &Buffer,
    range: &Range<usize>,
) -> Result<Region<'a>, Stop> {
    let address = buffer.address() + range.start;
    let length = range.len();
    let plain = |binding| {
        let access = rights(case, nic) | measure::ordering(link, false);
        Region::plain(nic, binding, address, length, access).map_err(Stop::RefusedPlain)
    };
    let without_offset =
        |address, length| gpu.export_without_offset(address, length).map(|fd| (fd, 0));
    let exported = match (case, vendor) {
        (Case::Host | Case::Plain | Case::PlainVmm, _) => return plain(Binding::Linked),
        (Case::ShimLinked | Case::ShimVmm | Case::ShimAtomics, _) => return plain(Binding::Linked),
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
    Region::dmabuf(
        nic,
        Binding::Linked,
        (fd.as_raw_fd(), offset),
        address,
        length,
        rights(case, nic),
    )
    .map_err(|errno| Stop::Refused(measure::failed(nic, errno, length).as_dmabuf()))
}
