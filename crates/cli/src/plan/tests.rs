use super::Plan;
use crate::record::fixtures::{CONNECTX_6, CONNECTX_7};
use crate::record::{Access, GpuName, Inventory, NicName, Selection};

/// The pairs as `GPU-NIC`, and then each NIC that is left out, with the reason.
fn outline(node: &Inventory, selection: &Selection) -> String {
    let plan = Plan::new(node, selection);
    let pairs =
        plan.pairs.iter().map(|pair| format!("{}-{}", pair.gpu.probe.id.index, pair.nic.name));
    let left_out = plan.left_out.iter().map(|(nic, why)| format!("{}:{why:?}", nic.name));
    pairs.chain(left_out).collect::<Vec<_>>().join(" ")
}

type Change = fn(&mut Inventory);

#[track_caller]
fn assert_plans(is_flat: bool, table: &[(Change, &str)]) {
    for (change, expected) in table {
        let mut node = Inventory::with_rails(2, is_flat);
        change(&mut node);
        assert_eq!(outline(&node, &Selection::default()), *expected);
    }
}

fn add_second_ports(node: &mut Inventory) {
    node.add_nic("r0.1", Some(0), CONNECTX_7).go_down();
    node.add_nic("r1.1", Some(1), CONNECTX_7).go_down();
}

#[test]
fn a_rail_stays_one_whatever_its_state() {
    for is_flat in [false, true] {
        assert_plans(
            is_flat,
            &[
                (|node| node.nic_mut("r0").go_down(), "0-r0 1-r1"),
                (|node| node.nics.iter_mut().for_each(|nic| nic.go_down()), "0-r0 1-r1"),
                (|node| node.nic_mut("r1").rate = Some(100.0), "0-r0 1-r1"),
                (|node| node.nic_mut("r1").access = Access::Unlisted(None), "0-r0 1-r1"),
                (|node| node.nic_mut("r1").has_default_route = true, "0-r0 1-r1"),
            ],
        );
    }
}

#[test]
fn the_topology_tells_the_rails_from_other_nics() {
    assert_plans(
        false,
        &[
            (
                |node| node.add_nic("s", Some(9), CONNECTX_7).rate = Some(800.0),
                "0-r0 1-r1 s:FarFromGpus",
            ),
            (|node| _ = node.add_nic("s", Some(0), CONNECTX_6), "0-r0 1-r1 s:OtherModel"),
            (
                |node| node.add_nic("s", Some(0), CONNECTX_7).has_default_route = true,
                "0-r0 1-r1 s:DefaultRoute",
            ),
            (|node| _ = node.add_nic("r2", Some(0), CONNECTX_7), "0-r0 0-r2 1-r1"),
            (|node| _ = node.nics.pop(), "0-r0 1-r0"),
            (
                |node| {
                    node.add_gpu(Some(2));
                    node.add_nic("newer", Some(2), 0x1023);
                },
                "0-r0 1-r1 2-newer",
            ),
            (
                |node| {
                    node.add_nic("vf", Some(0), 0x101e).place.physical_function =
                        Some("r0.0".into())
                },
                "0-r0 1-r1 vf:VirtualFunction",
            ),
        ],
    );
}

#[test]
fn on_a_flat_bus_the_model_and_the_default_route_tell() {
    assert_plans(
        true,
        &[
            (|node| _ = node.add_nic("s", None, CONNECTX_6), "0-r0 1-r1 s:OtherModel"),
            (
                |node| node.add_nic("s", None, CONNECTX_7).has_default_route = true,
                "0-r0 1-r1 s:DefaultRoute",
            ),
            (|node| node.add_nic("s", None, CONNECTX_7).rate = Some(100.0), "0-r0 1-r1 s:Surplus"),
            (|node| _ = node.add_nic("r2", None, CONNECTX_7), "0-r0 0-r2 1-r1"),
        ],
    );
}

#[test]
fn a_down_port_is_a_spare_only_if_the_sibling_cards_are_alike() {
    assert_plans(
        false,
        &[
            (add_second_ports, "0-r0 1-r1 r0.1:Spare r1.1:Spare"),
            (
                |node| {
                    add_second_ports(node);
                    node.add_nic("r2", Some(1), CONNECTX_7);
                    node.add_nic("r2.1", Some(1), CONNECTX_7);
                },
                "0-r0 0-r0.1 1-r1 1-r1.1 1-r2 1-r2.1",
            ),
            (
                |node| {
                    add_second_ports(node);
                    node.nic_mut("r1.1").is_active = true;
                },
                "0-r0 0-r0.1 1-r1 1-r1.1",
            ),
            (
                |node| {
                    add_second_ports(node);
                    node.nic_mut("r1").go_down();
                },
                "0-r0 1-r1 r0.1:Spare r1.1:Spare",
            ),
        ],
    );
}

#[test]
fn a_container_tests_only_what_it_was_given() {
    assert_plans(
        false,
        &[
            (|node| node.hide_gpu(0), "1-r1 r0:GpuIsNotHere"),
            (|node| node.nic_mut("r0").access = Access::NoDeviceNode, "0-r1 1-r1 r0:NoDeviceNode"),
            (
                |node| {
                    node.hide_gpu(0);
                    node.nic_mut("r1").access = Access::NoDeviceNode;
                },
                "1-r0 r1:NoDeviceNode",
            ),
        ],
    );
}

#[test]
fn the_options_limit_or_widen_the_plan() {
    let mut node = Inventory::with_rails(2, false);
    node.add_nic("s", Some(9), CONNECTX_6);
    for (gpus, nics, all_pairs, expected) in [
        (&[1][..], &[][..], false, "1-r1 r0:NotSelected s:FarFromGpus"),
        (&[], &["S"], false, "0-s 1-s r0:NotSelected r1:NotSelected"),
        (&[0], &["r0", "r1"], false, "0-r0 0-r1 s:NotSelected"),
        (&[1], &[], true, "1-r0 1-r1 1-s"),
    ] {
        let gpus = gpus.iter().copied().map(GpuName::Index).collect();
        let nics = nics.iter().map(|&name| NicName { name: name.into(), port: None }).collect();
        assert_eq!(
            outline(&node, &Selection { gpus, nics, all_pairs, ..Selection::default() }),
            expected
        );
    }
}
