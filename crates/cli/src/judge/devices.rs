//! Accounts for every GPU and NIC: those that are absent altogether, unusable or left out.

use super::Status::{Failure, Skipped, Warning};
use super::finding::about;
use super::{Code, Finding, Subject, cures};
use crate::plan::{Basis, LeftOut, Plan};
use crate::record::{Access, Gpu, Host, Inventory, Nic, Selection};
use diagnosis::Cause;
use itertools::Itertools;

const INSTALL_VERBS: &str =
    "Install rdma-core: `apt install libibverbs1 ibverbs-providers`, or `dnf install libibverbs`";
const MATCH_PROVIDER: &str = "Install the provider that matches the host's driver, usually its vendor's own, in place of the distribution's";
const NAME_THE_RAILS: &str = "If that is wrong, name the rails with --nic";

pub fn findings(inventory: &Inventory, plan: &Plan, selection: &Selection) -> Vec<Finding> {
    let mut findings = absences(inventory);
    findings.extend(named_and_missing(inventory, selection));
    for gpu in inventory
        .gpus
        .iter()
        .filter(|gpu| plan.gpus.iter().all(|chosen| chosen.probe.id != gpu.probe.id))
    {
        findings.push(
            about(Code::LeftOut, format!("GPU {}", gpu.name()))
                .on(Subject::of_gpu(gpu))
                .skipped("not tested, because of --gpu"),
        );
    }
    findings.extend(plan.rails.iter().filter_map(|nic| fault_of(&inventory.host, nic)));
    findings.extend(plan.left_out.iter().map(|&(nic, why)| left_out(&inventory.host, nic, why)));

    if plan.rails.is_empty() && !inventory.nics.is_empty() && plan.basis != Basis::Named {
        findings.push(about(Code::NoRail, "rails").is(
            Failure,
            "every NIC was left out, so nothing can be tested",
            NAME_THE_RAILS,
        ));
    } else if plan.basis == Basis::Topology {
        findings.extend(plan.gpus.iter().filter_map(|gpu| lacks_its_rail(gpu, plan)));
    } else if plan.basis == Basis::Model {
        let assumed = "the PCI bus does not show which NICs are beside the GPUs, so those of the commonest model are assumed to be the rails";
        findings.push(about(Code::RailsAssumed, "rails").is(Skipped, assumed, NAME_THE_RAILS));
    }
    findings
}

/// The reasons, if there are any, why no trial can start on this node.
pub fn obstacles(inventory: &Inventory, plan: &Plan, selection: &Selection) -> Vec<Finding> {
    let mut obstacles = absences(inventory);
    let is_unlisted = |nic: &Nic| matches!(nic.access, Access::Unlisted(_) | Access::NoDeviceNode);
    if let Some(nic) = inventory.nics.first()
        && inventory.nics.iter().all(is_unlisted)
    {
        let of_all =
            |first: Finding| Finding { subject: Subject::Node, ..first.with_topic_in_reason() };
        obstacles.extend(fault_of(&inventory.host, nic).map(of_all));
    }
    obstacles.retain(|finding| finding.status == Failure);
    if obstacles.is_empty() && plan.pairs.is_empty() {
        return named_and_missing(inventory, selection);
    }
    obstacles
}

/// A name that matches nothing is taken for a device that has vanished, since a health check names the
/// same ones every time.
fn named_and_missing(inventory: &Inventory, selection: &Selection) -> Vec<Finding> {
    let missing = |kind: &str, name: &str, subject, present: String| {
        about(Code::DeviceMissing, format!("{kind} {name}")).on(subject).is(
            Failure,
            format!("there is no {kind} {name}. This node has: {present}"),
            "If the name is right, look for the device with `lspci`, and in the kernel's log",
        )
    };
    let mut findings = Vec::new();
    for name in
        selection.gpus.iter().filter(|name| !inventory.gpus.iter().any(|gpu| name.names(gpu)))
    {
        let present = inventory.gpus.iter().map(Gpu::name).join(", ");
        findings.push(missing("GPU", &name.to_string(), Subject::Gpu(name.to_string()), present));
    }
    for named in
        selection.nics.iter().filter(|name| !inventory.nics.iter().any(|nic| name.names(nic)))
    {
        let present = inventory.nics.iter().map(|nic| &nic.name).join(", ");
        findings.push(missing("NIC", &named.name, Subject::Nic(named.name.clone()), present));
    }
    findings
}

/// The libraries and the kinds of device that are missing altogether.
fn absences(inventory: &Inventory) -> Vec<Finding> {
    let mut findings = Vec::new();
    let severity = if inventory.gpus.is_empty() { Failure } else { Warning };
    for gpu in inventory.unlisted_gpus.iter().filter(|gpu| gpu.vendor.is_none()) {
        let reason = format!(
            "the {} GPU at {} is not tested: the shim serves only AMD's and NVIDIA's",
            gpu.maker, gpu.address
        );
        let subject = about(Code::GpuUnsupported, format!("{} GPU", gpu.maker))
            .on(Subject::Gpu(gpu.address.clone()));
        findings.push(subject.is(severity, reason, Cause::UnservedDevice.cure()));
    }
    for (vendor, error) in &inventory.runtime_errors {
        let subject = about(Code::GpuRuntime, format!("{vendor} runtime"));
        let is_on_the_bus = inventory.unlisted_gpus.iter().any(|gpu| gpu.vendor == Some(*vendor));
        // An image may hold the runtime of a vendor whose GPU is absent.
        findings.push(
            match is_on_the_bus || inventory.gpus.is_empty() && inventory.unlisted_gpus.is_empty() {
                true => subject.is(severity, error, &cures::for_runtime(inventory, *vendor)),
                false => subject.skipped(format!("{error}, and the PCI bus has no GPU for it")),
            },
        );
    }
    if inventory.gpus.is_empty() && findings.iter().all(|finding| finding.status != Failure) {
        let reason = match inventory.is_passive {
            true => "the PCI bus has no working GPU",
            false => {
                "no GPU was found: neither libamdhip64 (ROCm) nor libcuda (NVIDIA) can be loaded for one"
            }
        };
        findings.push(about(Code::NoGpu, "GPUs").is(
            Failure,
            reason,
            cures::for_no_gpu(inventory, None),
        ));
    }

    if let Err(error) = &inventory.verbs
        && !inventory.is_passive
    {
        findings.push(about(Code::Libibverbs, "libibverbs").is(Failure, error, INSTALL_VERBS));
    } else if let Some(error) = &inventory.nic_listing_error {
        findings.push(about(Code::NoNic, "NICs").is(
            Failure,
            error,
            "Fix this error first, because no NIC can be examined until it is gone",
        ));
    } else if inventory.nics.is_empty() {
        findings.push(about(Code::NoNic, "NICs").is(
            Failure,
            "no RDMA NIC was found",
            cures::for_no_nic(inventory),
        ));
    }
    findings
}

/// Why no trial can run on this NIC.
fn fault_of(host: &Host, nic: &Nic) -> Option<Finding> {
    const UNLISTED: &str = "the kernel has this NIC, but libibverbs leaves it out";
    let code = match nic.access {
        Access::Open(_) | Access::NotOpened => Code::NicDown,
        Access::Unresponsive(_) => Code::NicUnresponsive,
        _ => Code::NicUnusable,
    };
    let (reason, cure) = match &nic.access {
        Access::Open(_) | Access::NotOpened if nic.is_active => return None,
        Access::Open(_) | Access::NotOpened => {
            let (why, cure) = cures::for_down_port(host, nic);
            (format!("the NIC is down: it has no active port{why}"), cure)
        }
        Access::CannotOpen(error) => (
            error.clone(),
            "Check that this process may open the NIC's node in /dev/infiniband, by its permissions and its device cgroup, and look in the kernel's log",
        ),
        Access::Unresponsive(ending) => (
            format!("the NIC does not answer the process that opens it: {ending}"),
            "Look at the kernel's log, and reset the NIC or reboot",
        ),
        Access::Unlisted(Some(warning)) => (format!("{UNLISTED}: {warning}"), MATCH_PROVIDER),
        Access::SubDevice => (
            "this is a sub-device, which has no verbs node".into(),
            "Name the NIC that it belongs to instead",
        ),
        Access::Unlisted(None) => (
            UNLISTED.into(),
            "Install the NIC's provider (ibverbs-providers, or its vendor's own), and load the module ib_uverbs",
        ),
        Access::NoDeviceNode => (
            "the kernel has this NIC, but /dev/infiniband lacks its node".into(),
            "In a container, pass in /dev/infiniband, or ask the device plugin for the NIC",
        ),
    };
    Some(
        about(code, format!("NIC {}", nic.name)).on(Subject::of_nic(nic)).is(Failure, reason, cure),
    )
}

fn left_out(host: &Host, nic: &Nic, why: LeftOut) -> Finding {
    let reason = match why {
        LeftOut::SubDevice => "a management sub-device of a NIC that is listed itself",
        LeftOut::VirtualFunction => "a virtual function of a NIC that is listed itself",
        LeftOut::PhysicalFunction => "this process uses a virtual function of it instead",
        LeftOut::FarFromGpus => {
            "assumed to be a front-end or storage NIC, because it is under no GPU's PCIe switch"
        }
        LeftOut::OtherModel => {
            "assumed to be a front-end or storage NIC, because it is another model than the rails"
        }
        LeftOut::DefaultRoute => {
            "assumed to be a front-end NIC, because its card has the default route"
        }
        LeftOut::Surplus => {
            "assumed to be a storage NIC, because it is slower than the rails, and the GPUs have their rails without it"
        }
        LeftOut::Spare => "a spare port, which is down on the similar cards too",
        LeftOut::NoDeviceNode => "this container has no node for it in /dev/infiniband",
        LeftOut::OtherNamespace => {
            "its interface and its addresses are in another network namespace"
        }
        LeftOut::GpuIsNotHere => "the GPU beside it is not available here",
        LeftOut::NotInClientsList => "the client's list of NICs leaves it out",
        LeftOut::NotSelected => "--gpu or --nic leaves it out",
    };
    let fault = fault_of(host, nic)
        .filter(|_| !matches!(why, LeftOut::Spare | LeftOut::NoDeviceNode | LeftOut::SubDevice));
    let state = fault.map(|fault| format!("; also, {}", fault.reason)).unwrap_or_default();
    // A NIC that works has a line of its own in `doctor`, under the plain name.
    let topic = format!("NIC {}{}", nic.name, if nic.can_be_tried() { " role" } else { "" });
    about(Code::LeftOut, topic)
        .on(Subject::of_nic(nic))
        .skipped(format!("not tested: {reason}{state}"))
}

/// The node has a rail for this GPU, and this process was not given it.
fn lacks_its_rail(gpu: &Gpu, plan: &Plan) -> Option<Finding> {
    let has_one = |rails: &[&Nic]| rails.iter().any(|nic| nic.place.is_grouped_with(&gpu.place));
    if has_one(&plan.rails) || !has_one(&plan.siblings) {
        return None;
    }
    Some(
        about(Code::GpuWithoutRail, format!("rail of {}", gpu.name())).on(Subject::of_gpu(gpu)).is(
            Warning,
            "the rail beside this GPU is not available here, so its traffic takes a slower path",
            "Give the container, and the client's list, the NIC that is beside each GPU",
        ),
    )
}
