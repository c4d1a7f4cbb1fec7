use super::*;

/// The rank, the count, the address, the key and the name, or the error.
fn resolve(environment: &str, flags: JoinOptions) -> String {
    let variable = |name: &str| {
        let mut all = environment.split(' ').filter_map(|each| each.split_once('='));
        all.find(|each| each.0 == name).map(|each| each.1.into())
    };
    match Membership::new(flags, &variable, "job-2") {
        Ok(found) => {
            let key = String::from_utf8_lossy(&found.key);
            format!(
                "{}/{} {} {key:?} {}",
                found.rank,
                found.nodes,
                found.first_node(),
                found.node_name
            )
        }
        Err(error) => error.0,
    }
}

fn at(address: &str) -> JoinOptions {
    JoinOptions { first_node: address.parse().unwrap(), ..JoinOptions::default() }
}

const SLURM: &str = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NODELIST=n[08-10] \
                     SLURM_JOB_ID=77 SLURM_STEP_ID=0 SLURMD_NODENAME=n09";

#[test]
fn each_launcher_is_read_and_the_innermost_wins() {
    let torchrun = format!("{SLURM} RANK=3\r WORLD_SIZE=4 MASTER_ADDR=::1 MASTER_PORT=29500");
    let mpi = format!("{SLURM} OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=9");
    for (environment, flags, expected) in [
        (SLURM, JoinOptions::default(), r#"1/3 n08:7471 "77.0" n09"#),
        (&format!("{SLURM} SLURM_NODEID=0"), JoinOptions::default(), r#"0/3 n08:7471 "77.0" n09"#),
        (
            &format!("SLURM_STEP_NUM_TASKS=6 SLURM_NODEID=0 {SLURM}"),
            JoinOptions::default(),
            r#"1/6 n08:7471 "77.0" n09"#,
        ),
        (SLURM, at(" :9000"), r#"1/3 n08:9000 "77.0" n09"#),
        (
            SLURM,
            JoinOptions { rank: Some(2), key: Some("s".into()), ..at("[::2]:5") },
            r#"2/3 [::2]:5 "s" n09"#,
        ),
        (&torchrun, JoinOptions::default(), r#"3/4 [::1]:29501 " ::1 29500" job-2"#),
        (&mpi, at("head"), r#"0/2 head:7471 "9" job-2"#),
        (
            "JOB_COMPLETION_INDEX=2",
            JoinOptions { nodes: Some(3), ..at("job-0.job") },
            r#"2/3 job-0.job:7471 "job" job-2"#,
        ),
    ] {
        assert_eq!(resolve(environment, flags), expected);
    }
}

#[test]
fn the_error_names_what_is_missing_or_wrong() {
    for (environment, phrase) in [
        ("", "lacks this node's rank (--rank), the number of nodes (--nodes), the address"),
        (
            "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=9",
            "Open MPI does not give the address of rank 0 (--first-node)",
        ),
        ("SLURM_PROCID=0 SLURM_JOB_ID=7", "outside srun, Slurm does not give the number of nodes"),
        ("JOB_COMPLETION_INDEX=1", "--job-id or --secret-file"),
        ("RANK=one", "RANK is \"one\""),
        ("RANK=4 WORLD_SIZE=4 MASTER_ADDR=a", "ranks count from 0"),
        ("RANK=4 WORLD_SIZE=4000000000 MASTER_ADDR=a", "up to 10000 nodes"),
        (&SLURM.replace("=n09", "=$(reboot)"), "cannot name a node"),
    ] {
        let error = resolve(environment, JoinOptions::default());
        assert!(error.contains(phrase), "{error}");
    }
}
