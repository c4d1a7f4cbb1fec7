//! A mock `librocm_smi64.so.1`: GPUs joined by PCIe only.

use mock_support::{entry_points, gpu_count, pci_slot};
use std::ffi::c_char;

const LINK_PCI_EXPRESS: u32 = 1;

entry_points! {
    fn rsmi_init(_flags: u64) { Ok(()) }
    fn rsmi_shut_down() { Ok(()) }

    fn rsmi_num_monitor_devices(count: &mut u32) {
        *count = gpu_count() as u32;
        Ok(())
    }

    fn rsmi_dev_pci_id_get(gpu: u32, id: &mut u64) {
        *id = pci_slot(gpu as usize) as u64 * 8;
        Ok(())
    }

    fn rsmi_topo_get_link_type(_from: u32, _to: u32, hops: &mut u64, kind: &mut u32) {
        (*hops, *kind) = (2, LINK_PCI_EXPRESS);
        Ok(())
    }

    fn rsmi_topo_get_link_weight(_from: u32, _to: u32, weight: &mut u64) {
        *weight = 40;
        Ok(())
    }

    fn rsmi_status_string(_status: u32, text: &mut *const c_char) {
        *text = c"mock SMI error".as_ptr();
        Ok(())
    }

    fn rsmi_is_P2P_accessible(_from: u32, _to: u32, accessible: &mut bool) {
        *accessible = false;
        Ok(())
    }
}
