//! The request with which libcuda tells its kernel driver of a new mapping.
//!
//! libcuda holds its own locks while it sends this, so nothing here may call back into it.

use crate::callers_memory;
use crate::gpu::file::DeviceNode;
use crate::gpu::{Range, vmm_regions};
use std::os::fd::RawFd;

/// `UVM_CREATE_EXTERNAL_RANGE` is a bare number. Its argument starts with a base and a length.
pub const CREATE_RANGE: u32 = 73;

/// The addresses of a `CREATE_RANGE`, if it is NVIDIA's and a watched region lies there.
pub fn range_under_a_region(fd: RawFd, argument: u64) -> Option<Range> {
    static UVM: DeviceNode = DeviceNode::at(c"/dev/nvidia-uvm");
    if !vmm_regions::has_ever_watched() {
        return None;
    }
    let mut words = [0usize; 2];
    callers_memory::read_into(argument, &mut words)?;
    let [base, length] = words;
    let range = base..base.checked_add(length)?;
    (vmm_regions::any_overlaps(&range) && UVM.is_behind(fd)).then_some(range)
}
