//! The names of a region: the kernel's, and the one that the program holds.
//!
//! The kernel gives a destroyed region's handle to the next object. A program that deregistered an
//! ended region by that number would destroy the newcomer. So a region that the shim may end has a
//! *stand-in handle*, which the hooks translate and which the kernel never gives out.

use std::os::fd::RawFd;

/// The kernel gives out the lowest free number, and so never gets this far.
const FIRST_STAND_IN: u32 = 1 << 31;

pub fn is_stand_in(handle: u32) -> bool {
    handle >= FIRST_STAND_IN
}

/// A region as the kernel knows it.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelRegion {
    /// The descriptor of the NIC's context.
    pub device: RawFd,
    pub handle: u32,
    /// A DEVX umem has no key.
    pub lkey: Option<u32>,
}

/// A region as the program knows it, whichever hook sees the program's call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RegionKey {
    Real {
        device: RawFd,
        handle: u32,
    },
    /// This handle is unique in the process, and so holds for a duplicate of the descriptor too.
    StandIn(u32),
}

impl RegionKey {
    pub fn new(device: RawFd, handle: u32) -> Self {
        if is_stand_in(handle) { Self::StandIn(handle) } else { Self::Real { device, handle } }
    }

    pub(super) fn stand_in_for(serial: u64) -> Self {
        Self::StandIn(FIRST_STAND_IN | serial as u32)
    }

    pub fn handle(self) -> u32 {
        match self {
            Self::Real { handle, .. } | Self::StandIn(handle) => handle,
        }
    }
}

#[test]
fn every_serial_number_gives_a_handle_that_the_kernel_never_does() {
    for serial in [0, 1, 1 << 31, u64::MAX] {
        assert!(is_stand_in(RegionKey::stand_in_for(serial).handle()));
    }
}
