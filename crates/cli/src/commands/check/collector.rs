//! Makes this node's own record: its inventory, and the trials that need no other node.

use super::Options;
use crate::clients::Intent;
use crate::commands::view::Form;
use crate::limits::Deadline;
use crate::node;
use crate::output::screen::harmless;
use crate::peers::{Member, Membership, Waits};
use crate::plan::{Pair, Plan};
use crate::record::{Inventory, NodeRecord, Request, Trial, Variables};
use crate::runner::one_node::Schedule;
use crate::runner::{LinkOptions, Workers};
use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use std::time::Duration;

pub struct Collector {
    request: Request,
    link: LinkOptions,
    /// What `run` will add to the environment.
    variables: Variables,
    intent: Intent,
    pub waits: Waits,
    /// The ranks of a cluster show none, since a launcher joins their output.
    shows_progress: bool,
}

impl Collector {
    pub fn new(options: &Options, variables: Variables, server: Intent) -> Result<Self> {
        let request = options.request()?;
        let deadline = Deadline::after(options.deadline);
        let link = LinkOptions {
            fabric: options.devices.fabric(),
            limits: options.timeout.limits(deadline),
        };
        // A node is silent while it waits for a worker of its own that hangs.
        let for_a_message = 2 * link.limits.for_pinning(request.size.unwrap_or_default()).start;
        let waits = Waits { to_join: options.wait, for_a_message, deadline };
        let shows_progress = !options.cluster && options.form() != Form::Brief;
        let intent = options.client.intent(&options.devices, server);
        Ok(Self { request, link, variables, intent, waits, shows_progress })
    }

    pub fn alone(&self) -> NodeRecord {
        let workers = Workers::new(self.link, self.variables.clone());
        self.run_trials(self.inventory(), &workers, true)
    }

    /// Joins the first node, and makes the record while telling it of each step.
    pub fn join(&self, membership: &Membership) -> Result<(Member, NodeRecord, Workers)> {
        let inventory = self.inventory();
        let member = Member::join(membership, self.waits)?;
        let mut workers = Workers::new(self.link, self.variables.clone());
        workers.on_progress = Box::new(member.progress());
        let node = self.run_trials(inventory, &workers, membership.nodes == 1);
        Ok((member, node, workers))
    }

    fn inventory(&self) -> Inventory {
        let mut inventory =
            node::read(self.link.fabric, &self.request.selection, self.waits.deadline);
        inventory.host.variables.extend(self.variables.clone());
        self.intent.clone().add_to(&mut inventory);
        for complaint in &inventory.host.ignored_settings {
            eprintln!("dmabuf-shim: {complaint}");
        }
        inventory
    }

    /// A node with others has its bandwidth measured across the fabric instead.
    fn run_trials(&self, inventory: Inventory, workers: &Workers, is_alone: bool) -> NodeRecord {
        let plan = Plan::new(&inventory, &self.request.selection);
        let bar = self.shows_progress.then(|| progress_bar(&plan));
        let schedule = Schedule {
            trials: &Trial::for_each_pair(self.request.size),
            measures_bandwidth: self.request.measures_bandwidth && is_alone,
            host: &inventory.host,
            measure: &|task| workers.measure(task),
            on_pair_done: &|pair| bar.iter().for_each(|bar| advance(bar, pair)),
        };
        let counters = node::counters::read(&plan);
        let ran = schedule.run(&plan);
        bar.inspect(ProgressBar::finish_and_clear);
        let mut node = NodeRecord::without_trials(self.request.clone(), inventory);
        node.counters = counters;
        match ran {
            Ok(trials) => trials.add_to(&mut node),
            Err(error) => node.error = Some(format!("{error:#}")),
        }
        for (device, mut counters) in node.counters.clone() {
            counters.rise = node::counters::rise(&node, &device);
            node.counters.insert(device, counters);
        }
        node
    }
}

fn progress_bar(plan: &Plan) -> ProgressBar {
    let style = ProgressStyle::with_template("checking {wide_bar} {pos} of {len} pairs, {elapsed}");
    let bar =
        ProgressBar::new(plan.pairs.len() as u64).with_style(style.expect("the template is valid"));
    bar.enable_steady_tick(Duration::from_secs(1));
    bar
}

/// Where there is no terminal for the bar, each pair that is done gets a line.
fn advance(bar: &ProgressBar, pair: Pair) {
    bar.inc(1);
    if bar.is_hidden() {
        eprintln!("checked {} with {}", pair.gpu.name(), harmless(&pair.nic.name));
    }
}
