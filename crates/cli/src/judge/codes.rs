//! The stable name of each kind of finding. Programs match on these, so none may change its meaning.
//! `docs/json.md` says what each means.

macro_rules! codes {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Code {
            $($variant),*
        }

        impl Code {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }
        }

        #[test]
        fn the_manual_lists_every_code_and_no_other() {
            let page = include_str!("../../../../docs/json.md");
            let rows = page.split("## Finding codes").nth(1).unwrap().lines();
            let listed = rows.filter_map(|row| row.strip_prefix("| `")?.split('`').next());
            assert_eq!(Vec::from_iter(listed), [$($name),*]);
        }
    };
}

codes! {
    Inventory "inventory",
    NoGpu "no_gpu",
    GpuRuntime "gpu_runtime",
    GpuUnsupported "gpu_unsupported",
    GpuUnlisted "gpu_unlisted",
    Libibverbs "libibverbs",
    NoNic "no_nic",
    DeviceMissing "device_missing",
    LeftOut "left_out",
    NicDown "nic_down",
    NicUnusable "nic_unusable",
    NicUnresponsive "nic_unresponsive",
    NoRail "no_rail",
    RailsAssumed "rails_assumed",
    GpuWithoutRail "gpu_without_rail",
    RailWithoutGpu "rail_without_gpu",
    UnevenDevices "uneven_devices",
    MissingUnknown "missing_unknown",
    VersionChanged "version_changed",
    TooFewGpus "too_few_gpus",
    TooFewRails "too_few_rails",
    MemberDown "member_down",
    PortSlow "port_slow",
    PcieDegraded "pcie_degraded",
    LinkUnjudged "link_unjudged",
    NoGid "no_gid",
    SeveralGids "several_gids",
    LimitedPartition "limited_partition",
    SettingWithoutEffect "setting_without_effect",

    LinkFlapped "link_flapped",
    FatalErrors "fatal_errors",
    LinkErrors "link_errors",
    PcieErrors "pcie_errors",
    PacketsLost "packets_lost",
    ErrorTotals "error_totals",
    CountersUnread "counters_unread",

    WrongBytes "wrong_bytes",
    LateBytes "late_bytes",
    RegistrationRefused "registration_refused",
    SetupFailed "setup_failed",
    GpuUnreachable "gpu_unreachable",
    TransferFailed "transfer_failed",
    NoTraffic "no_traffic",
    HostMemoryFails "host_memory_fails",
    WorkerHung "worker_hung",
    WorkerCrashed "worker_crashed",
    BufferMoved "buffer_moved",
    BufferDoubled "buffer_doubled",
    NeedsSettings "needs_settings",
    GpuBusy "gpu_busy",
    Deadline "deadline",
    NotTested "not_tested",
    BytesUnverified "bytes_unverified",
    PlacementUnknown "placement_unknown",
    WriteUntested "write_untested",
    LargeRegionUntested "large_region_untested",
    CheckFailed "check_failed",

    ClientFails "client_fails",
    ClientSlow "client_slow",
    ClientNeed "client_need",
    ClientChoice "client_choice",
    ClientVariable "client_variable",

    SlowGpuPath "slow_gpu_path",
    SlowRail "slow_rail",
    NoCeiling "no_ceiling",
    NumaUnbound "numa_unbound",

    FabricUntested "fabric_untested",
    NodeAbsent "node_absent",
    NodeLost "node_lost",
    PeerFailed "peer_failed",
    SharedHost "shared_host",
    GpuCountDiffers "gpu_count_differs",
    RailCountDiffers "rail_count_differs",
    RateDiffers "rate_differs",
    MtuDiffers "mtu_differs",
    VersionDiffers "version_differs",
    FewPartners "few_partners",
    StandIn "stand_in",
    Islands "islands",
    CablesSwapped "cables_swapped",
    RailsIsolated "rails_isolated",

    VariableIgnored "variable_ignored",
    NicDmabuf "nic_dmabuf",
    NicAddresses "nic_addresses",
    NicAtomics "nic_atomics",
    NicBudget "nic_budget",
    GpuExport "gpu_export",
    DeviceNodes "device_nodes",
    PeerMemory "peer_memory",
    Acs "acs",
    Iommu "iommu",
    IommuBug "iommu_bug",
    CudaMapping "cuda_mapping",
    Bar1 "bar1",
    Memlock "memlock",
    OpenFiles "open_files",
    KernelOption "kernel_option",
    AmdgpuPinning "amdgpu_pinning",
    HostBridge "host_bridge",
    PidfdGetfd "pidfd_getfd",
    Imex "imex",
}
