//! A mock `libcudart.so.12`, which like the real one is a layer over the driver, and a mock NVML.
#![allow(non_snake_case)]

use mock_support::{Answer, TextBuffer, entry_points, gpu_count, require};
use std::ffi::c_char;

unsafe extern "C" {
    safe fn cuInit(flags: u32) -> u32;
    safe fn cuCtxGetDevice(device: &mut i32) -> u32;
    safe fn cuCtxSetCurrent(context: usize) -> u32;
    safe fn cuDevicePrimaryCtxRetain(context: &mut usize, device: i32) -> u32;
    safe fn cuDeviceGetPCIBusId(text: TextBuffer, capacity: i32, device: i32) -> u32;
    safe fn cuMemAlloc_v2(address: &mut usize, length: usize) -> u32;
    safe fn cuMemFree_v2(address: usize) -> u32;
    safe fn cuMemcpyAsync(to: usize, from: usize, length: usize, stream: usize) -> u32;
    safe fn cuPointerGetAttribute(answer: &mut i32, attribute: u32, address: usize) -> u32;
}

fn check(status: u32) -> Result<(), u32> {
    require(status == 0, status)
}

fn select(device: i32) -> Result<i32, u32> {
    let mut context = 0;
    check(cuInit(0))?;
    check(cuDevicePrimaryCtxRetain(&mut context, device))?;
    check(cuCtxSetCurrent(context)).map(|()| device)
}

/// A thread with no context gets the first GPU's.
fn current_device() -> Result<i32, u32> {
    let mut device = 0;
    if cuCtxGetDevice(&mut device) == 0 { Ok(device) } else { select(0) }
}

#[unsafe(no_mangle)]
extern "C" fn cudaGetErrorString(_status: u32) -> *const c_char {
    c"mock CUDA error".as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn nvmlErrorString(_status: u32) -> *const c_char {
    c"mock NVML error".as_ptr()
}

entry_points! {
    fn cudaGetDeviceCount(count: &mut i32) {
        *count = gpu_count() as i32;
        check(cuInit(0))
    }

    fn cudaSetDevice(device: i32) {
        select(device).map(drop)
    }

    fn cudaGetDevice(device: &mut i32) {
        *device = current_device()?;
        Ok(())
    }

    fn cudaDeviceGetPCIBusId(text: TextBuffer, capacity: i32, device: i32) {
        check(cuDeviceGetPCIBusId(text, capacity, device))
    }

    fn cudaMalloc(address: &mut usize, length: usize) {
        current_device()?;
        check(cuMemAlloc_v2(address, length))
    }

    fn cudaFree(address: usize) {
        check(cuMemFree_v2(address))
    }

    fn cudaMemcpy(to: usize, from: usize, length: usize, _direction: u32) {
        current_device()?;
        check(cuMemcpyAsync(to, from, length, 0))
    }

    fn cudaPointerGetAttributes(attributes: Answer, address: usize) {
        let (mut kind, mut device) = (0, -2);
        cuPointerGetAttribute(&mut kind, 2, address);
        cuPointerGetAttribute(&mut device, 9, address);
        // The memory type and device, then the device and host pointers.
        let pointers = if kind == 2 { [address, 0] } else { [0, address] };
        attributes.set([kind as usize | (device as usize) << 32, pointers[0], pointers[1]]);
        Ok(())
    }

    // UCCL asks for one for each region, and opens it only for a peer on the same GPU host.
    fn cudaIpcGetMemHandle(handle: Answer, address: usize) {
        handle.set([address, 0, 0, 0, 0, 0, 0, 0]);
        Ok(())
    }

    fn cudaStreamCreateWithFlags() { Ok(()) }
    fn cudaStreamDestroy() { Ok(()) }
    fn cudaDeviceSynchronize() { Ok(()) }
    fn cudaGetLastError() { Ok(()) }

    fn nvmlInit_v2() { Ok(()) }
    fn nvmlShutdown() { Ok(()) }

    fn nvmlDeviceGetCount_v2(count: &mut u32) {
        *count = gpu_count() as u32;
        Ok(())
    }
}
