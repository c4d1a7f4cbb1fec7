//! What registering ROCm VMM memory costs, beside ordinary memory. `make bench-vmm` runs this.

use shim_tests::hsa::Hsa;
use shim_tests::*;
use std::time::Instant;

const SLICES: usize = 976;
const WHOLE: usize = 64 * GIB;

/// Registers every slice, and then deregisters them all.
fn microseconds_for_slices(nic: &Nic, start: usize) -> f64 {
    let length = WHOLE / SLICES;
    let register = |index| register_at(nic, start + index * length, length, ALL_RIGHTS).unwrap();
    let began = Instant::now();
    drop((0..SLICES).map(register).collect::<Vec<_>>());
    began.elapsed().as_secs_f64() * 1e6
}

/// The median time for each kind of memory, taken in turn.
fn medians(nic: &Nic, starts: [usize; 2]) -> [f64; 2] {
    let rounds = [(); 31].map(|()| starts.map(|start| microseconds_for_slices(nic, start)));
    [0, 1].map(|kind| {
        let mut times = rounds.map(|round| round[kind]);
        times.sort_by(f64::total_cmp);
        times[times.len() / 2]
    })
}

#[test]
fn slices_of_a_vmm_mapping() {
    let figures = top().join("target/bench-vmm.txt");
    Launch::default().scenario(|| {
        assert!(on_real_rocm(), "this measures a real ROCr: run `make bench-vmm`");
        let nic = first_nic();
        let hsa = Hsa::start();
        let ordinary = hsa.vram(WHOLE);
        let vmm = hsa.reserve(WHOLE, 0);
        hsa.map(vmm, WHOLE, hsa.vram_handle(WHOLE));
        let others = hsa.reserve(10_000 * PAGE, 0);
        let handle = hsa.vram_handle(2 * MIB);

        let mut lines = String::new();
        let ratios = [0..1000, 1000..10_000].map(|pages| {
            let count = pages.end;
            pages.for_each(|page| hsa.map(others + page * PAGE, PAGE, handle));
            let [baseline, measured] = medians(&nic, [ordinary, vmm]);
            let ratio = measured / baseline;
            lines += &format!(
                "{SLICES} slices, beside {count} mappings: ordinary {baseline:.0} us, VMM {measured:.0} us, {ratio:.2}x\n"
            );
            ratio
        });
        std::fs::write(&figures, &lines).unwrap();
        assert!(ratios[0] <= 2.0 && ratios[1] <= 1.2 * ratios[0], "{lines}");
    });
    print!("{}", std::fs::read_to_string(figures).unwrap());
}
