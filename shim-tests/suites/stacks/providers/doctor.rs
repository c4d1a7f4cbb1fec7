//! What `doctor` makes of the real libibverbs and its providers.

use crate::rdma_core::RdmaCore::{self, CondaForge65, Debian12};
use shim_tests::*;

#[track_caller]
fn assert_doctor_says(rdma_core: RdmaCore, nics: &str, phrase: &str) {
    let text = rdma_core.launch(nics).run(product("dmabuf-shim"), &["doctor"]).stdout;
    assert!(text.contains(phrase), "{text}");
}

/// SGLang 16242
#[test]
fn a_provider_that_does_not_match_its_driver() {
    assert_doctor_says(Debian12, "bnxt_re0:abi=8", "does not support the kernel ABI of 8");
}

#[test]
fn a_provider_that_is_too_old() {
    assert_doctor_says(Debian12, "bnxt_re0", "its provider is too old for dma-buf");
    assert_doctor_says(CondaForge65, "bnxt_re0", "dma-buf supported");
}
