//! The request with which libcuda tells its kernel driver of a new mapping.
//!
//! libcuda holds its own locks while it sends this, so nothing here may call back into it.

use crate::callers_memory;
use crate::gpu::{Range, file};
use std::os::fd::RawFd;

/// `UVM_CREATE_EXTERNAL_RANGE` is a bare number. Its argument starts with a base and a length.
pub const CREATE_RANGE: u32 = 73;

/// The addresses of a `CREATE_RANGE`, or `None` if the request is for another driver.
pub fn created_range(fd: RawFd, argument: u64) -> Option<Range> {
    if !file::is_open_on(fd, c"/dev/nvidia-uvm") {
        return None;
    }
    let mut words = [0usize; 2];
    callers_memory::read_into(argument, &mut words)?;
    let [base, length] = words;
    Some(base..base.checked_add(length)?)
}
