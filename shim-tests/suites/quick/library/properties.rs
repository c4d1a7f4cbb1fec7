//! For any layout, range, iova, flags and page size: a refusal, or a region over exactly the
//! caller's bytes with no added right.

use endpoint::check::Target;
use gpu_memory::cuda::Cuda;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use shim_tests::allocators::{Allocator, Kind};
use shim_tests::calls::call;
use shim_tests::*;

const CASES_EACH: u32 = 500;
const RIGHTS_AND_ORDERING: u32 = ALL_RIGHTS | 1 << 20;
/// ON_DEMAND, HUGETLB and the unknown optional bits.
const HINTS: u32 = 64 | 128 | 0x3fe0_0000;

#[derive(Debug)]
struct Case {
    allocator: usize,
    sizes: Vec<usize>,
    /// Bit n says whether allocation n is freed before the last is made.
    freed: u8,
    start: usize,
    length: usize,
    /// Added to the address to make the iova.
    skew: u64,
    access: u32,
    verb: &'static str,
}

fn cases() -> impl Strategy<Value = Case> {
    let size = prop_oneof![
        1..5000usize,
        1..300 * KIB,
        (1..600usize).prop_map(|pages| pages * PAGE),
        30 * MIB..70 * MIB
    ];
    let length = prop_oneof![12 => any::<usize>().prop_map(|length| length % GIB + 1), 1 => Just(0), 1 => Just(usize::MAX)];
    let skew = prop_oneof![4 => Just(0), 2 => (0..1u64 << 40).prop_map(|pages| pages << 16), 1 => (0..64u64).prop_map(|pages| pages << 12), 1 => 0..1u64 << 17];
    let access = prop_oneof![3 => Just(ALL_RIGHTS), 4 => any::<u32>().prop_map(|bits| bits & (RIGHTS_AND_ORDERING | HINTS) | 1), 1 => 0..2048u32];
    let verb =
        proptest::sample::select(&["ibv_reg_mr_iova", "ibv_reg_mr_iova2", "ibv_reg_mr_ex"][..]);
    (
        0..4usize,
        proptest::collection::vec(size, 1..6),
        any::<u8>(),
        any::<usize>(),
        length,
        skew,
        access,
        verb,
    )
        .prop_map(|(allocator, sizes, freed, start, length, skew, access, verb)| Case {
            allocator,
            sizes,
            freed,
            start,
            length,
            skew,
            access,
            verb,
        })
}

fn holds(pair: &QueuePair, memory: &dyn Memory, page: u64, case: &Case) {
    let (size, earlier) = case.sizes.split_last().unwrap();
    let neighbours: Vec<_> = earlier.iter().map(|&size| buffer(memory, size)).collect();
    let _kept: Vec<_> =
        (0..).zip(neighbours).filter(|(index, _)| case.freed >> index & 1 == 0).collect();
    let buffer = buffer(memory, *size);
    let start = case.start % size;
    let is_sane = (1..=GIB).contains(&case.length);
    let length = if is_sane { case.length % (size - start) + 1 } else { case.length };
    let address = buffer.address() + start;
    let iova = address as u64 + case.skew;

    let result = call(pair.nic, case.verb, Binding::Linked, (address, length), iova, case.access);
    let has_consistent_rights = case.access & 1 == 1 || case.access & (2 | 8) == 0;
    let is_possible = is_sane
        && case.skew.is_multiple_of(page)
        && case.access & !(RIGHTS_AND_ORDERING | HINTS) == 0
        && has_consistent_rights;
    // Refusing everything would satisfy the property, so what is possible must succeed.
    assert_eq!(result.is_ok(), is_possible, "{result:?}");
    let Ok(region) = result else { return };
    let facts = facts(&region);
    assert_eq!(
        (facts.iova, facts.length, facts.access),
        (iova, length as u64, case.access & RIGHTS_AND_ORDERING)
    );
    assert_eq!(region.mr().addr as usize, address);
    // The bytes are checked with a write, for which a region without that right needs a twin.
    let writable =
        call(pair.nic, case.verb, Binding::Linked, (address, length), iova, ALL_RIGHTS).unwrap();
    assert_eq!(shim_tests::facts(&writable).offset, facts.offset);
    let region = if case.access & 2 == 0 { &writable } else { &region };
    assert_right_ends(
        pair,
        Target { iova: iova as usize, ..Target::new(&buffer, start..start + length, region) },
    );
}

fn search(page: u64, seed: u64) {
    let (nic, rocm) = first_nic_and_gpu(Vendor::Rocm);
    let cuda = Cuda::open(0).unwrap();
    let pair = QueuePair::looped(&nic).unwrap();
    let allocators: [&dyn Memory; 4] =
        [&*rocm, &cuda, &Allocator(&cuda, Kind::Pool), &Allocator(&cuda, Kind::Vmm(2 * MIB))];
    let config = Config {
        cases: CASES_EACH,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&cases(), |case| {
        holds(&pair, allocators[case.allocator], page, &case);
        Ok(())
    });
    outcome.unwrap();
}

fn launch(mode: &str, page: u64) -> Launch {
    let launch = Launch::default().mode(mode);
    match page {
        4096 => launch,
        // A real runtime cannot be talked into another page size.
        _ => launch.mock_rocm(ROCM_7_0).env("MOCK_PAGE_SIZE", page.to_string()),
    }
}

#[test]
fn exactly_the_callers_bytes_or_a_refusal() {
    // A process for each batch, since the mock never gives its VRAM back to the host.
    let setups =
        ["auto", "always"].into_iter().flat_map(|mode| [(mode, 4096), (mode, 65536)]).cycle();
    for (seed, (mode, page)) in (0..4 * effort()).zip(setups) {
        scenario_of(|| launch(mode, page), || search(page, seed));
    }
}

#[test]
fn the_search_finds_a_planted_offset() {
    launch("auto", 4096).preload([planted_shim()]).scenario_fails("Case {", || search(4096, 0));
}
