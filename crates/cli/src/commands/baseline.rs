//! The option `--baseline`.

use super::replay;
use crate::plan::Plan;
use crate::record::{Baseline, Request};
use crate::wrong_call::WrongCall;
use std::path::PathBuf;

#[derive(Clone, clap::Args)]
pub struct BaselineOption {
    /// Fail any GPU, rail, rate, PCIe link or bandwidth that is missing or lower than in this record, which --save wrote on this node or a like one
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
}

impl BaselineOption {
    /// The baseline also stands for the options that it was saved with, unless they are given.
    pub fn add_to(&self, mut request: Request) -> Result<Request, WrongCall> {
        let Some(path) = &self.baseline else { return Ok(request) };
        let baseline = Baseline::new(&replay::read(path)?, &diagnosis::host_name());
        let unfit =
            || WrongCall(format!("{path:?} cannot be a baseline: its node had no GPU or no rail"));
        let baseline = baseline.ok_or_else(unfit)?;
        let plan = Plan::new(&baseline.inventory, &baseline.selection);
        if plan.pairs.is_empty() {
            return Err(unfit());
        }
        let addresses = plan.siblings.iter().filter_map(|nic| nic.place.physical_address());
        request.selection.known_rails = addresses.map(Into::into).collect();
        if request.selection.nics.is_empty() {
            request.selection.nics.clone_from(&baseline.selection.nics);
        }
        request.measures_bandwidth |= !baseline.speeds.is_empty();
        Ok(Request { baseline: Some(baseline.into()), ..request })
    }
}
