//! Registers memory as a program does, and checks where a NIC's bytes go.

use crate::*;
use endpoint::check::{Target, unique_bytes};
use std::ops::Range;

pub fn first_nic() -> Nic {
    Nic::open(&Nic::names()[0]).unwrap()
}

pub fn first_nic_and_gpu(vendor: Vendor) -> (Nic, Box<dyn Gpu>) {
    (first_nic(), vendor.open(0).unwrap())
}

pub fn buffer(memory: &dyn Memory, length: usize) -> Buffer<'_> {
    Buffer::new(memory, length).unwrap()
}

pub fn register_at(
    nic: &Nic,
    address: usize,
    length: usize,
    access: u32,
) -> Result<Region<'_>, Errno> {
    Region::plain(nic, Binding::Linked, address, length, access)
}

#[track_caller]
pub fn register<'a>(nic: &'a Nic, buffer: &Buffer, range: Range<usize>) -> Region<'a> {
    match register_at(nic, buffer.address() + range.start, range.len(), ALL_RIGHTS) {
        Ok(region) => region,
        Err(errno) => panic!("registration failed: {errno}"),
    }
}

/// Asserts a null result with this errno, and that the log and any trace give this cause.
#[track_caller]
pub fn assert_refused(result: Result<Region, Errno>, errno: i32, cause: &str) {
    assert_eq!(result.err(), Some(Errno(errno)));
    let explanation = diagnosis::Cause::from_code(cause).unwrap().explanation();
    assert!(log().iter().any(|line| line.contains(explanation)), "{cause} is not in {:#?}", log());
    if std::env::var_os("DMABUF_SHIM_TRACE").is_some() {
        assert_traced(serde_json::json!({"outcome": "failed", "errno": errno, "cause": cause}));
    }
}

/// Writes and reads the target through the NIC, comparing every byte of its buffer.
#[track_caller]
pub fn assert_right_bytes(nic: &Nic, target: Target) {
    let pair = QueuePair::looped(nic).unwrap();
    for operation in [Operation::Write, Operation::Read] {
        target.check(&pair, operation).unwrap();
    }
}

#[track_caller]
pub fn register_and_check(nic: &Nic, buffer: &Buffer, range: Range<usize>) {
    let region = register(nic, buffer, range.clone());
    assert_eq!(
        (region.mr().addr as usize, region.mr().length),
        (buffer.address() + range.start, range.len())
    );
    assert_right_bytes(nic, Target::new(buffer, range, &region));
}

/// For ranges too large to fill: writes each end, and compares it, its guards and the buffer's start.
#[track_caller]
pub fn assert_right_ends(pair: &QueuePair, Target { buffer, range, region, iova }: Target) {
    const SAMPLE: usize = 64;
    let length = range.len().min(SAMPLE);
    let staging = crate::buffer(&Host, length);
    let local = register(pair.nic, &staging, 0..length);
    for start in [range.start, range.end - length] {
        let around = start.saturating_sub(SAMPLE)..buffer.length().min(start + length + SAMPLE);
        let mut expected = unique_bytes(around.len());
        let payload = unique_bytes(length);
        buffer.write(around.start, &expected).unwrap();
        let buffer_start = buffer.read(0, around.start.min(PAGE)).unwrap();
        staging.write(0, &payload).unwrap();
        let remote = region.piece(iova.wrapping_add(start - range.start), length);
        pair.run(Operation::Write, local.piece(staging.address(), length), remote).unwrap();
        expected[start - around.start..][..length].copy_from_slice(&payload);
        assert!(
            buffer.read(around.start, around.len()).unwrap() == expected,
            "wrong bytes around {start:#x}"
        );
        assert!(
            buffer.read(0, buffer_start.len()).unwrap() == buffer_start,
            "the buffer's start changed"
        );
    }
}

/// What the NIC finds in a region.
#[track_caller]
pub fn read_through(nic: &Nic, region: &Region, iova: usize, length: usize) -> Vec<u8> {
    try_to_read_through(nic, region, iova, length).unwrap()
}

pub fn try_to_read_through(
    nic: &Nic,
    region: &Region,
    iova: usize,
    length: usize,
) -> Result<Vec<u8>, endpoint::TransferError> {
    let pair = QueuePair::looped(nic).unwrap();
    let staging = buffer(&Host, length);
    let local = register(nic, &staging, 0..length);
    pair.run(Operation::Read, local.piece(staging.address(), length), region.piece(iova, length))?;
    Ok(staging.read(0, length).unwrap())
}

/// Deregisters a region, and returns the verb's result.
pub fn deregister(region: Region, binding: Binding) -> i32 {
    type Verb = unsafe extern "C" fn(*const ibverbs_sys::ibv_mr) -> i32;
    let region = std::mem::ManuallyDrop::new(region);
    // SAFETY: the type is the verb's own, and the region is not used again.
    unsafe { binding.find::<Verb>(c"ibv_dereg_mr", c"IBVERBS_1.1").unwrap()(region.mr()) }
}

/// Closes a NIC, which fails the test if the kernel still has a region on it.
#[track_caller]
pub fn assert_closes(nic: Nic) {
    let nic = std::mem::ManuallyDrop::new(nic);
    // SAFETY: the NIC is not used again.
    unsafe {
        assert_eq!(ibverbs_sys::ibv_dealloc_pd(nic.pd), 0);
        assert_eq!(ibverbs_sys::ibv_close_device(nic.context), 0);
    }
}
