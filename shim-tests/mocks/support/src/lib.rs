//! What the mocks share. `docs/contributing.md` lists the variables that steer them.

pub mod device;
pub mod dmabuf;
pub mod faults;
pub mod vram;

use std::ffi::c_char;

pub fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub fn gpu_count() -> usize {
    setting("MOCK_GPUS").map_or(2, |count| count.parse().expect("MOCK_GPUS is a number"))
}

/// The NVIDIA driver's release, such as 580, if the GPUs are coherent with the CPU as Grace's are.
pub fn grace_driver() -> Option<u32> {
    setting("MOCK_GRACE").map(|release| release.parse().expect("MOCK_GRACE is a driver's release"))
}

/// GPU `n` of either vendor sits at slot 0x10 + n of bus 0, where the guest has a real device.
/// CPX partitions share the first slot.
pub fn pci_slot(gpu: usize) -> usize {
    0x10 + gpu - pci_function(gpu)
}

/// A CPX partition has its number here, though sysfs has only function 0.
pub fn pci_function(gpu: usize) -> usize {
    if setting("MOCK_CPX").is_some() { gpu } else { 0 }
}

pub fn pci_address(gpu: usize) -> String {
    format!("0000:00:{:02x}.{}", pci_slot(gpu), pci_function(gpu))
}

/// Sets amdgpu's counters for this GPU in the mock host's sysfs.
pub fn publish_usage(gpu: usize, vram: u64, system: u64) {
    let Some(root) = setting("MOCK_HOST_ROOT") else { return };
    let folder = format!("{root}/sys/bus/pci/devices/0000:00:{:02x}.0", pci_slot(gpu));
    for (name, bytes) in [("mem_info_vram_used", vram), ("mem_info_gtt_used", system)] {
        // A mock host need not have this GPU's folder.
        let _ = std::fs::write(format!("{folder}/{name}"), format!("{bytes}\n"));
    }
}

pub fn page_size() -> usize {
    // SAFETY: sysconf has no precondition.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// A buffer that a C caller provides for text.
#[repr(transparent)]
pub struct TextBuffer(*mut c_char);

impl TextBuffer {
    pub fn fill(self, capacity: i32, text: &str) {
        // SAFETY: the C caller says that the buffer has this capacity.
        unsafe {
            libc::snprintf(
                self.0,
                capacity as usize,
                c"%.*s".as_ptr(),
                text.len() as i32,
                text.as_ptr(),
            )
        };
    }
}

/// A place for a C caller's answer, whose type depends on the question.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Answer(*mut u8);

impl Answer {
    pub fn set<T>(self, value: T) {
        // SAFETY: the C caller provides room for the type that the real function writes.
        unsafe { self.0.cast::<T>().write_unaligned(value) }
    }
}

pub fn require(condition: bool, status: u32) -> Result<(), u32> {
    if condition { Ok(()) } else { Err(status) }
}

/// Defines C functions that return a status, count their calls and fail on demand.
/// Each body returns `Result<(), u32>`.
#[macro_export]
macro_rules! entry_points {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> u32 {
            fn body($($argument: $type),*) -> Result<(), u32> $body
            $crate::faults::enter(stringify!($name)).and_then(|()| body($($argument),*)).err().unwrap_or(0)
        }
    )*};
}
