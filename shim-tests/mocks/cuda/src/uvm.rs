//! The requests that libcuda sends to `/dev/nvidia-uvm` as memory comes and goes.

use mock_support::device::{self, Device};
use mock_support::require;

const MAP: u32 = 33;
const FREE_RANGE: u32 = 34;
const UNMAP: u32 = 66;
const CREATE_RANGE: u32 = 73;
const UNKNOWN_ERROR: u32 = 999;

pub struct Uvm(Device);

impl Default for Uvm {
    fn default() -> Self {
        Self(Device::open(c"/dev/nvidia-uvm", (510, 0), device::accept))
    }
}

impl Uvm {
    /// Each request starts with a base and a length. The third word is room for a status.
    fn send(&self, request: u32, base: usize, length: usize) -> bool {
        self.0.send(request, [base, length, 0])
    }

    pub fn create_and_map(&self, base: usize, length: usize) -> Result<(), u32> {
        require(self.send(CREATE_RANGE, base, length), UNKNOWN_ERROR)?;
        self.map(base, length);
        Ok(())
    }

    /// A pool keeps its range, and maps and unmaps chunks within it.
    pub fn map(&self, base: usize, length: usize) {
        self.send(MAP, base, length);
    }

    pub fn unmap(&self, base: usize, length: usize) {
        self.send(UNMAP, base, length);
    }

    pub fn free(&self, base: usize, length: usize) {
        self.send(FREE_RANGE, base, length);
    }
}
