//! The handles of regions that may be ended, on a real kernel.

use ibverbs_sys::*;
use shim_tests::*;
use std::mem::ManuallyDrop;

const LARGE: usize = 32 * MIB;

fn by_both_hooks(body: impl Fn(Binding)) {
    for binding in [Binding::Linked, Binding::Dlsym] {
        Launch::default().scenario(|| body(binding));
    }
}

#[test]
fn a_live_regions_handle_can_be_queried_and_an_ended_ones_names_no_other() {
    by_both_hooks(|binding| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let memory = buffer(&*gpu, LARGE);
        let host = buffer(&Host, PAGE);
        let region = Region::plain(&nic, binding, memory.address(), MIB, ALL_RIGHTS).unwrap();
        assert_eq!(query_lkey(&nic, region.mr().handle), Ok(region.mr().lkey));
        drop(memory);
        let _newcomer = register(&nic, &host, 0..PAGE);
        assert_eq!(query_lkey(&nic, region.mr().handle), Err(Errno(libc::ENOENT)));
    });
}

/// Sends a verbs ioctl whose attributes are each an id, a length and data. Soft-RoCE's provider has
/// neither of the verbs that these tests need.
fn send(
    nic: &Nic,
    (object, method): (u64, u64),
    attributes: &[(u64, u64, u64)],
) -> Result<(), Errno> {
    const VERBS_IOCTL: u64 = 0xc018_1b01;
    const DRIVER_RXE: u64 = 14;
    let word = |parts: [u64; 4]| parts[0] | parts[1] << 16 | parts[2] << 32 | parts[3] << 48;
    let count = attributes.len() as u64;
    let mut request = vec![word([24 + 16 * count, object, method, count]), 0, DRIVER_RXE];
    request
        .extend(attributes.iter().flat_map(|&(id, length, data)| [word([id, length, 1, 0]), data]));
    // SAFETY: the request is whole, and the caller's outputs are valid places.
    let status = unsafe { libc::ioctl((*nic.context).cmd_fd, VERBS_IOCTL, request.as_mut_ptr()) };
    assert_eq!(request[4], attributes[0].2, "the request has been changed");
    if status == 0 { Ok(()) } else { Err(Errno::last()) }
}

/// This is what `ibv_import_mr` sends.
fn query_lkey(nic: &Nic, handle: u32) -> Result<u32, Errno> {
    let mut answers = [0u64; 3];
    let [lkey, rkey, length] = answers.each_mut().map(|answer| std::ptr::from_mut(answer) as u64);
    send(nic, (7, 3), &[(0, 0, handle.into()), (1, 4, lkey), (2, 4, rkey), (3, 8, length)])?;
    Ok(answers[0] as u32)
}

/// This is what `ibv_rereg_mr` sends.
fn change_rights(nic: &Nic, handle: u32, access: u32) -> Result<(), Errno> {
    const REREG_MR: u64 = 11;
    const CHANGE_ACCESS: u64 = 4;
    let mut answer = 0u64;
    let mut command =
        [0, u64::from(handle) | CHANGE_ACCESS << 32, 0, 0, 0, u64::from(access) << 32];
    let input = command.as_mut_ptr() as u64;
    let output = (&raw mut answer) as u64;
    send(nic, (0, 0), &[(2, 8, REREG_MR), (0, 48, input), (1, 8, output)])
}

#[test]
fn a_live_region_can_be_given_other_rights() {
    Launch::default().scenario(|| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let memory = buffer(&*gpu, LARGE);
        memory.write(0, b"readable").unwrap();
        let region = Region::plain(&nic, Binding::Dlsym, memory.address(), MIB, 1).unwrap();
        assert!(try_to_read_through(&nic, &region, memory.address(), 8).is_err());
        change_rights(&nic, region.mr().handle, 7).unwrap();
        assert_eq!(read_through(&nic, &region, memory.address(), 8), b"readable");
        let address = memory.address();
        drop(memory);
        crate::stale_endings::assert_ended(&nic, &region, address);
    });
}

#[test]
fn a_context_that_was_closed_unseen_does_not_cost_its_successor_a_region() {
    by_both_hooks(|binding| {
        let closed = ManuallyDrop::new(first_nic());
        let gpu = Vendor::Cuda.open(0).unwrap();
        let freed = buffer(&*gpu, LARGE);
        let kept = buffer(&*gpu, LARGE);
        std::mem::forget(
            Region::plain(&closed, binding, freed.address(), MIB, ALL_RIGHTS).unwrap(),
        );
        type Close = unsafe extern "C" fn(*mut ibv_context) -> i32;
        // SAFETY: the type is the verb's own, and the context is not used after it is closed.
        let descriptor = unsafe {
            let descriptor = (*closed.context).cmd_fd;
            let close: Close = Binding::Dlsym.find(c"ibv_close_device", c"").unwrap();
            assert_eq!(close(closed.context), 0);
            descriptor
        };
        let nic = first_nic();
        // SAFETY: the context is open.
        assert_eq!(unsafe { (*nic.context).cmd_fd }, descriptor);
        let region = register(&nic, &kept, 0..MIB);
        kept.write(0, b"still there").unwrap();
        drop(freed);
        assert_eq!(read_through(&nic, &region, kept.address(), 11), b"still there");
    });
}

#[test]
fn threads_that_deregister_while_others_free_never_destroy_a_newer_region() {
    by_both_hooks(|binding| {
        let (nic, gpu) = first_nic_and_gpu(Vendor::Cuda);
        let host = buffer(&Host, PAGE);
        for route in [Binding::Linked, Binding::Dlsym].into_iter().cycle().take(200) {
            let memory = buffer(&*gpu, 2 * MIB);
            let region = Region::plain(&nic, binding, memory.address(), PAGE, ALL_RIGHTS).unwrap();
            let newer = std::thread::scope(|scope| {
                scope.spawn(|| assert_eq!(deregister(region, route), 0));
                drop(memory);
                register(&nic, &host, 0..PAGE)
            });
            assert_eq!(query_lkey(&nic, newer.mr().handle), Ok(newer.mr().lkey));
        }
        assert_closes(nic);
    });
}
