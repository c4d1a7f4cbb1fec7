//! Decides which of the peer's rails each of this node's is tested with. Both nodes work it out
//! alone, and must come to the same routes in the same order.

use super::Rail;
use itertools::Itertools;

pub struct Route<'a> {
    pub ours: &'a Rail,
    pub theirs: &'a Rail,
    pub kind: RouteKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RouteKind {
    SameRail,
    /// One end stands in for a rail that is missing or down.
    StandIn,
    /// The two ends are different rails, and both have a counterpart of their own.
    Crossing,
}

pub fn routes<'a>(
    ours: &'a [Rail],
    theirs: &'a [Rail],
    we_listen: bool,
    crosses_rails: bool,
) -> Vec<Route<'a>> {
    let (listeners, connectors) = if we_listen { (ours, theirs) } else { (theirs, ours) };
    let mut same = same_rails(listeners, connectors);
    same.retain(|&(first, second)| listeners[first].pairs > 0 && connectors[second].pairs > 0);

    // A rail whose counterpart is missing or down is still tested, with one that works.
    let mut all = same.clone();
    let (first_usable, second_usable) = (usable(listeners), usable(connectors));
    for &first in first_usable.iter().filter(|first| same.iter().all(|route| route.0 != **first)) {
        all.extend(second_usable.first().map(|&second| (first, second)));
    }
    for &second in &second_usable {
        if all.iter().all(|route| route.1 != second) {
            all.extend(first_usable.first().map(|&first| (first, second)));
        }
    }
    let needed = all.len();
    for indices @ (first, second) in first_usable.into_iter().cartesian_product(second_usable) {
        let are_rails = !listeners[first].is_front_end && !connectors[second].is_front_end;
        if crosses_rails && are_rails && !all[..needed].contains(&indices) {
            all.push(indices);
        }
    }
    let route = |(position, (first, second)): (usize, (usize, usize))| {
        let (listener, connector) = (&listeners[first], &connectors[second]);
        let (ours, theirs) = if we_listen { (listener, connector) } else { (connector, listener) };
        let kind = match position {
            _ if position < same.len() => RouteKind::SameRail,
            _ if position < needed => RouteKind::StandIn,
            _ => RouteKind::Crossing,
        };
        Route { ours, theirs, kind }
    };
    all.into_iter().enumerate().map(route).collect()
}

fn usable(rails: &[Rail]) -> Vec<usize> {
    (0..rails.len()).filter(|&index| rails[index].pairs > 0).collect()
}

/// Matches by PCI address, since the kernel renumbers the later NICs when a card is missing. Names
/// serve if they match more rails, and the order only if nothing matches at all.
pub(super) fn same_rails(first: &[Rail], second: &[Rail]) -> Vec<(usize, usize)> {
    let by = |key: fn(&Rail) -> Option<&String>| -> Vec<_> {
        let find =
            |rail| second.iter().position(|other| key(rail).is_some() && key(other) == key(rail));
        first.iter().enumerate().filter_map(|(index, rail)| Some((index, find(rail)?))).collect()
    };
    let (by_address, by_name) = (by(|rail| rail.pci_address.as_ref()), by(|rail| Some(&rail.name)));
    if by_name.len() > by_address.len() {
        by_name
    } else if by_address.is_empty() {
        (0..first.len()).zip(0..second.len()).collect()
    } else {
        by_address
    }
}

/// Each rail is written as `name@address`, with a `!` after it if it is down.
#[test]
fn both_nodes_choose_the_same_routes_and_a_missing_rail_shifts_no_other() {
    let rail = |text: &str| {
        let (name, address) = text.trim_end_matches('!').split_once('@').unwrap();
        Rail {
            name: name.into(),
            pci_address: Some(address.into()),
            pairs: (!text.ends_with('!')).into(),
            ..Rail::default()
        }
    };
    for (listeners, connectors, expected) in [
        ("a@1 b@2 c@3", "a@1 b@2 c@3", "a=a b=b c=c"),
        ("a@1 b@2 c@3", "a@1 b@3", "a=a c=b b~a"),
        ("a@1 b@2 c@3", "c@9 a@7", "a=a c=c b~c"),
        ("a@1 b@2! c@3", "a@1 b@2 c@3", "a=a c=c a~b"),
        ("a@1 b@2", "x@8 y@9", "a=x b=y"),
        ("a@1", "a@1!", ""),
    ] {
        let [listeners, connectors] =
            [listeners, connectors].map(|text| Vec::from_iter(text.split(' ').map(rail)));
        let show = |route: &Route, we_listen| {
            let (first, second) =
                if we_listen { (route.ours, route.theirs) } else { (route.theirs, route.ours) };
            format!(
                "{}{}{}",
                first.name,
                if route.kind == RouteKind::SameRail { '=' } else { '~' },
                second.name
            )
        };
        for (ours, theirs, we_listen) in
            [(&listeners, &connectors, true), (&connectors, &listeners, false)]
        {
            let shown: Vec<_> = routes(ours, theirs, we_listen, false)
                .iter()
                .map(|route| show(route, we_listen))
                .collect();
            assert_eq!(shown.join(" "), expected);
        }
    }
}
