//! Slurm's way to write a list of hosts, such as `gpu[01-03,07],login1`.

use itertools::Itertools;

/// Keeps the order, which is that of the ranks. Gives `None` for a malformed list, and for one with
/// more than `most` hosts.
pub fn expand(list: &str, most: usize) -> Option<Vec<String>> {
    let mut hosts = Vec::new();
    let mut is_in_brackets = false;
    let is_separator = |character| {
        is_in_brackets = character == '[' || is_in_brackets && character != ']';
        character == ',' && !is_in_brackets
    };
    for pattern in list.split(is_separator) {
        hosts.extend(expand_pattern(pattern.trim(), most - hosts.len())?);
    }
    Some(hosts)
}

fn expand_pattern(pattern: &str, most: usize) -> Option<Vec<String>> {
    let Some((prefix, rest)) = pattern.split_once('[') else {
        return (most > 0).then(|| vec![pattern.into()]);
    };
    let (ranges, rest) = rest.split_once(']')?;
    let suffixes = expand_pattern(rest, most)?;
    let mut hosts = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let numbers = first.parse::<u64>().ok()?..=last.parse().ok()?;
        let width = first.len();
        for (number, suffix) in numbers.cartesian_product(&suffixes) {
            if hosts.len() == most {
                return None;
            }
            hosts.push(format!("{prefix}{number:0width$}{suffix}"));
        }
    }
    Some(hosts).filter(|hosts| !hosts.is_empty())
}

#[test]
fn lists_keep_their_order_and_padding_and_are_bounded() {
    for (list, expected) in [
        ("one", Some("one")),
        ("gpu[08-10,3],a1", Some("gpu08 gpu09 gpu10 gpu3 a1")),
        ("r[1-2]n[1,3]-ib", Some("r1n1-ib r1n3-ib r2n1-ib r2n3-ib")),
        ("n[1-99999999999]", None),
        ("n[1-5],m", None),
        ("n[3-1]", None),
        ("n[1", None),
    ] {
        assert_eq!(expand(list, 5).map(|hosts| hosts.join(" ")).as_deref(), expected);
    }
}
