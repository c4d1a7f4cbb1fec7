//! `check --cluster` on mock nodes, which are started with the variables that srun sets.

use crate::metrics::assert_promtool_accepts;
use crate::{WithNics, assert_says, codes, free_port, node, shim};
use serde_json::{Value, json};
use shim_tests::*;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::thread;
use std::time::Duration;

pub struct Job {
    nodes: usize,
    address: String,
}

impl Job {
    pub fn of(nodes: usize) -> Self {
        Self { nodes, address: format!("127.0.0.1:{}", free_port()) }
    }

    pub fn rank(&self, rank: usize, launch: Launch) -> Launch {
        launch
            // With a topology plugin, the tasks' order is not that of the list.
            .env("SLURM_PROCID", ((rank + 1) % self.nodes).to_string())
            .env("SLURM_NODEID", rank.to_string())
            .env("SLURM_STEP_NUM_TASKS", self.nodes.to_string())
            .env("SLURM_STEP_NODELIST", format!("n[0-{}]", self.nodes - 1))
            .env("SLURMD_NODENAME", format!("n{rank}"))
            .env("SLURM_JOB_ID", "41")
            .env("SLURM_STEP_ID", "0")
    }

    /// A rank for each of these lists of NICs.
    pub fn ranks(&self, nics: &[&str]) -> Vec<Launch> {
        nics.iter()
            .enumerate()
            .map(|(rank, nics)| self.rank(rank, node(Vendor::Cuda).nics(nics)))
            .collect()
    }

    pub fn arguments<'a>(&'a self, options: &[&'a str]) -> Vec<&'a str> {
        [&["check", "--cluster", "--first-node", &self.address], options].concat()
    }

    /// Gives the first rank's result. Every rank must exit with this status, and no other may print.
    #[track_caller]
    pub fn run(&self, ranks: &[Launch], options: &[&str], status: i32) -> Finished {
        let mut finished: Vec<_> = thread::scope(|scope| {
            let start = |rank| scope.spawn(move || shim(rank, &self.arguments(options)));
            Vec::from_iter(ranks.iter().map(start))
                .into_iter()
                .map(|rank| rank.join().unwrap())
                .collect()
        });
        assert!(finished.iter().all(|rank| rank.status.code() == Some(status)), "{finished:#?}");
        assert!(finished[1..].iter().all(|rank| rank.stdout.is_empty()), "{finished:#?}");
        finished.remove(0)
    }

    #[track_caller]
    pub fn report(&self, ranks: &[Launch], options: &[&str], status: i32) -> Value {
        serde_json::from_str(&self.run(ranks, &[options, &["--json"]].concat(), status).stdout)
            .unwrap()
    }

    fn start(&self, rank: &Launch, options: &[&str]) -> Child {
        let mut command = rank.command(product("dmabuf-shim"));
        command
            .args(self.arguments(options))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    }
}

/// The host and the NIC of each finding of the nodes' with this status.
fn blamed(report: &Value, status: &str) -> Vec<String> {
    let mut found = Vec::new();
    for node in report["nodes"].as_array().unwrap() {
        let findings =
            node["findings"].as_array().unwrap().iter().filter(|each| each["status"] == status);
        found.extend(
            findings.map(|each| format!("{} {}", node["host"], each["nic"]).replace('"', "")),
        );
    }
    found
}

/// Reads the first node's log up to this phrase. The log stays open.
fn await_log(first: &mut Child, phrase: &str) {
    let log = BufReader::new(first.stderr.as_mut().unwrap());
    assert!(log.lines().any(|line| line.unwrap().contains(phrase)));
}

fn signal(process: &Child, number: i32) {
    // SAFETY: it takes integers, and the process is this test's own.
    assert_eq!(unsafe { libc::kill(process.id() as i32, number) }, 0);
}

#[test]
fn a_healthy_cluster_passes_with_one_summary() {
    let job = Job::of(3);
    let ranks = job.ranks(&["a,b"; 3]);
    let text = job.run(&ranks, &[], 0).stdout;
    assert!(text.starts_with("Verdict: pass. 3 of 3 nodes and 6 of 6 routes pass.\n"), "{text}");
    assert!(text.contains("every node, on a, b: ") && !text.contains("n1"), "{text}");

    let report = job.report(&ranks, &[], 0);
    let node = &report["nodes"][2];
    assert_eq!(
        [&node["rank"], &node["host"], &node["verdict"]],
        [&json!(2), &json!("n2"), &json!("pass")]
    );
    assert_eq!(node["pairs"][1]["trials"][0]["result"], "DATA_OK");
}

#[test]
fn a_rail_that_drops_everything_is_laid_at_its_own_node() {
    let job = Job::of(4);
    let ranks = job.ranks(&["a,b", "a,b", "a,b:drops=1", "a,b"]);
    let report = job.report(&ranks, &[], 1);
    assert_eq!(blamed(&report, "failure"), ["n2 b"]);
    assert_says(
        &report["nodes"][2]["pairs"][1]["reason"],
        "this rail fails with n0, n1, n3, and each",
    );
    for route in
        report["routes"].as_array().unwrap().iter().filter(|route| route["verdict"] != "pass")
    {
        let ends = route["ends"].as_array().unwrap();
        assert!(ends.iter().all(|end| end["at_fault"] == (end["host"] == "n2")), "{route:#}");
    }
    assert_eq!(job.run(&ranks, &["--bad-hosts"], 1).stdout, "n2\n");
}

#[test]
fn a_node_whose_shim_moves_the_wrong_bytes_fails_alone() {
    let job = Job::of(3);
    let ranks = Vec::from_iter((0..3).map(|rank| job.rank(rank, node(Vendor::Rocm))));
    let planted = ranks[1].command_beside_planted_shim();
    let [mut first, mut third] = [0, 2].map(|rank| job.start(&ranks[rank], &["--bad-hosts"]));
    assert_eq!(ranks[1].run(planted, &job.arguments(&[])).status.code(), Some(1));
    assert_eq!([first.wait().unwrap().code(), third.wait().unwrap().code()], [Some(1); 2]);
    assert_eq!(first.wait_with_output().unwrap().stdout, b"n1\n");
}

#[test]
fn a_rail_below_half_of_its_peers_fails_with_no_further_option() {
    let job = Job::of(3);
    let ranks = job.ranks(&["a:mbps=100", "a:mbps=100:wire_mbps=25", "a:mbps=100"]);
    let text = job.run(&ranks, &["--bandwidth", "--prometheus"], 1).stdout;
    assert_promtool_accepts(&ranks[0]);
    let failures = Vec::from_iter(text.lines().filter(|line| line.contains("failure")));
    let labels = r#"host="n1",nic="a",status="failure"} 1"#;
    let expected = [r#"finding_codes{code="slow_rail","#, "findings{"];
    assert_eq!(failures, expected.map(|start| format!("dmabuf_shim_cluster_{start}{labels}")));
    for line in [
        "cluster_pass 0\n",
        "cluster_routes{verdict=\"slow\"} 2\n",
        r#"host="n2",kind="write",nic="a"}"#,
    ] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn a_node_that_differs_is_named_with_no_expect_flag() {
    let job = Job::of(7);
    let usual = || node(Vendor::Cuda).env("MOCK_GPUS", "2").nics("a,b").rate(&["a", "b"], 400.0);
    let nodes = [
        usual(),
        usual().env("MOCK_GPUS", "1"),
        usual().nics("a"),
        usual().rate(&["a", "b"], 200.0),
        usual().env("MOCK_NICS", "a,b:mtu=4096"),
        usual()
            .host([("/proc/sys/kernel/osrelease", "6.8"), ("/sys/module/nvidia/version", "570.1")]),
        usual().env("MOCK_GPUS", "0"),
    ];
    let ranks =
        Vec::from_iter(nodes.into_iter().enumerate().map(|(rank, node)| job.rank(rank, node)));
    let report = job.report(&ranks, &[], 1);
    assert_eq!(
        blamed(&report, "failure"),
        ["n1 null", "n2 null", "n3 a", "n3 b", "n4 b", "n6 null"]
    );
    for (rank, phrase) in [
        (1, "its number of GPUs is 1, and other nodes have 2"),
        (2, "It lacks their b"),
        (3, "200 Gb/s, and on other nodes at 400"),
        (4, "the MTU is 4096"),
        (5, "its kernel is 6.8"),
        (5, "its GPU driver is nvidia 570.1"),
        (6, "cuInit returned 100"),
    ] {
        assert_says(&report["nodes"][rank]["findings"], phrase);
    }
    assert_eq!(report["nodes"][5]["verdict"], "pass");
}

#[test]
fn a_node_that_has_more_than_the_others_gets_only_warnings() {
    let job = Job::of(3);
    let usual = |nics| node(Vendor::Cuda).nics(nics).rate(&["a"], 400.0);
    let larger = usual("a:subnet=1,b:subnet=2")
        .env("MOCK_GPUS", "2")
        .rate(&["a"], 800.0)
        .rate(&["b"], 800.0);
    let ranks =
        [job.rank(0, usual("a:subnet=1")), job.rank(1, larger), job.rank(2, usual("a:subnet=1"))];
    let report = job.report(&ranks, &[], 0);
    assert_eq!(
        codes(&report["nodes"][1], "warning"),
        ["gpu_count_differs", "rail_count_differs", "rate_differs"]
    );
    assert_says(&report["nodes"][1]["findings"], "not tested across the fabric");
}

#[test]
fn islands_are_named_and_no_host() {
    let job = Job::of(8);
    let ranks =
        job.ranks(&[0, 0, 1, 0, 0, 0, 0, 1].map(|island| ["a:subnet=1", "a:subnet=2"][island]));
    let finished = job.run(&ranks, &["--bad-hosts"], 1);
    assert_eq!(finished.stdout, "\n");
    let summary = Vec::from_iter(finished.stderr.split_whitespace()).join(" ");
    assert!(summary.contains("6 nodes (n0, n1, n3, n4, n5, n6); 2 nodes (n2, n7)"), "{summary}");
    assert_eq!(summary.matches("failure").count(), 1, "{summary}");
}

#[test]
fn swapped_cables_are_one_finding() {
    let job = Job::of(3);
    let usual = "a:subnet=1,b:subnet=2,c:subnet=3";
    let report =
        job.report(&job.ranks(&[usual, "a:subnet=3,b:subnet=2,c:subnet=1", usual]), &[], 1);
    assert_eq!(blamed(&report, "failure"), ["n1 a"]);
    assert_says(
        &report["nodes"][1]["findings"][0],
        "a reaches the other nodes' c, and c reaches the other nodes' a",
    );
    assert_eq!(report["nodes"][1]["pairs"][2]["verdict"], "fail");
}

#[test]
fn all_pairs_samples_the_routes_between_rails() {
    let job = Job::of(3);
    let report = job.report(&job.ranks(&["a,b"; 3]), &["--all-pairs"], 0);
    let routes = report["routes"].as_array().unwrap();
    assert_eq!(routes.iter().filter(|route| route["across_rails"] == true).count(), 6);
    let report = job.report(&job.ranks(&["a:subnet=1,b:subnet=2"; 3]), &["--all-pairs"], 1);
    assert_eq!(
        (codes(&report, "failure"), blamed(&report, "failure")),
        (vec!["rails_isolated"], vec![])
    );
}

#[test]
fn run_starts_each_ranks_command_with_the_mapping_that_its_own_node_needs() {
    let job = Job::of(2);
    let ranks = [("a:no_iommu=1:under_switch=1", "pcie\n"), ("a:no_iommu=1", "default\n")];
    thread::scope(|scope| {
        for (rank, (nics, mapping)) in ranks.into_iter().enumerate() {
            let launch = job.rank(rank, crate::check::grace_in_a_vm(nics));
            let arguments = [
                &["run", "--check"],
                &job.arguments(&["printenv", "DMABUF_SHIM_CUDA_MAPPING"])[1..],
            ]
            .concat();
            scope.spawn(move || assert_eq!(shim(&launch, &arguments).ok().stdout, mapping));
        }
    });
}

#[test]
fn a_node_that_never_comes_is_named_and_the_others_finish() {
    let job = Job::of(4);
    let report = job.report(&job.ranks(&["a"; 3]), &["--wait", "10"], 1);
    assert_eq!(blamed(&report, "failure"), ["n3 null"]);
    assert_says(&report["nodes"][3], "the node did not join within 10s");
    assert_eq!(report["routes"].as_array().unwrap().len(), 3);
}

/// The rounds of bandwidth tests last long enough for the signal to arrive in the first.
#[test]
fn a_node_that_dies_or_hangs_is_named_and_the_others_finish() {
    for (number, phrase) in [(libc::SIGKILL, "closed the connection"), (libc::SIGSTOP, "stalled")] {
        let job = Job::of(3);
        let ranks = job.ranks(&["a:mbps=100"; 3]);
        let [mut first, mut second, mut third] = [0, 1, 2]
            .map(|rank| job.start(&ranks[rank], &["--bandwidth", "--timeout", "6", "--json"]));
        await_log(&mut first, "testing rail");
        signal(&third, number);
        let report: Value =
            serde_json::from_slice(&first.wait_with_output().unwrap().stdout).unwrap();
        third.kill().and_then(|()| third.wait()).and(second.wait()).unwrap();
        assert_eq!(blamed(&report, "failure"), ["n2 null"]);
        assert_says(&report["nodes"][2]["findings"][0], phrase);
        assert_eq!([&report["nodes"][0]["verdict"], &report["nodes"][1]["verdict"]], ["pass"; 2]);
    }
}

#[test]
fn the_rest_stop_with_a_reason_if_the_first_node_dies_or_hangs() {
    for number in [libc::SIGKILL, libc::SIGSTOP] {
        let job = Job::of(2);
        let ranks = job.ranks(&["a:mbps=100"; 2]);
        let [mut first, second] =
            [0, 1].map(|rank| job.start(&ranks[rank], &["--bandwidth", "--timeout", "4"]));
        await_log(&mut first, "testing rail");
        signal(&first, number);
        let ended = second.wait_with_output().unwrap();
        first.kill().and_then(|()| first.wait()).unwrap();
        assert_eq!(ended.status.code(), Some(1));
        assert!(
            String::from_utf8_lossy(&ended.stderr).contains("the first node was lost"),
            "{ended:?}"
        );
    }
}

#[test]
fn strays_and_ranks_of_other_runs_change_nothing() {
    let job = Job::of(3);
    let ranks = job.ranks(&["a"; 3]);
    for (rank, secret) in ranks.iter().zip(["sesame", "sesame\r\n", " sesame\n"]) {
        std::fs::write(rank.path("secret"), secret).unwrap();
    }
    let options = ["--secret-file", "secret"];
    let mut first = job.start(&ranks[0], &options);
    await_log(&mut first, "waiting at");
    let newer = format!("{}\n", json!({"cluster": {"version": "9.0.0", "nonce": vec![0; 16]}}));
    let _kept_open = ["", "GET / HTTP/1.1\r\n\r\n", &"x".repeat(40_000), &newer].map(|bytes| {
        let mut stream = TcpStream::connect(&job.address).unwrap();
        stream.write_all(bytes.as_bytes()).map(|()| stream).unwrap()
    });
    let refusal = |rank: usize, options: &[&str]| {
        let finished = shim(&ranks[rank], &job.arguments(options));
        assert_eq!(finished.status.code(), Some(1));
        finished.stderr
    };
    assert!(refusal(1, &[]).contains("its job id or secret is not this run's"));
    assert!(
        refusal(1, &[&options[..], &["--nodes", "2"]].concat()).contains("this run has 3 nodes")
    );

    // Of two processes with one rank, the later is refused, and it exits while the other waits.
    let mut twins = [0, 1].map(|_| {
        let twin = job.rank(1, node(Vendor::Cuda).nics("a"));
        (job.start(&twin, &["--job-id", "sesame"]), twin)
    });
    while twins.iter_mut().all(|twin| twin.0.try_wait().unwrap().is_none()) {
        thread::sleep(Duration::from_millis(20));
    }
    shim(&ranks[2], &job.arguments(&options)).ok();
    let mut statuses = twins.each_mut().map(|twin| twin.0.wait().unwrap().code());
    statuses.sort();
    assert_eq!(statuses, [Some(0), Some(1)]);
    let text = String::from_utf8(first.wait_with_output().unwrap().stdout).unwrap();
    assert!(text.starts_with("Verdict: pass. 3 of 3 nodes and 3 of 3 routes pass."), "{text}");
}
