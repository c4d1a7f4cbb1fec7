//! Destroys a region behind the program's back.

use super::abi::*;
use super::device::Uverbs;
use super::message::Message;
use crate::gpu::KernelRegion;
use diagnosis::Errno;

/// The kernel has about twenty RDMA drivers, and numbers them from 0.
const DRIVER_IDS: std::ops::Range<u32> = 0..64;

/// Destroys the region, unless it is gone already.
///
/// The program may have closed its context unseen, and the descriptor and the handle may be another
/// region's by now. So the kernel is first asked whether the handle still has the region's key.
pub fn destroy(region: KernelRegion) -> Result<(), Errno> {
    // Every request must name the device's driver, which libibverbs keeps to itself.
    let to_driver = |driver, method| Message::new(OBJECT_MR, method, driver);
    let Some(device) = Uverbs::behind(region.device, &to_driver(0, QUERY_MR), None) else {
        return Ok(());
    };
    for driver in DRIVER_IDS {
        match query_lkey(&device, to_driver(driver, QUERY_MR), region.handle) {
            Ok(lkey) if Some(lkey) == region.lkey => {
                let request = to_driver(driver, MR_DESTROY);
                return device
                    .exchange(request.with(DESTROY_HANDLE, 0, region.handle.into()))
                    .map(drop);
            }
            // EIO means that the NIC has been removed, with all its regions.
            Ok(_) | Err(Errno(libc::ENOENT | libc::EIO)) => break,
            // The driver is another, or the handle is no region's.
            Err(Errno(libc::EINVAL)) => {}
            Err(errno) => return Err(errno),
        }
    }
    Ok(())
}

fn query_lkey(device: &Uverbs, query: Message, handle: u32) -> Result<u32, Errno> {
    let mut lkey = 0u32;
    let mut rkey = 0u32;
    let mut length = 0u64;
    let query = query
        .with(QUERY_HANDLE, 0, handle.into())
        .with(QUERY_LKEY, 4, (&raw mut lkey).expose_provenance() as u64)
        .with(QUERY_RKEY, 4, (&raw mut rkey).expose_provenance() as u64)
        .with(QUERY_LENGTH, 8, (&raw mut length).expose_provenance() as u64);
    device.exchange(query).map(|_| lkey)
}
