//! Finds the same device on another node, or in an earlier record.

use crate::record::Nic;

/// One way to know a device.
pub type Key<T> = fn(&T) -> Option<&str>;

/// The kernel renumbers the later NICs when a card is missing, so the address comes before the name.
/// It is that of the physical function, since each pod gets other virtual ones.
pub const NIC_KEYS: [Key<Nic>; 2] = [|nic| nic.place.physical_address(), |nic| Some(&nic.name)];

/// Gives each of `devices` the index of its counterpart in `reference`, by the first of the keys that
/// matches the most.
pub fn counterparts<T>(reference: &[&T], devices: &[&T], keys: &[Key<T>]) -> Vec<Option<usize>> {
    let by = |key: &Key<T>| {
        let mut matched = Vec::new();
        for device in devices {
            let is_counterpart = |&index: &usize| {
                key(device).is_some()
                    && key(reference[index]) == key(device)
                    && !matched.contains(&Some(index))
            };
            matched.push((0..reference.len()).find(is_counterpart));
        }
        matched
    };
    let most = keys.iter().rev().map(by).max_by_key(|matched| matched.iter().flatten().count());
    most.unwrap_or_default()
}

/// Gives each device of `reference` its counterpart among `devices`. Those that no key matches are
/// paired in order.
pub fn successors<'a, T>(
    reference: &[&T],
    devices: &[&'a T],
    keys: &[Key<T>],
) -> Vec<Option<&'a T>> {
    let matched = counterparts(devices, reference, keys);
    let mut unmatched = (0..devices.len()).filter(|&index| !matched.contains(&Some(index)));
    matched.iter().map(|index| Some(devices[index.or_else(|| unmatched.next())?])).collect()
}

/// Each NIC is written as `name@address`.
#[test]
fn a_missing_rail_shifts_no_other() {
    let nics = |text: &str| {
        let mut node = crate::record::Inventory::empty();
        for (name, address) in text.split(' ').filter_map(|nic| nic.split_once('@')) {
            node.add_nic(address, None, 0).name = name.into();
        }
        node.nics
    };
    for (theirs, expected) in [
        ("a@1 b@2 c@3", &[Some(0), Some(1), Some(2)][..]),
        ("a@1 b@3", &[Some(0), Some(2)]),
        ("c@9 a@7", &[Some(2), Some(0)]),
        ("x@8 y@9", &[None, None]),
    ] {
        let both = [nics("a@1 b@2 c@3"), nics(theirs)];
        let [reference, theirs] = both.each_ref().map(Vec::from_iter);
        assert_eq!(counterparts(&reference, &theirs, &NIC_KEYS), expected);
    }
}
