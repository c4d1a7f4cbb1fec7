//! mlx5's DEVX memory, which holds GPU-resident queues. No real kernel has taken this rewrite, and
//! no data moves here.

use crate::rdma_core::{RdmaCore, RdmaCore::*, assert_reaches, told};
use libloading::Library;
use serde_json::json;
use shim_tests::*;

const RIGHTS: u32 = 7;

/// `struct mlx5dv_devx_umem_in`
#[repr(C)]
struct UmemRequest {
    address: usize,
    length: usize,
    access: u32,
    page_sizes: u64,
    comp_mask: u64,
    fd: i32,
}

struct Devx {
    library: Library,
    context: usize,
}

type Umem = Option<&'static u32>;

impl Devx {
    fn open() -> Self {
        const WITH_DEVX: [u64; 2] = [1, 0];
        let nic = std::mem::ManuallyDrop::new(first_nic());
        // SAFETY: the type is the function's own, and the NIC keeps its device alive.
        unsafe {
            let library = Library::new("libmlx5.so.1").unwrap();
            let open = library
                .get::<extern "C" fn(usize, &[u64; 2]) -> usize>("mlx5dv_open_device")
                .unwrap();
            Self { context: open((*nic.context).device as usize, &WITH_DEVX), library }
        }
    }

    /// By the plain call, or with page sizes by the extended one.
    fn register(
        &self,
        address: usize,
        length: usize,
        page_sizes: Option<u64>,
    ) -> Result<&'static u32, Errno> {
        // SAFETY: each type is its function's own, and a umem starts with its id.
        let umem = unsafe {
            match page_sizes {
                None => self
                    .library
                    .get::<extern "C" fn(usize, usize, usize, u32) -> Umem>("mlx5dv_devx_umem_reg")
                    .unwrap()(self.context, address, length, RIGHTS),
                Some(page_sizes) => self
                    .library
                    .get::<extern "C" fn(usize, &UmemRequest) -> Umem>("mlx5dv_devx_umem_reg_ex")
                    .unwrap()(
                    self.context,
                    &UmemRequest {
                        address,
                        length,
                        access: RIGHTS,
                        page_sizes,
                        comp_mask: 0,
                        fd: 0,
                    },
                ),
            }
        };
        umem.ok_or_else(Errno::last)
    }

    fn deregister(&self, umem: &'static u32) {
        // SAFETY: the type is the function's own, and the umem is not used again.
        let deregister =
            unsafe { self.library.get::<extern "C" fn(&u32) -> i32>("mlx5dv_devx_umem_dereg") };
        assert_eq!(deregister.unwrap()(umem), 0);
    }
}

fn umems_reach_the_callers_bytes() {
    let devx = Devx::open();
    for vendor in Vendor::ALL {
        let gpu = vendor.open(0).unwrap();
        let queues = buffer(&*gpu, 80 * MIB);
        let range = 5 * PAGE + 64..70 * MIB;
        for (asked, sent) in
            [(None, 0xffff_f000), (Some(u64::MAX), 0xffff_f000), (Some(0x1000), 0x1000)]
        {
            let umem = devx.register(queues.address() + range.start, range.len(), asked);
            let umem = umem.unwrap_or_else(|errno| panic!("registration failed: {errno}"));
            assert_eq!((told(*umem).page_sizes, told(*umem).access), (sent, RIGHTS));
            assert_reaches(*umem, &queues, range.clone());
            assert_traced(
                json!({"entry": "ioctl_devx_umem", "nic": "mlx5_0", "route": "dmabuf", "outcome": "ok"}),
            );
            devx.deregister(umem);
        }
    }
    assert_trace_length(6);
}

fn hostile(build: RdmaCore) -> Launch {
    build.launch("mlx5_0:contiguous_vram=1:no_copy_on_fork=1").env("RDMAV_FORK_SAFE", "1")
}

#[test]
fn umems_are_rewritten_with_capped_page_sizes_and_with_fork_protection_on() {
    for build in [Debian12, CondaForge65] {
        for setup in Setup::ALL {
            hostile(build).set_up(setup).scenario(umems_reach_the_callers_bytes);
        }
        hostile(build)
            .without_shim()
            .scenario_fails("registration failed: EFAULT", umems_reach_the_callers_bytes);
        let planted = hostile(build).preload([planted_shim()]);
        planted.scenario_fails("the NIC reaches other bytes", umems_reach_the_callers_bytes);
    }
}

fn umem_is_refused(cause: &str) {
    let (nic, gpu) = first_nic_and_gpu(Vendor::Rocm);
    let queue = buffer(&*gpu, PAGE);
    assert_eq!(Devx::open().register(queue.address(), PAGE, None), Err(Errno(libc::EFAULT)));
    assert_traced(json!({"cause": cause}));
    register(&nic, &queue, 0..PAGE);
}

#[test]
fn a_kernel_before_6_1_is_named() {
    Debian12
        .launch("mlx5_0:before_linux_6_1=1")
        .traced()
        .scenario(|| umem_is_refused("devx_kernel_too_old"));
}

#[test]
fn a_umem_is_pinned_though_a_region_on_the_same_nic_is_not() {
    let old_amdgpu = [("/sys/module/amdgpu/version", "6.12.12\n")];
    Debian12
        .launch("mlx5_0")
        .host(old_amdgpu)
        .traced()
        .scenario(|| umem_is_refused("pinning_would_migrate"));
}

#[test]
fn a_umem_is_never_ended_and_on_vmm_memory_is_reported() {
    CondaForge65.launch("mlx5_0").scenario(|| {
        let devx = Devx::open();
        let memory = vmm::Reservation::new(Vendor::Cuda, 2 * MIB);
        memory.wake(0, 2 * MIB);
        let id = *devx.register(memory.start, MIB, None).unwrap();
        memory.remap(0, 2 * MIB).unwrap();
        assert!(crate::stale::kernel_has(id));
        assert_logged(&["registered", "reach the old bytes"]);
    });
}
