//! What each GPU says about itself.

use crate::{INVALID_DEVICE, contexts, open};
use mock_support::{
    TextBuffer, entry_points, gpu_count, grace_driver, pci_address, pci_slot, require, setting,
};

const CAPACITY: usize = 80 << 30;

pub fn can_export() -> bool {
    setting("MOCK_CUDA_NO_DMABUF").is_none() && setting("MOCK_CUDA_INTEGRATED").is_none()
}

entry_points! {
    fn cuDeviceGetCount(count: &mut i32) {
        drop(open()?);
        *count = gpu_count() as i32;
        Ok(())
    }

    fn cuDeviceGet(device: &mut i32, ordinal: i32) {
        drop(open()?);
        require((ordinal as usize) < gpu_count(), INVALID_DEVICE)?;
        *device = ordinal;
        Ok(())
    }

    fn cuDeviceGetAttribute(value: &mut i32, attribute: u32, device: i32) {
        *value = match attribute {
            18 => setting("MOCK_CUDA_INTEGRATED").is_some().into(),
            86 | 88 | 100 => grace_driver().is_some().into(), // host atomics, memory and page tables
            34 => pci_slot(device as usize) as i32, // PCI_DEVICE_ID
            41 | 102 | 110 | 116 | 128 => 1,        // unified addressing, VMM, GPUDirect, fabric handles
            124 => can_export().into(),
            _ => 0,
        };
        Ok(())
    }

    fn cuDeviceGetName(text: TextBuffer, capacity: i32, _device: i32) {
        text.fill(capacity, "Mock NVIDIA GPU");
        Ok(())
    }

    fn cuDeviceGetPCIBusId(text: TextBuffer, capacity: i32, device: i32) {
        text.fill(capacity, &pci_address(device as usize).to_uppercase());
        Ok(())
    }

    fn cuDeviceGetUuid(uuid: &mut [u8; 16], device: i32) {
        *uuid = [device as u8 + 1; 16];
        Ok(())
    }

    fn cuDeviceTotalMem_v2(bytes: &mut usize, _device: i32) {
        *bytes = CAPACITY;
        Ok(())
    }

    fn cuMemGetInfo_v2(free: &mut usize, total: &mut usize) {
        let gpu = contexts::gpu_of(contexts::current()?);
        (*free, *total) = (CAPACITY - open()?.vram.used(gpu) as usize, CAPACITY);
        Ok(())
    }
}
