//! Against conda-forge's build of the real ROCr, which needs no GPU until it is started.

use crate::loader::{Workshop, each_library_and_setup, text};
use hsa_sys::{Agent, HEADER_CONSTANTS, PointerInfo};
use shim_tests::*;
use std::mem::offset_of;

#[test]
fn hsa_sys_matches_the_headers() {
    let offsets = [
        ("size", offset_of!(PointerInfo, size)),
        ("type", offset_of!(PointerInfo, kind)),
        ("agentBaseAddress", offset_of!(PointerInfo, agent_base_address)),
        ("hostBaseAddress", offset_of!(PointerInfo, host_base_address)),
        ("sizeInBytes", offset_of!(PointerInfo, size_in_bytes)),
        ("userData", offset_of!(PointerInfo, user_data)),
        ("agentOwner", offset_of!(PointerInfo, agent_owner)),
        ("global_flags", offset_of!(PointerInfo, global_flags)),
    ];
    let signatures = [
        (
            "hsa_amd_pointer_info",
            "const void *, hsa_amd_pointer_info_t *, void *(*)(size_t), uint32_t *, hsa_agent_t **",
        ),
        ("hsa_agent_get_info", "hsa_agent_t, hsa_agent_info_t, void *"),
        ("hsa_amd_portable_export_dmabuf", "const void *, size_t, int *, uint64_t *"),
        ("hsa_amd_vmem_get_access", "void *, hsa_access_permission_t *, hsa_agent_t"),
    ];
    let sizes = [
        ("hsa_amd_pointer_info_t", size_of::<PointerInfo>()),
        ("hsa_agent_t", size_of::<Agent>()),
        ("hsa_status_t", 4),
    ];
    let claims = (HEADER_CONSTANTS.iter().map(|(name, value)| format!("{name} == {value}")))
        .chain(offsets.map(|(field, offset)| {
            format!("offsetof(hsa_amd_pointer_info_t, {field}) == {offset}")
        }))
        .chain(sizes.map(|(name, size)| format!("sizeof({name}) == {size}")))
        .chain(signatures.map(|(name, types)| {
            format!("__builtin_types_compatible_p(typeof({name}), hsa_status_t({types}))")
        }));
    let headers = cached("rocm-6.3.3", "include");
    assert_headers_agree(&headers, &["hsa/hsa_ext_amd.h"], claims);
}

#[test]
fn the_shim_asks_the_real_library_and_leaves_it_unstarted() {
    let workshop = Workshop::new();
    let program = workshop.program("real_rocr");
    let rocr = text(cached("rocm-6.3.3", "lib/libhsa-runtime64.so.1"));
    each_library_and_setup(|launch, _| {
        let finished = launch.traced().env("DMABUF_SHIM_LOG", "debug").run(&program, &[&rocr]).ok();
        assert!(finished.stderr.contains(&format!("found a GPU runtime: {rocr}")), "{finished:?}");
        assert_eq!(
            finished.trace.iter().flatten().map(|line| &line["cause"]).collect::<Vec<_>>(),
            ["plain_refused"]
        );
    });
}
