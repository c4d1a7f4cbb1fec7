//! A worker's last answer, with what the shim's trace and the worker's end add to it.

use crate::child::Ended;
use jobs::{CaseResult, Ending, Measurement};

/// `nic` is the job's NIC, or the first of several.
pub fn conclude(mut ended: Ended<Measurement>, nic: &str) -> Measurement {
    let mut measurement = ended.answer.take().unwrap_or_default();
    let nic = measurement.failed_on.as_deref().unwrap_or(nic);
    if let Some(cause) = ended.cause_on(nic).filter(|_| measurement.cause.is_none()) {
        measurement.cause = Some(cause.code().into());
        // The worker saw only plain registration's errno, which says nothing about the shim's cause.
        if !measurement.registered {
            measurement.detail.clear();
        }
    }
    // A crash on the way out counts too, unless the job had already failed.
    if measurement.result == CaseResult::Crashed || measurement.result.is_success() {
        match ended.ending {
            Some(Ending::Died { .. }) => measurement.result = CaseResult::Crashed,
            Some(Ending::Hung | Ending::CutOff) => measurement.result = CaseResult::Timeout,
            None => {}
        }
    }
    Measurement { ending: ended.ending, ..measurement }
}
