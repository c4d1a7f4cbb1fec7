//! Every kind of transfer, on interior ranges. This also runs in the guest, on soft-RoCE.

use endpoint::check::Target;
use gpu_memory::cuda::Cuda;
use shim_tests::allocators::{Allocator, Kind};
use shim_tests::*;

const OPERATIONS: [Operation; 4] =
    [Operation::Write, Operation::Read, Operation::Send, Operation::FetchAndAdd(0x0102_0304)];

fn every_transfer_lands(memory: &dyn Memory) {
    let nic = first_nic();
    let pair = QueuePair::looped(&nic).unwrap();
    // The neighbour keeps the buffer away from the start of its block.
    let neighbour = buffer(memory, 2 * PAGE);
    let buffer = buffer(memory, 256 * KIB);
    neighbour.write(0, &[0xAA; 2 * PAGE]).unwrap();
    for (range, binding) in [
        (16 * PAGE..24 * PAGE, Binding::Linked),
        (33 * PAGE + 3000..40 * PAGE + 1001, Binding::Dlvsym),
    ] {
        let region =
            Region::plain(&nic, binding, buffer.address() + range.start, range.len(), ALL_RIGHTS);
        let region = region.unwrap_or_else(|errno| panic!("registration failed: {errno}"));
        for operation in OPERATIONS {
            Target::new(&buffer, range.clone(), &region).check(&pair, operation).unwrap();
        }
        assert_traced(
            serde_json::json!({"route": "dmabuf", "outcome": "ok", "length": range.len()}),
        );
    }
    assert!(neighbour.read(0, 2 * PAGE).unwrap() == [0xAA; 2 * PAGE], "the block's start changed");
}

fn in_gpu_memory(vendor: Vendor) {
    every_transfer_lands(&*vendor.open(0).unwrap());
}

fn in_a_cuda_pool() {
    every_transfer_lands(&Allocator(&Cuda::open(0).unwrap(), Kind::Pool));
}

#[test]
fn every_transfer_lands_on_the_right_bytes() {
    each_setup_and_vendor(|launch, vendor| launch.scenario(|| in_gpu_memory(vendor)));
    for setup in Setup::ALL {
        Launch::default().set_up(setup).scenario(in_a_cuda_pool);
    }
}

#[test]
fn the_same_test_fails_without_the_shim() {
    for vendor in Vendor::ALL {
        Launch::default()
            .without_shim()
            .scenario_fails("registration failed: EFAULT", || in_gpu_memory(vendor));
    }
}

#[test]
fn the_same_test_fails_with_offset_zero_planted() {
    for setup in Setup::ALL {
        let planted = || Launch::default().set_up(setup).preload([planted_shim()]);
        planted().scenario_fails("Mismatch", || in_gpu_memory(Vendor::Rocm));
        planted().scenario_fails("Mismatch", in_a_cuda_pool);
        // This dma-buf starts at the range's own page, so only the unaligned range shows the bug.
        planted().scenario_fails("registration failed", || in_gpu_memory(Vendor::Cuda));
    }
}
