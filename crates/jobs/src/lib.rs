//! What the command asks of its worker, and what that answers: a job as its argument,
//! and JSON lines on its standard output, each of which replaces the one before. The two ship together,
//! so a job is no public format. The probes and measurements are also part of a saved record.

use fabric::{Abilities, Address, Port, Settings};
use gpu_memory::{Usage, Vendor};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Answered by `Vec<NicProbe>`, for the port of each NIC that `ports` gives by its lower-case name,
    /// or else `port`, or else its first active one.
    ListNics { port: Option<u8>, ports: BTreeMap<String, u8>, left_alone: Vec<String> },
    /// Answered by `Measurement`.
    Case { case: Case, gpu: GpuId, link: Link, size: usize },
    /// Every NIC registers one large buffer. Answered by `Measurement`.
    Cache { gpu: GpuId, links: Vec<Link>, size: usize },
    /// One round with another node. Standard input is a socket, on which the command answers each
    /// `Step` with the other node's. Answered by `Measurement`.
    Exchange { gpu: GpuId, link: Link },
    /// Moves host memory only. Standard input is as for `Exchange`, unless the role is `Alone`.
    /// Answered by `Measurement`.
    Experiment { link: Link, role: Role },
    /// Standard input is as for `Experiment`. Answered by `Measurement`.
    Bandwidth { gpu: GpuId, link: Link, role: Role },
    /// Answered by `SweepProgress`. With no GPU, it sweeps host memory.
    Sweep { goal: Goal, gpu: Option<GpuId>, nic: String, cap: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GpuId {
    pub vendor: Vendor,
    pub index: u32,
}

impl fmt::Display for GpuId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.vendor, self.index)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GpuProbe {
    pub id: GpuId,
    pub pci_address: Option<String>,
    pub capacity: Option<u64>,
    /// Whether it shares the CPU's page tables, as Grace's does.
    pub is_coherent: bool,
    /// Why a trial export failed.
    pub export_error: Option<String>,
    /// The cause of that, as traces name it, if the GPU's attributes show one.
    #[serde(default)]
    pub export_cause: Option<String>,
    /// Whether other work left the GPU no room for that export.
    pub is_busy: bool,
    /// What `cuMemCreate` answers for a fabric handle, on a GPU that claims to support them.
    pub fabric_status: Option<u32>,
}

impl GpuProbe {
    pub fn untried(id: GpuId) -> Self {
        Self {
            id,
            pci_address: None,
            capacity: None,
            is_coherent: false,
            export_error: None,
            export_cause: None,
            is_busy: false,
            fabric_status: None,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Link {
    pub nic: String,
    #[serde(default)]
    pub settings: Settings,
    /// How long to wait for a completion.
    pub patience: Duration,
}

#[derive(Serialize, Deserialize)]
pub struct NicProbe {
    pub name: String,
    /// This is `None` while the worker is opening the NIC.
    pub opened: Option<Result<OpenNic, String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OpenNic {
    pub has_active_port: bool,
    /// The port that trials will use, if that is active.
    pub port: Option<Port>,
    pub max_mr_size: u64,
    pub has_atomics: bool,
    pub abilities: Abilities,
    /// The answer to a dma-buf registration of descriptor -1. EBADF means that the NIC supports it.
    pub dmabuf_probe_errno: i32,
    #[serde(default)]
    pub queues: Option<QueueLimits>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct QueueLimits {
    pub shared_receive_queues: u32,
    pub reads_in_flight: u32,
    pub depth: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Case {
    Host,
    Plain,
    WholeAllocation,
    OffsetZero,
    RightOffset,
    ShimLinked,
    ShimDlvsym,
    ShimOffsetZero,
    PlainVmm,
    ShimVmm,
    ShimAtomics,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum CaseResult {
    DataOk,
    /// The NIC has no queue pairs to test bytes with, so registration is as far as a case can go.
    Registered,
    DataMismatch,
    RegFailed,
    WcError,
    /// The default, because it is true of a process whose last answer was not its final one.
    #[default]
    Crashed,
    Timeout,
    SetupFailed,
}

impl CaseResult {
    /// Nothing went wrong, as far as the NIC lets a case go.
    pub fn is_success(self) -> bool {
        matches!(self, Self::DataOk | Self::Registered)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Measurement {
    pub result: CaseResult,
    /// What was seen of a failure, such as a driver's error or the place of a wrong byte.
    pub detail: String,
    /// A cause as traces name it.
    pub cause: Option<String>,
    pub wc_status: Option<u32>,
    pub registered: bool,
    pub transfers: u32,
    pub allocation: u64,
    /// In a job on several NICs, the one that was at work when it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_on: Option<String>,
    /// Whether it was moving host memory, which comes before GPU memory, when it ended.
    pub on_host_memory: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconnected: Option<Unconnected>,
    /// Whether bytes that did not match were right a little later.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_late: bool,
    /// The most that registration or any transfer added.
    pub taken: Usage,
    pub bandwidth: Option<Bandwidth>,
    /// Whether other work left the GPU no room for the job.
    pub gpu_is_busy: bool,
    /// The command fills this in if the worker did not run to its end.
    pub ending: Option<Ending>,
}

impl Measurement {
    /// Whether the queue pair did not connect, or carried not even host memory.
    pub fn had_no_traffic(&self) -> bool {
        self.unconnected.is_some()
            || self.on_host_memory
                && matches!(self.result, CaseResult::WcError | CaseResult::Timeout)
    }
}

/// Why a queue pair was not connected.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unconnected {
    /// The NIC lacks the port, the GID or the partition key.
    NoSuchEntry,
    /// The errno of a step from one state to the next.
    Refused(i32),
}

impl Unconnected {
    /// On RoCE, the kernel looks up the route and the MAC address for the peer in the step to RTR.
    pub fn is_unreachable(self) -> bool {
        matches!(self, Self::Refused(libc::ETIMEDOUT | libc::ENETUNREACH | libc::EHOSTUNREACH))
    }
}

/// How a process stopped before its end.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Hung,
    Died {
        status: String,
        last_words: Option<String>,
    },
    /// The deadline of the whole run had passed.
    CutOff,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Hung => f.write_str("it hung, and was stopped"),
            Self::Died { status, last_words: None } => write!(f, "it ended with {status}"),
            Self::Died { status, last_words: Some(words) } => {
                write!(f, "it ended with {status}: {words}")
            }
            Self::CutOff => f.write_str("--deadline cut it off"),
        }
    }
}

/// Payload rates, in Gb/s, into and out of this node's memory. The far end is always host memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bandwidth {
    pub gpu_write: f64,
    pub gpu_read: f64,
    pub host_write: f64,
    pub host_read: f64,
    /// Whether the worker ran on the CPUs of the NIC's NUMA node.
    pub is_near_the_nic: bool,
}

impl Bandwidth {
    /// The slower of the two directions of GPU memory.
    pub fn slower(&self) -> f64 {
        self.gpu_write.min(self.gpu_read)
    }
}

/// When this node's memory is measured: before the other node's, after it, or with no other node.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    First,
    Second,
    Alone,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    LargestRegion,
    Total,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct SweepProgress {
    pub bytes: u64,
    /// Whether it was the allocator, and not registration, that set the limit.
    pub out_of_memory: bool,
}

/// A point in an exchange at which each node waits for the other.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Offer(Offer),
    Memory(OfferedMemory),
    Ready,
    /// The node that has posted the requests tells what it moved.
    Moved(Option<Moved>),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Moved {
    pub gbps: f64,
    /// How much of the memory, from its start, the requests covered.
    pub covered: usize,
}

/// Queue pairs, and scratch memory of a size that both nodes know.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    pub queue_pairs: Vec<Address>,
    pub can_write: bool,
    pub host: OfferedMemory,
    pub gpu: OfferedMemory,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OfferedMemory {
    pub iova: u64,
    pub rkey: u32,
    /// The seed of the pattern that fills the memory.
    pub seed: u64,
}
