//! The cures that depend on what the node shows. With no evidence, a cure says where to look.

use crate::record::{Absence, Host, Inventory, LogicalState, Nic};
use diagnosis::Cause;
use fabric::TransportKind;
use gpu_memory::Vendor;

pub const NO_KNOWN_CAUSE: &str = "Look at any warning here, and at the kernel's log. For a bug report, attach the record that --save writes";
pub const CHECK_THE_CABLE: &str = "Check the cable, the transceiver and the switch's port";
const ASK_THE_HOST: &str = "This is a virtual NIC or is in a VM, so have the host's operator check its link and its rate limit";
const PASS_GPUS_IN: &str =
    "In a container, pass the GPUs in (`--gpus all`, or `--device /dev/kfd --device /dev/dri`)";

/// `check` already shows what `doctor` would find, so it sends nobody there.
pub fn for_cause(host: &Host, cause: Cause) -> &'static str {
    match cause {
        _ if cause.is_left_to_doctor() => NO_KNOWN_CAUSE,
        _ => cause.cure_elsewhere(host.is_in_pod),
    }
}

pub fn for_link(host: &Host, nic: &Nic) -> &'static str {
    let is_virtual = host.is_virtual_machine || nic.transport() == Some(TransportKind::Srd);
    if is_virtual { ASK_THE_HOST } else { CHECK_THE_CABLE }
}

/// What a port's logical and physical states say of why it is not active, and the cure.
pub fn for_down_port(host: &Host, nic: &Nic) -> (&'static str, &'static str) {
    const SET_THE_GUID: &str = "On the host, give the virtual function a node GUID and a port GUID (`ip link set PF vf N node_guid ...`), and bind its driver again";
    let port = &nic.wiring.port;
    let is_infiniband = port.link_layer.as_deref() == Some("InfiniBand");
    let physical = port.physical.as_deref().unwrap_or_default();
    let has_link = physical == "LinkUp" || port.logical == Some(LogicalState::Unconfigured);
    match port.logical {
        _ if is_infiniband && has_link && port.has_zero_guid => {
            (", and its link is up, but its GUID is zero", SET_THE_GUID)
        }
        Some(LogicalState::Unconfigured) if !port.is_ethernet() => (
            ". Its link is up, but no subnet manager has set the port up",
            "Start a subnet manager on this fabric (opensm, or that of a switch), or find in its log why it skips this port",
        ),
        _ if is_infiniband && has_link => (
            ", though its link is up, as with a virtual function that the subnet manager does not know",
            "Turn virtualisation on in the subnet manager (`virt_enabled 2`), and on the host, set the function's link state to auto",
        ),
        _ if port.is_ethernet() && nic.wiring.is_switched_off => (
            ", because its interface is set down",
            "Bring the interface up, with `ip link set INTERFACE up`",
        ),
        _ if is_infiniband && physical == "Disabled" => (
            ", because the port is disabled",
            "Enable the port, with `ibportstate` or in the subnet manager",
        ),
        // With no Ethernet link, mlx5 says Disabled and ionic says Polling.
        _ if matches!(physical, "Polling" | "Disabled") => {
            (", and no link to the switch", for_link(host, nic))
        }
        _ => ("", "Look at the port's state with `rdma link`, and at the kernel's log"),
    }
}

/// The cure for a runtime that gives no GPU. CUDA and HIP give these statuses the same numbers.
pub fn for_runtime(inventory: &Inventory, vendor: Vendor) -> String {
    const NO_DEVICE: u32 = 100;
    const INVALID_DEVICE: u32 = 101;
    let status = inventory.runtime_statuses.get(&vendor).copied();
    let by_status = match (vendor, status) {
        (Vendor::Cuda, Some(802)) => {
            "On a node with NVSwitches, start the fabric manager (`systemctl start nvidia-fabricmanager`), of the driver's own version, and wait until it is ready. On B200 and later it also needs the module ib_umad"
        }
        (Vendor::Cuda, Some(803)) => {
            "This libcuda is not of the loaded driver's version. Reboot if the driver was upgraded, and use no libcuda or compat folder that the image has brought"
        }
        (Vendor::Cuda, Some(804)) => {
            "This GPU has no forward compatibility, so take CUDA's compat folder off the library path, or upgrade the driver"
        }
        (Vendor::Cuda, Some(34)) => {
            "This libcuda is the stub for linking, so take CUDA's stubs folder off the library path"
        }
        (_, Some(35)) => "The driver is older than the runtime, so upgrade it",
        _ => "",
    };
    let hiding = vendor
        .visibility_variables()
        .iter()
        .find_map(|name| inventory.host.variables.get_key_value(*name));
    match hiding {
        _ if !by_status.is_empty() => by_status.into(),
        Some((name, value))
            if matches!(status, None | Some(NO_DEVICE | INVALID_DEVICE)) && value != "all" =>
        {
            format!("{name} is {value:?}, so check that it names a GPU of this node")
        }
        _ => for_no_gpu(inventory, Some(vendor)).into(),
    }
}

/// `runtime` is the one that is installed, if any is.
pub fn for_no_gpu(inventory: &Inventory, runtime: Option<Vendor>) -> &'static str {
    let is_its =
        |vendor: Option<Vendor>| vendor.is_some() && runtime.is_none_or(|own| vendor == Some(own));
    let on_the_bus =
        Vec::from_iter(inventory.unlisted_gpus.iter().filter(|gpu| is_its(gpu.vendor)));
    let any_is =
        |absence: Absence| on_the_bus.iter().any(|gpu| gpu.absence.as_ref() == Some(&absence));
    let mut missing_nodes =
        inventory.host.missing_device_nodes.iter().flat_map(|nodes| &nodes.paths);
    if missing_nodes.any(|path| !path.starts_with("/dev/infiniband")) {
        PASS_GPUS_IN
    } else if on_the_bus.is_empty() {
        "The PCI bus shows no such GPU either, so check with `lspci` that this machine or VM has one"
    } else if any_is(Absence::FallenOff) {
        "A GPU has fallen off the PCI bus, so power the node off and on"
    } else if any_is(Absence::NoDriver) {
        "No driver is bound to the GPUs, so install or load it, and look in the kernel's log"
    } else if any_is(Absence::PassedThrough) {
        "The GPUs are bound to vfio for VMs, so run this inside one of those"
    } else if runtime.is_none() && !inventory.is_passive {
        "Install the GPU's runtime, or put it on the library path. A container gets libcuda with `--gpus all`"
    } else {
        "Look in the kernel's log for the driver's error"
    }
}

pub fn for_no_nic(inventory: &Inventory) -> &'static str {
    let vacancies = &inventory.vacancies;
    if vacancies.hides_nics {
        "The RDMA devices are in another network namespace, or in a VM. Give this container the host's network, or a device of its own"
    } else if vacancies.bare_functions.is_empty() {
        "Check with `lspci` that this machine or VM has a NIC, and that its RDMA driver is loaded"
    } else {
        "If one of this node's network cards can do RDMA, load its RDMA driver, such as mlx5_ib, bnxt_re, ionic_rdma or efa"
    }
}

/// Only the host can change a bridge that a VM's devices are behind.
pub fn for_acs(host: &Host) -> &'static str {
    match host.is_virtual_machine {
        true => {
            "A VM cannot turn the host's ACS off. Have the host's operator turn ATS on in the NIC, and set the bridges' ACS to let translated requests pass"
        }
        false => "Turn it off in the firmware, or with `setpci -s BRIDGE ECAP_ACS+6.w=0`",
    }
}

pub fn for_small_bar(host: &Host) -> &'static str {
    match host.is_virtual_machine {
        true => {
            "Have the host's operator give this VM the GPU's whole BAR, with a larger 64-bit MMIO window"
        }
        false => "Turn on Resizable BAR and Above 4G Decoding in the firmware",
    }
}

pub fn for_translating_iommu(host: &Host) -> &'static str {
    if host.architecture == "aarch64" {
        "Boot with iommu.passthrough=1"
    } else {
        "Boot with iommu=pt"
    }
}
