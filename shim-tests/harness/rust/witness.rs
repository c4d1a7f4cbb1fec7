//! What a scenario can see of its own process: the log, the trace, descriptors and the mocks' records.

use crate::{Region, Vendor, on_real_rocm, read_trace};
use libloading::Library;
use serde_json::Value;
use std::ffi::{CStr, CString, c_char};
use std::{env, fs};

/// `None` in the default setup, where a test's claims about the trace are left to its other setups.
fn trace_if_on() -> Option<Vec<Value>> {
    let is_off = env::var_os("DMABUF_SHIM_TRACE").is_none();
    (!is_off || env::var_os("TEST_TRACE_IS_CHECKED_ELSEWHERE").is_none()).then(trace)
}

pub fn trace() -> Vec<Value> {
    read_trace(env::var("DMABUF_SHIM_TRACE").expect("the launch is traced").as_ref())
}

/// Asserts that the trace's last line has these fields.
#[track_caller]
pub fn assert_traced(expected: Value) {
    let Some(mut trace) = trace_if_on() else { return };
    let line = trace.pop().expect("the trace has a line");
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&line[field], value, "{field} in {line}");
    }
}

#[track_caller]
pub fn assert_trace_length(lines: usize) {
    if let Some(trace) = trace_if_on() {
        assert_eq!(trace.len(), lines, "{trace:#?}");
    }
}

/// Asserts that the shim has neither logged nor traced anything.
#[track_caller]
pub fn assert_silent() {
    assert_logged(&[]);
    assert_trace_length(0);
}

pub fn mode_is_always() -> bool {
    env::var("DMABUF_SHIM_MODE").is_ok_and(|mode| mode == "always")
}

/// The shim's lines on standard error.
pub fn log() -> Vec<String> {
    let stderr = fs::read_to_string(env::var("TEST_STDERR").unwrap()).unwrap();
    stderr.lines().filter(|line| line.starts_with("dmabuf-shim[")).map(String::from).collect()
}

/// Asserts that the log is one line for each phrase, in order.
#[track_caller]
pub fn assert_logged(phrases: &[&str]) {
    let log = log();
    let matches = log.len() == phrases.len()
        && log.iter().zip(phrases).all(|(line, phrase)| line.contains(phrase));
    assert!(matches, "expected {phrases:#?}, but the log is {log:#?}");
}

pub fn open_files() -> Vec<String> {
    let links = fs::read_dir("/proc/self/fd")
        .unwrap()
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    links.map(|link| link.display().to_string()).collect()
}

/// The open files but for the shim's statistics, which it opens once, at the first GPU registration.
pub fn open_files_but_statistics() -> Vec<String> {
    let (statistics, others): (Vec<_>, _) =
        open_files().into_iter().partition(|name| name.contains("shim-statistics"));
    assert!(statistics.len() <= 1);
    others
}

pub fn open_dmabufs() -> usize {
    let is_dmabuf =
        |name: &&String| name.starts_with("/dmabuf") || name.starts_with("/memfd:dmabuf");
    let the_kernels = if on_real_rocm() { ask_amdgpu("emulated_amdgpu_dmabufs") } else { 0 };
    open_files().iter().filter(is_dmabuf).count() - the_kernels as usize
}

/// A function that an emulator offers to tests.
///
/// # Safety
/// `F` is its type.
pub unsafe fn emulator_function<F: Copy>(name: &str) -> F {
    // SAFETY: the caller vouches for the type, and a preload is never unloaded.
    unsafe { *libloading::os::unix::Library::this().get::<F>(name).unwrap() }
}

/// The requests with which the GPU runtime has changed a mapping since the last call, on this thread.
/// Each is its name, its distance from `base` and its length, both in MiB.
pub fn spied_requests(base: usize) -> Vec<String> {
    // SAFETY: this is the function's type, and it returns a C string.
    let notes = unsafe {
        CStr::from_ptr(emulator_function::<extern "C" fn() -> *const c_char>("spied_requests")())
    };
    let describe = |line: &str| {
        let [name, address, length] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let [address, length] = [address, length].map(|number| number.parse::<isize>().unwrap());
        format!("{name} {} {}", (address - base as isize) >> 20, length >> 20)
    };
    notes.to_str().unwrap().lines().map(describe).collect()
}

/// How many pieces of memory the GPU runtime has given back to the kernel since the last call.
pub fn spied_releases() -> usize {
    // SAFETY: this is the function's type.
    unsafe { emulator_function::<extern "C" fn() -> usize>("spied_releases")() }
}

/// How many requests for a dma-buf this thread has sent to NVIDIA's driver since the last call.
pub fn spied_exports() -> usize {
    // SAFETY: this is the function's type.
    unsafe { emulator_function::<extern "C" fn() -> usize>("spied_exports")() }
}

fn ask_amdgpu(counter: &str) -> u64 {
    // SAFETY: each counter has this type.
    unsafe { emulator_function::<extern "C" fn() -> u64>(counter)() }
}

pub fn limit(resource: libc::__rlimit_resource_t, value: u64) {
    let limits = libc::rlimit { rlim_cur: value, rlim_max: value };
    // SAFETY: the struct is valid.
    assert_eq!(unsafe { libc::setrlimit(resource, &limits) }, 0);
}

pub fn take_every_descriptor() -> Vec<fs::File> {
    limit(libc::RLIMIT_NOFILE, 256);
    std::iter::from_fn(|| fs::File::open("/").ok()).collect()
}

/// One mock library, by soname.
#[derive(Clone, Copy)]
pub struct Mock(&'static str);

pub const VERBS: Mock = Mock("libibverbs.so.1");
pub const HSA: Mock = Mock("libhsa-runtime64.so.1");
pub const CUDA: Mock = Mock("libcuda.so.1");

/// The function that the shim exports with.
pub fn exporter(vendor: Vendor) -> (Mock, &'static str) {
    match vendor {
        Vendor::Rocm => (HSA, "hsa_amd_portable_export_dmabuf"),
        Vendor::Cuda => (CUDA, "cuMemGetHandleForAddressRange"),
    }
}

pub fn exports(vendor: Vendor) -> u64 {
    if vendor == Vendor::Rocm && on_real_rocm() {
        return ask_amdgpu("emulated_amdgpu_exports");
    }
    let (mock, function) = exporter(vendor);
    mock.calls(function)
}

/// What the mock NIC was told about a region.
#[repr(C)]
#[derive(Debug)]
pub struct RegionFacts {
    pub iova: u64,
    pub length: u64,
    pub access: u32,
    pub is_real_dmabuf: u32,
    /// 0 for a plain region.
    pub dmabuf_length: u64,
    pub offset: u64,
    pub dmah: usize,
}

pub fn facts(region: &Region) -> RegionFacts {
    // SAFETY: this is the function's type, and the region is live.
    unsafe {
        VERBS.function::<extern "C" fn(&ibverbs_sys::ibv_mr) -> RegionFacts>("mock_region")(
            region.mr(),
        )
    }
}

/// Whether the mock NIC still has a region with this one's key.
pub fn mock_nic_has_key(nic: &crate::Nic, region: &Region) -> bool {
    type HasKey = extern "C" fn(*mut ibverbs_sys::ibv_pd, u32) -> bool;
    // SAFETY: this is the function's type.
    unsafe { VERBS.function::<HasKey>("mock_has_key")(nic.pd, region.mr().lkey) }
}

/// Lets this many more registrations through a mock NIC that has the quirk `gated`.
pub fn open_gate(registrations: u64) {
    // SAFETY: this is the function's type.
    unsafe { VERBS.function::<extern "C" fn(u64)>("mock_open_gate")(registrations) }
}

/// With `MOCK_BAR1` set.
pub fn bar1_used() -> usize {
    // SAFETY: this is the function's type.
    unsafe { VERBS.function::<extern "C" fn() -> usize>("mock_bar1_used")() }
}

impl Mock {
    /// # Safety
    /// `F` is the function's type.
    unsafe fn function<F: Copy>(self, name: &str) -> F {
        // SAFETY: the mocks have no constructors, and the library is never closed.
        unsafe {
            *std::mem::ManuallyDrop::new(Library::new(self.0).unwrap()).get::<F>(name).unwrap()
        }
    }

    /// Makes the next `times` calls of `function` return `status`.
    pub fn fail(self, function: &str, status: u32, times: u64) {
        let name = CString::new(function).unwrap();
        // SAFETY: this is the function's type.
        unsafe {
            self.function::<extern "C" fn(*const c_char, u32, u64)>("mock_fail")(
                name.as_ptr(),
                status,
                times,
            )
        }
    }

    pub fn calls(self, function: &str) -> u64 {
        let name = CString::new(function).unwrap();
        // SAFETY: this is the function's type.
        unsafe { self.function::<extern "C" fn(*const c_char) -> u64>("mock_calls")(name.as_ptr()) }
    }
}
