//! The parts of the released JSON that several commands share. No name here may change.

use crate::judge::bandwidth::Speed;
use crate::judge::{Device, Finding, Status, Verdict, explain};
use crate::record::{Host, Identity, Nic, Placement, Variables};
use fabric::GidKind;
use jobs::{CaseResult, Measurement};
use serde::Serialize;

#[derive(Serialize)]
pub struct MeasurementJson<'a> {
    result: &'static str,
    detail: String,
    cause: Option<&'a str>,
    wc_status: Option<u32>,
    registered: bool,
    transfers: u32,
    allocation: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    failed_on: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    on_host_memory: bool,
    taken: Taken,
}

#[derive(Serialize)]
struct Taken {
    vram: Option<i64>,
    system: Option<i64>,
}

impl<'a> MeasurementJson<'a> {
    pub fn new(host: &Host, measurement: &'a Measurement) -> Self {
        Self {
            result: result_name(measurement.result),
            detail: explain::in_full(host, measurement),
            cause: measurement.cause.as_deref(),
            wc_status: measurement.wc_status,
            registered: measurement.registered,
            transfers: measurement.transfers,
            allocation: measurement.allocation,
            failed_on: measurement.failed_on.as_deref(),
            on_host_memory: measurement.on_host_memory,
            taken: Taken { vram: measurement.taken.vram, system: measurement.taken.system },
        }
    }
}

#[derive(Serialize)]
pub struct FindingJson<'a> {
    code: &'static str,
    status: &'static str,
    gpu: Option<&'a str>,
    nic: Option<&'a str>,
    reason: &'a str,
    cure: Option<&'a str>,
    #[serde(skip_serializing_if = "Variables::is_empty")]
    exports: &'a Variables,
    devices: Vec<DeviceJson<'a>>,
}

#[derive(Serialize)]
pub struct DeviceJson<'a> {
    host: &'a str,
    name: &'a str,
    pci_address: &'a Option<String>,
    slot: &'a Option<String>,
    guid: &'a Option<String>,
    mac: &'a Option<String>,
    uuid: &'a Option<String>,
    firmware: &'a Option<String>,
    board: &'a Option<String>,
}

impl<'a> From<&'a Device> for DeviceJson<'a> {
    fn from(Device { host, name, identity }: &'a Device) -> Self {
        let Identity { pci_address, slot, guid, mac, uuid, firmware, board } = identity;
        Self { host, name, pci_address, slot, guid, mac, uuid, firmware, board }
    }
}

impl<'a> From<&'a Finding> for FindingJson<'a> {
    fn from(
        Finding { code, status, subject, reason, cure, exports, devices, .. }: &'a Finding,
    ) -> Self {
        Self {
            code: code.name(),
            status: status_name(*status),
            gpu: subject.gpu(),
            nic: subject.nic(),
            reason,
            cure: cure.as_deref(),
            exports,
            devices: devices.iter().map(Into::into).collect(),
        }
    }
}

#[derive(Serialize)]
pub struct PortJson {
    rate_gbps: Option<f64>,
    mtu: Option<u32>,
    gid: Option<GidJson>,
}

#[derive(Serialize)]
struct GidJson {
    index: u8,
    address: String,
    kind: &'static str,
}

impl PortJson {
    pub fn new(host: &Host, nic: &Nic) -> Self {
        let gid = nic.gid(&host.fabric).map(|gid| GidJson {
            index: gid.index,
            address: gid.address().to_string(),
            kind: match gid.kind {
                GidKind::InfiniBand => "infiniband",
                GidKind::RoceV1 => "roce_v1",
                GidKind::RoceV2 => "roce_v2",
                GidKind::Roce => "roce",
                GidKind::Efa => "efa",
            },
        });
        Self { rate_gbps: nic.rate, mtu: nic.port().map(|port| port.mtu), gid }
    }
}

#[derive(Serialize)]
pub struct BandwidthJson {
    write_gbps: f64,
    read_gbps: f64,
    host_gbps: f64,
    host_read_gbps: f64,
    ceiling_gbps: Option<f64>,
}

impl From<Speed> for BandwidthJson {
    fn from(Speed { measured, ceiling, .. }: Speed) -> Self {
        Self {
            write_gbps: measured.gpu_write,
            read_gbps: measured.gpu_read,
            host_gbps: measured.host_write,
            host_read_gbps: measured.host_read,
            ceiling_gbps: ceiling,
        }
    }
}

pub fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pass => "pass",
        Verdict::NeedsSettings => "needs_settings",
        Verdict::Unverified => "unverified",
        Verdict::Fail => "fail",
    }
}

pub fn status_name(status: Status) -> &'static str {
    match status {
        Status::Ok => "ok",
        Status::Skipped => "skipped",
        Status::Unknown => "unknown",
        Status::Warning => "warning",
        Status::Failure => "failure",
    }
}

pub fn result_name(result: CaseResult) -> &'static str {
    match result {
        CaseResult::DataOk => "DATA_OK",
        CaseResult::Registered => "REGISTERED",
        CaseResult::DataMismatch => "DATA_MISMATCH",
        CaseResult::RegFailed => "REG_FAILED",
        CaseResult::WcError => "WC_ERROR",
        CaseResult::Crashed => "CRASHED",
        CaseResult::Timeout => "TIMEOUT",
        CaseResult::SetupFailed => "SETUP_FAILED",
    }
}

pub fn placement_name(placement: Placement) -> &'static str {
    match placement {
        Placement::Stayed => "stayed",
        Placement::Moved => "moved",
        Placement::Doubled => "doubled",
        Placement::Unknown => "unknown",
    }
}
