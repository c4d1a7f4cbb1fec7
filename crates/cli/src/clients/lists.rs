//! The lists of NICs that clients take. Each has a syntax of its own.

use crate::record::Nic;
use itertools::Itertools;

fn port_of(nic: &Nic) -> u8 {
    nic.port().map_or(1, |port| port.number)
}

fn name_with_port(nic: &Nic) -> String {
    format!("{}:{}", nic.name, port_of(nic))
}

pub fn names(nics: &[&Nic]) -> String {
    nics.iter().map(|nic| &nic.name).join(",")
}

pub fn names_with_ports(nics: &[&Nic]) -> String {
    nics.iter().map(|nic| name_with_port(nic)).join(",")
}

/// A leading `^` turns a list into the NICs to leave out.
fn with_exclusion(list: &str, has: impl Fn(&str) -> bool) -> bool {
    list.strip_prefix('^').map_or_else(|| has(list), |excluded| !has(excluded))
}

pub fn of_mooncake(list: &str, nic: &Nic) -> bool {
    list.split(',').any(|name| name.trim() == nic.name)
}

pub fn of_mori(list: &str, nic: &Nic) -> bool {
    with_exclusion(list, |list| list.split(',').any(|name| name == nic.name))
}

/// An item needs its port, and may hold a range, as in `mlx5_[0-3]:1`.
pub fn of_ucx(list: &str, nic: &Nic) -> bool {
    let device = name_with_port(nic);
    let is_in_range = |item: &str| {
        let (start, rest) = item.split_once('[')?;
        let (range, end) = rest.split_once(']')?;
        let (first, last) = range.split_once('-')?;
        let number: u32 = device.strip_prefix(start)?.strip_suffix(end)?.parse().ok()?;
        Some((first.parse().ok()?..=last.parse().ok()?).contains(&number))
    };
    let has = |item: &str| item == "all" || item == device || is_in_range(item) == Some(true);
    with_exclusion(list, |list| list.split(',').any(has))
}

/// A name is a prefix, unless the list starts with `=`.
pub fn of_nccl(list: &str, nic: &Nic) -> bool {
    with_exclusion(list, |list| {
        let exact = list.strip_prefix('=');
        exact.unwrap_or(list).split_terminator(',').any(|item| {
            let mut parts = item.split(':');
            let name = parts.next().unwrap_or_default();
            let has_port = parts.next().is_none_or(|port| port.trim().parse() == Ok(port_of(nic)));
            has_port && (nic.name == name || exact.is_none() && nic.name.starts_with(name))
        })
    })
}

#[test]
fn each_client_reads_a_list_in_its_own_way() {
    let mut node = crate::record::Inventory::empty();
    ["mlx5_1", "mlx5_10", "mlx5_2"].iter().for_each(|name| _ = node.add_nic(name, None, 0));
    type Allows = fn(&str, &Nic) -> bool;
    let table: [(Allows, &str, &str); 11] = [
        (of_mooncake, "mlx5_1, mlx5_2", "mlx5_1,mlx5_2"),
        (of_mooncake, "^mlx5_1", ""),
        (of_mori, "^mlx5_1,mlx5_2", "mlx5_10"),
        (of_ucx, "mlx5_1,mlx5_2:1,eth0", "mlx5_2"),
        (of_ucx, "mlx5_[1-2]:1", "mlx5_1,mlx5_2"),
        (of_ucx, "^mlx5_2:1", "mlx5_1,mlx5_10"),
        (of_ucx, "all", "mlx5_1,mlx5_10,mlx5_2"),
        (of_nccl, "mlx5_1", "mlx5_1,mlx5_10"),
        (of_nccl, "=mlx5_1:1,mlx5_2:2", "mlx5_1"),
        (of_nccl, "^mlx5_1", "mlx5_2"),
        (of_nccl, "^=mlx5_1", "mlx5_10,mlx5_2"),
    ];
    for (allows, list, expected) in table {
        let allowed = Vec::from_iter(node.nics.iter().filter(|nic| allows(list, nic)));
        assert_eq!(names(&allowed), expected, "{list}");
    }
}
