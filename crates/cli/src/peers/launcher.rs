//! Works out this process's place in the cluster, from its flags and its launcher's variables.

use super::hostlist;
use crate::wrong_call::WrongCall;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

const DEFAULT_PORT: u16 = 7471;
const MOST_NODES: usize = 10_000;

/// The value of `--first-node`, which may leave the host or the port to the launcher.
#[derive(Clone, Default)]
pub struct Address {
    host: Option<String>,
    port: Option<u16>,
}

/// What a rank needs to join a cluster, as far as the flags or one launcher tell.
#[derive(Clone, Default)]
pub struct JoinOptions {
    pub rank: Option<usize>,
    pub nodes: Option<usize>,
    pub first_node: Address,
    /// The secret, or else the job's id.
    pub key: Option<Vec<u8>>,
    pub node_name: Option<String>,
}

#[derive(Clone)]
pub struct Membership {
    pub rank: usize,
    pub nodes: usize,
    pub first_host: String,
    pub port: u16,
    pub key: Vec<u8>,
    pub node_name: String,
    /// The host of each rank, if the launcher tells. It names the nodes that never come.
    pub hosts: Vec<String>,
}

struct Launcher {
    name: &'static str,
    options: JoinOptions,
    hosts: Vec<String>,
}

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Membership {
    /// `variable` reads the environment. `own_name` is this machine's host name.
    pub fn new(flags: JoinOptions, variable: Variables, own_name: &str) -> Result<Self, WrongCall> {
        let trimmed =
            |name: &str| Some(variable(name)?.trim().to_owned()).filter(|text| !text.is_empty());
        let launcher = find_launcher(&trimmed, own_name).map_err(WrongCall)?;
        let (source, of_launcher, hosts) = match launcher {
            Some(Launcher { name, options, hosts }) => (format!("{name} does not give"), options, hosts),
            None => (
                "neither srun, mpirun, torchrun nor a Kubernetes Indexed Job started this process, so it lacks".into(),
                JoinOptions::default(),
                Vec::new(),
            ),
        };
        let found = (
            flags.rank.or(of_launcher.rank),
            flags.nodes.or(of_launcher.nodes),
            flags.first_node.host.or(of_launcher.first_node.host),
            flags.key.or(of_launcher.key),
        );
        let (Some(rank), Some(nodes), Some(first_host), Some(key)) = found else {
            let needs = [
                (found.0.is_none(), "this node's rank (--rank)"),
                (found.1.is_none(), "the number of nodes (--nodes)"),
                (found.2.is_none(), "the address of rank 0 (--first-node)"),
                (found.3.is_none(), "an id for the run (--job-id or --secret-file)"),
            ];
            let missing = Vec::from_iter(needs.iter().filter(|need| need.0).map(|need| need.1));
            return Err(WrongCall(format!("{source} {}", missing.join(", "))));
        };
        if rank >= nodes || nodes > MOST_NODES {
            return Err(WrongCall(format!(
                "rank {rank} of {nodes} nodes is impossible: ranks count from 0, and there may be up to {MOST_NODES} nodes"
            )));
        }
        let node_name =
            flags.node_name.or(of_launcher.node_name).unwrap_or_else(|| own_name.into());
        let node_name = host_name(&node_name).map_err(|rule| {
            WrongCall(format!("{node_name:?} cannot name a node: {rule}. Use --node-name"))
        })?;
        let port = flags.first_node.port.or(of_launcher.first_node.port).unwrap_or(DEFAULT_PORT);
        let hosts = if hosts.len() == nodes { hosts } else { Vec::new() };
        Ok(Self { rank, nodes, first_host, port, key, node_name, hosts })
    }

    /// Two nodes need no launcher: the one that listens is rank 0. They share no secret.
    pub fn of_two(rank: usize, first_host: &str, port: u16, own_name: &str) -> Self {
        Self {
            rank,
            nodes: 2,
            first_host: first_host.into(),
            port,
            key: b"two nodes".into(),
            node_name: host_name(own_name).unwrap_or_else(|_| format!("node{rank}")),
            hosts: Vec::new(),
        }
    }

    /// The first node's address, in the form that a socket takes.
    pub fn first_node(&self) -> String {
        match self.first_host.parse::<IpAddr>() {
            Ok(address) => SocketAddr::new(address, self.port).to_string(),
            Err(_) => format!("{}:{}", self.first_host, self.port),
        }
    }
}

/// One launcher often runs inside another, so the innermost is looked for first.
fn find_launcher(variable: Variables, own_name: &str) -> Result<Option<Launcher>, String> {
    let mut options = JoinOptions::default();
    let mut hosts = Vec::new();
    let name = if let Some(rank) = number(variable, "RANK")? {
        options.rank = Some(rank);
        options.nodes = number(variable, "WORLD_SIZE")?;
        // torchrun's own store listens on MASTER_PORT.
        let port = number::<u16>(variable, "MASTER_PORT")?
            .map(|port| port.checked_add(1).unwrap_or(DEFAULT_PORT));
        options.first_node = Address { host: variable("MASTER_ADDR"), port };
        let run = ["TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"].map(variable);
        options.key = Some(run.map(Option::unwrap_or_default).join(" ").into());
        "torchrun (RANK, WORLD_SIZE, MASTER_ADDR)"
    } else if let Some(rank) = number(variable, "OMPI_COMM_WORLD_RANK")? {
        options.rank = Some(rank);
        options.nodes = number(variable, "OMPI_COMM_WORLD_SIZE")?;
        options.key = variable("PMIX_NAMESPACE").map(Into::into);
        "Open MPI"
    } else if let Some(rank) = number(variable, "SLURM_PROCID")? {
        options.rank = Some(rank);
        options.nodes = number(variable, "SLURM_STEP_NUM_TASKS")?;
        if let Some(list) = variable("SLURM_STEP_NODELIST") {
            hosts = hostlist::expand(&list, MOST_NODES).ok_or(format!(
                "SLURM_STEP_NODELIST is no list of up to {MOST_NODES} hosts: {list:.80?}"
            ))?;
        }
        // Slurm may number the tasks by the topology, and only a node's id follows the list.
        if options.nodes == Some(hosts.len()) {
            options.rank = number(variable, "SLURM_NODEID")?.or(options.rank);
        }
        options.first_node.host = hosts.first().cloned();
        let step = variable("SLURM_JOB_ID").zip(variable("SLURM_STEP_ID"));
        options.key = step.map(|(job, step)| format!("{job}.{step}").into());
        options.node_name = variable("SLURMD_NODENAME");
        "outside srun, Slurm"
    } else if let Some(rank) = number(variable, "JOB_COMPLETION_INDEX")? {
        options.rank = Some(rank);
        // Unless it has hostNetwork, a pod is named after its Job and its index.
        options.key = own_name.strip_suffix(&format!("-{rank}")).map(Into::into);
        "a Kubernetes Job"
    } else {
        return Ok(None);
    };
    Ok(Some(Launcher { name, options, hosts }))
}

fn number<T: FromStr>(variable: Variables, name: &str) -> Result<Option<T>, String> {
    let parse = |text: String| {
        text.parse().map_err(|_| format!("{name} is {text:.40?}, which is no valid number"))
    };
    variable(name).map(parse).transpose()
}

/// A node's name ends up on command lines such as `sbatch --exclude`, so it must be inert there.
pub fn host_name(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    match (1..=253).contains(&name.len()) && name.chars().all(is_allowed) && !name.starts_with('-')
    {
        true => Ok(name.into()),
        false => Err("a host name has up to 253 letters, digits, dots, hyphens and underscores"),
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORMS: &str = "give HOST, HOST:PORT or :PORT, such as 10.0.0.1:7471";
        let text = text.trim();
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if text.parse::<IpAddr>().is_err() => (
                host.trim_matches(['[', ']']),
                Some(port.parse().ok().filter(|port| *port != 0).ok_or(FORMS)?),
            ),
            _ => (text, None),
        };
        if host.is_empty() && port.is_some() {
            return Ok(Self { host: None, port });
        }
        let is_valid = host.parse::<IpAddr>().is_ok() || host_name(host).is_ok();
        is_valid.then(|| Self { host: Some(host.into()), port }).ok_or(FORMS)
    }
}

#[cfg(test)]
mod tests;
