//! The `dmabuf-shim` command, on a mock host with mock GPUs and mock verbs.

mod bandwidth;
mod baseline;
mod check;
mod children;
mod clients;
mod cluster;
mod counters;
mod cures;
mod doctor;
mod enable;
mod experiments;
mod fabric;
mod identity;
mod layouts;
mod loopback;
mod machines;
mod manual;
mod memory_saver;
mod metrics;
mod passive;
mod rails;
mod released;
mod replay;
mod report;
mod run;
mod statistics;
mod status;
mod two_nodes;
mod untested;

use serde_json::Value;
use shim_tests::*;

const GPU: &str = "/sys/bus/pci/devices/0000:00:10.0";
const BRIDGE_CONFIG: &str = "/sys/bus/pci/devices/0000:00:01.0/config";
const KERNEL_CONFIG: &str = "/boot/config-6.12";
const NO_P2PDMA: [(&str, &str); 1] = [(KERNEL_CONFIG, "# CONFIG_PCI_P2PDMA is not set\n")];

/// A healthy node with one GPU and one NIC, under one bridge.
fn node(vendor: Vendor) -> Launch {
    let runtime = if vendor == Vendor::Rocm { "rocm-7.0" } else { "cuda" };
    let launch =
        Launch::bare().mocks("verbs").mocks(runtime).env("MOCK_GPUS", "1").env("MOCK_IMEX", "1");
    let real = "/sys/devices/pci0000:00/0000:00:01.0/0000:00:10.0";
    launch.host([
        ("/proc/sys/kernel/osrelease", "6.12\n"),
        (KERNEL_CONFIG, "CONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y\n"),
        (&format!("{real}/resource"), "0x0000000080000000 0x0000000080ffffff 0x0\n0x0000002000000000 0x0000003fffffffff 0x0\n"),
        (&format!("{real}/iommu_group/type"), "identity\n"),
        (&format!("{real}/mem_info_vram_total"), "85899345920\n"),
        (GPU, "-> ../../../devices/pci0000:00/0000:00:01.0/0000:00:10.0"),
        (BRIDGE_CONFIG, &"\0".repeat(4096)),
        ("/sys/class/infiniband/mock0", "-> ../../devices/pci0000:00/0000:00:01.0/0000:00:02.0/infiniband/mock0"),
    ])
}

trait WithNics {
    /// Replaces the node's NIC with these, as for `MOCK_NICS`, each a card under the same bridge.
    fn nics(self, nics: &str) -> Self;

    /// Gives these NICs a port rate in sysfs, in Gb/s.
    fn rate(self, nics: &[&str], rate: f64) -> Self;
}

impl WithNics for Launch {
    fn nics(mut self, nics: &str) -> Self {
        std::fs::remove_dir_all(self.path("host/sys/class/infiniband")).unwrap();
        for (index, nic) in nics.split(',').enumerate() {
            let name = nic.split(':').next().unwrap();
            let slot = 2 + index;
            let target = format!(
                "-> ../../devices/pci0000:00/0000:00:01.0/0000:00:{slot:02x}.0/infiniband/{name}"
            );
            self = self.host([(&*format!("/sys/class/infiniband/{name}"), &*target)]);
        }
        self.env("MOCK_NICS", nics)
    }

    fn rate(mut self, nics: &[&str], rate: f64) -> Self {
        for nic in nics {
            let link =
                std::fs::read_link(self.path("host/sys/class/infiniband").join(nic)).unwrap();
            let file =
                format!("/sys/{}/ports/1/rate", link.strip_prefix("../..").unwrap().display());
            self = self.host([(&*file, &*format!("{rate} Gb/sec (1X SDR)\n"))]);
        }
        self
    }
}

/// A bridge's configuration space: error reporting, which leads to ACS with these control bits.
fn with_acs(control: &str) -> String {
    format!(
        "{}\x01\0\x01\x14{}\x0d\0\x01\0\x1f\0{control}\0",
        "\0".repeat(0x100),
        "\0".repeat(0x3c)
    )
}

fn shim(launch: &Launch, arguments: &[&str]) -> Finished {
    launch.run(product("dmabuf-shim"), arguments)
}

#[track_caller]
fn json(launch: &Launch, arguments: &[&str], status: i32) -> Value {
    let finished = shim(launch, &[arguments, &["--json"]].concat());
    assert_eq!(finished.status.code(), Some(status), "{}{}", finished.stdout, finished.stderr);
    serde_json::from_str(&finished.stdout).unwrap()
}

/// The reports of a listening and a connecting node, which both get these options.
fn two_nodes(nodes: [&Launch; 2], options: &[&str], status: i32) -> [Value; 2] {
    assert!(
        !std::ptr::eq(nodes[0], nodes[1]),
        "each node needs a folder of its own for its output"
    );
    let address = format!("127.0.0.1:{}", free_port());
    let run = |launch, role| json(launch, &[&["check", role, &address], options].concat(), status);
    std::thread::scope(|scope| {
        let listener = scope.spawn(|| run(nodes[0], "--listen"));
        let connector = run(nodes[1], "--connect");
        [listener.join().unwrap(), connector]
    })
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[track_caller]
fn assert_says(value: &Value, phrase: &str) {
    assert!(value.to_string().contains(phrase), "{phrase:?} is not in {value:#}");
}

/// The code of each finding with this status.
fn codes<'a>(holder: &'a Value, status: &str) -> Vec<&'a str> {
    let findings = holder["findings"].as_array().unwrap().iter();
    findings
        .filter(|each| each["status"] == status)
        .map(|each| each["code"].as_str().unwrap())
        .collect()
}

#[test]
fn values_are_read_as_people_type_them() {
    let launch = node(Vendor::Cuda).env("MOCK_GPUS", "4").nics("a,b").rate(&["a", "b"], 400.0);
    let gpus = |option| {
        let options =
            ["--expect-rate", "400Gb/s", "--timeout", "2m", "--nic", "A:1", "--gpu", option];
        let report = json(&launch, &[&["check"], &options[..]].concat(), 0);
        Vec::from_iter(report["pairs"].as_array().unwrap().iter().map(|pair| pair["gpu"].clone()))
    };
    assert_eq!(gpus("1-2"), ["cuda:1", "cuda:2"]);
    assert_eq!(gpus("00000000:00:10.0, CUDA:3"), ["cuda:0", "cuda:3"]);
    assert_says(&json(&launch, &["check", "--nic", "a:2,b"], 1)["pairs"][0]["reason"], "port 2");
}

#[test]
fn a_named_device_that_has_vanished_fails_the_node() {
    let launch = node(Vendor::Cuda);
    for (option, names, phrase) in
        [("--gpu", "7", "has: cuda:0"), ("--nic", "mlx5_9", "has: mock0")]
    {
        for command in ["check", "loopback", "doctor"] {
            assert_says(&json(&launch, &[command, option, names], 1), phrase);
        }
    }
    let report = json(&launch, &["check", "--nic", "mock0,gone", "--gpu", "0-1"], 1);
    assert_eq!(codes(&report, "failure"), ["device_missing"; 2]);
    assert_eq!(report["pairs"][0]["verdict"], "pass");
}

#[test]
fn every_command_has_help_with_examples_and_a_version() {
    for command in [
        &[][..],
        &["check"],
        &["run"],
        &["enable"],
        &["disable"],
        &["status"],
        &["path"],
        &["loopback"],
        &["doctor"],
        &["replay"],
        &["report"],
    ] {
        assert!(
            shim(&Launch::bare(), &[command, &["--help"]].concat()).ok().stdout.contains("Example")
        );
        assert!(
            shim(&Launch::bare(), &[command, &["--version"]].concat())
                .ok()
                .stdout
                .contains(env!("CARGO_PKG_VERSION"))
        );
    }
}

#[test]
fn a_wrong_call_exits_2_and_names_the_mistake() {
    let calls: [(&[&str], &str); 30] = [
        (&["check", "--client", "gloo"], "mooncake, mori, nixl and nccl"),
        (&[], "Usage"),
        (&["run"], "COMMAND"),
        (&["run", "--expect-gpus", "8", "true"], "--check"),
        (&["check", "--expect-rate", "NaN"], "such as 400"),
        (&["check", "--min-bandwidth", "fast"], "such as 350"),
        (&["check", "--min-bandwidth", "101%"], "such as 80%"),
        (
            &["check", "--cluster", "--rank", "0", "--nodes", "2"],
            "(--first-node), an id for the run",
        ),
        (&["check", "--cluster", "--secret-file", "/dev/zero"], "longer than 4096 bytes"),
        (&["check", "--cluster", "--first-node", "a b"], "HOST:PORT"),
        (&["check", "--bad-hosts"], "--cluster"),
        (&["check", "--traffic-class", "-1"], "from 0 to 255"),
        (&["check", "--service-level", "16"], "from 0 to 15"),
        (&["check", "--pkey-index", "0x8001"], "and not the key"),
        (&["run", "--mode", "never", "true"], "auto, always and off"),
        (&["run", "--trace", "no/folder/trace", "true"], "cannot write the trace"),
        (&["run", "--trace", "/dev/fd/0", "true"], "can mean another file in each process"),
        (&["report", "absent"], "cannot read \"absent\""),
        (&["loopback", "--size", "99999999999T"], "from 64 B to 1 GiB"),
        (&["loopback", "--size", "5G"], "to 1 GiB, such as 512M\n"),
        (&["check", "--listen", "7471"], "a host and a port"),
        (&["check", "--connect", "node2"], "a host and a port"),
        (&["check", "--listen", "127.0.0.1:1", "--connect", "127.0.0.1:1"], "cannot be used with"),
        (&["loopback", "--size", "big"], "such as 512M"),
        (&["loopback", "--cap", "1G"], "--sweep"),
        (&["check", "--gpu", "first"], "such as 0, 0-3"),
        (&["doctor", "--nic", "a:1,a:2"], "several ports of a"),
        (&["check", "--expect-rate", "50GB/s"], "means bytes"),
        (&["check", "--deadline", "0"], "such as 30s"),
        (&["check", "--save", "no/folder/record"], "cannot write the record"),
    ];
    for (arguments, phrase) in calls {
        let finished = shim(&node(Vendor::Cuda), arguments);
        assert!(
            finished.status.code() == Some(2) && finished.stderr.contains(phrase),
            "{finished:?}"
        );
    }
}

#[test]
fn with_no_gpu_nic_or_libibverbs_it_says_so_and_exits_1() {
    let broken_verbs = node(Vendor::Cuda);
    std::fs::write(broken_verbs.path("libibverbs.so.1"), "not a library").unwrap();
    let folder = broken_verbs.path("");
    let nodes = [
        (node(Vendor::Cuda).env("MOCK_GPUS", "0"), "cuInit returned 100"),
        (node(Vendor::Rocm).env("MOCK_GPUS", "0"), "hipGetDeviceCount returned 100"),
        (Launch::default().env("MOCK_NICS", ""), "no RDMA NIC"),
        (node(Vendor::Cuda).env("MOCK_NICS", ""), "the kernel has"),
        (broken_verbs.libraries(folder), "libibverbs.so.1 cannot be loaded"),
    ];
    for (launch, phrase) in nodes {
        for command in ["check", "loopback", "doctor"] {
            assert_says(&json(&launch, &[command], 1), phrase);
        }
    }
}
