//! A call that a GPU runtime has refused.

use std::fmt;

/// CUDA and HIP give these two statuses the same numbers.
const OUT_OF_MEMORY: u32 = 2;
const TAKEN_BY_ANOTHER_PROCESS: u32 = 46;

#[derive(Debug)]
pub(crate) struct CallFailed {
    call: String,
    status: u32,
}

impl CallFailed {
    pub(crate) fn new(call: &str, status: u32) -> Self {
        Self { call: call.into(), status }
    }
}

impl fmt::Display for CallFailed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} returned {}", self.call, self.status)
    }
}

impl std::error::Error for CallFailed {}

pub fn status_of(error: &anyhow::Error) -> Option<u32> {
    error.downcast_ref::<CallFailed>().map(|failed| failed.status)
}

/// Whether the call failed because other work fills the GPU, or has it to itself.
pub fn means_busy(error: &anyhow::Error) -> bool {
    matches!(status_of(error), Some(OUT_OF_MEMORY | TAKEN_BY_ANOTHER_PROCESS))
}
