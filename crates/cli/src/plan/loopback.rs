//! The trials of `loopback`: each way to register GPU memory, with the result to expect.

use gpu_memory::Vendor;
use jobs::Case;

#[derive(Clone, Copy)]
pub enum Expected {
    DataOk,
    /// The result depends on whether a peer-memory driver works.
    Either,
    FailureOrMismatch,
}

pub fn runs_under_the_shim(case: Case) -> bool {
    matches!(case, Case::ShimLinked | Case::ShimDlvsym | Case::ShimOffsetZero | Case::ShimVmm)
}

/// Each case, with its title.
pub fn cases_for(vendor: Vendor) -> [(Case, &'static str, Expected); 10] {
    let pick = |rocm, cuda| if vendor == Vendor::Rocm { rocm } else { cuda };
    [
        (Case::Host, "1 host memory", Expected::DataOk),
        (Case::Plain, "2 GPU memory, no shim", Expected::Either),
        (
            Case::WholeAllocation,
            pick("3 whole allocation, HIP export", "3 whole allocation, CUDA export"),
            Expected::DataOk,
        ),
        (
            Case::OffsetZero,
            pick(
                "4 sub-allocation, HIP export, offset 0",
                "4 sub-allocation, whole export, offset 0",
            ),
            Expected::FailureOrMismatch,
        ),
        (
            Case::RightOffset,
            pick("5 sub-allocation, HSA's offset", "5 sub-allocation, its own offset"),
            Expected::DataOk,
        ),
        (Case::ShimLinked, "6 through the shim, linked", Expected::DataOk),
        (Case::ShimDlvsym, "6 through the shim, by dlvsym", Expected::DataOk),
        (
            Case::ShimOffsetZero,
            pick(
                "7 test 4 under the shim, offset corrected",
                "7 a right offset 0 under the shim, left alone",
            ),
            Expected::DataOk,
        ),
        (Case::PlainVmm, "8 VMM memory, no shim", Expected::Either),
        (Case::ShimVmm, "9 VMM memory through the shim", Expected::DataOk),
    ]
}
