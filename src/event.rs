//! What became of one registration, for the log and the trace.

use crate::gpu::DeviceMemory;
use crate::request::Request;
use crate::trace::Stopwatch;
use crate::verbs::Region;
use crate::{log, trace};
use diagnosis::{Errno, Refusal, trace::Route};

pub struct Event<'a> {
    pub request: &'a Request,
    pub route: Route,
    /// `None` for host memory.
    pub memory: Option<&'a dyn DeviceMemory>,
    pub offset: Option<u64>,
    pub refusal: Option<Refusal>,
}

impl Event<'_> {
    pub fn report(
        &self,
        result: Result<Region, Errno>,
        stopwatch: Stopwatch,
    ) -> Result<Region, Errno> {
        let failure = result.as_ref().err().copied();
        log::registration(self, failure);
        trace::append(self, failure, stopwatch);
        result
    }
}
