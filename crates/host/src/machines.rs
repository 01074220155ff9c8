//! The simulated machines of a one-process cluster. Each runs an agent, and a test can add, stop, partition, restore
//! and remove it.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_agent::runtime::ExternalRuntime;
use coracle_agent::{ContainerCommand, Machine, PodRule, Simulation};
use coracle_api::ObjectKey;
use coracle_apiserver::Identity;
use coracle_client::{Context, Index, Informer, Subscription};
use coracle_node_controller::SimulatedInventory;
use coracle_objects::{IpRanges, Node, Pod};
use coracle_proto::v1::change_nodes_request::Target;
use coracle_proto::v1::{AddNodeRequest, NodeChange};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Result, Status};

use crate::config::Config;
use crate::context_factory::ContextFactory;
use crate::errors::{internal, list_names};
use crate::nodes;
use crate::partition::PartitionSwitch;
use crate::saved_machines::SavedMachines;
use crate::startup_queue::{MAX_CONCURRENT_STARTS, StartupQueue};

/// The exit that a container is found to have had if it was running when its machine stopped.
const POWER_LOSS_EXIT: ContainerCommand = ContainerCommand::Exit(255);
/// The heartbeats of this many machines are spread evenly over one heartbeat period.
const HEARTBEAT_SLOTS: u32 = 500;

/// All machines of a cluster.
pub(crate) struct Machines {
    contexts: ContextFactory,
    /// The configuration that each agent starts from.
    agent_config: coracle_agent::Config,
    /// `None` if containers are simulated.
    runtime: Option<ExternalRuntime>,
    /// A machine has an address in each IP family of these ranges.
    pod_ranges: IpRanges,
    /// The list of machines that the node controller reads.
    pub(crate) inventory: Arc<SimulatedInventory>,
    pub(crate) pods: Informer<Pod>,
    /// The node controller has the same index, so it costs nothing more.
    pods_by_node: Index<Pod>,
    nodes: Informer<Node>,
    startup_queue: Arc<StartupQueue>,
    /// Starts a waiting agent as soon as one of its pods needs it.
    _pod_subscription: Subscription,
    state: Mutex<MachinesState>,
}

#[derive(Default)]
struct MachinesState {
    by_name: BTreeMap<String, MachineEntry>,
    saved: SavedMachines,
    /// How many times `saved` has been changed, and at which of those counts it was last stored.
    edit_count: u64,
    stored_edit_count: Option<u64>,
    /// The highest number that a machine has had since the start. Numbers are not reused, so that addresses are not.
    highest_number: u32,
    /// The pod rules. One with a description is reported as a mistake until it matches a container.
    rules: Vec<(PodRule, Option<String>)>,
}

impl MachinesState {
    fn rules(&self) -> Arc<[PodRule]> {
        self.rules.iter().map(|(rule, _)| rule.clone()).collect()
    }

    /// Gives the current rules to every machine.
    fn publish_rules(&self) {
        let rules = self.rules();
        self.by_name.values().for_each(|entry| entry.machine.simulation.set_rules(rules.clone()));
    }

    fn unmatched_rules(&self) -> Vec<String> {
        let unmatched = self.rules.iter().filter(|(rule, _)| !rule.has_matched()).filter_map(|(_, text)| text.as_ref());
        unmatched.map(|rule| format!("the pod rule {rule} never matched a container")).collect()
    }
}

/// One machine, with everything that is needed to start its agent again.
struct MachineEntry {
    machine: Machine,
    config: coracle_agent::Config,
    runtime: Option<ExternalRuntime>,
    context: Context,
    switch: PartitionSwitch,
    /// The agent's task, or `None` while the machine is stopped.
    agent: Option<AbortOnDropHandle<()>>,
    /// The error with which the agent has failed, if it has.
    failure: watch::Sender<Option<String>>,
}

impl MachineEntry {
    /// Spawns the agent, which first waits for a start-up permit.
    fn start(&mut self, startup_queue: &Arc<StartupQueue>) {
        let context = self.context.clone();
        let config = self.config.clone();
        let mut machine = self.machine.clone();
        let pods = context.informers.of::<Pod>();
        let failure = self.failure.clone();
        let runtime = self.runtime.clone();
        let permit = startup_queue.enqueue(&machine.name, async move { pods.wait_for_sync().await });
        self.agent = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            machine.startup_permit = permit.await.map(Arc::new);
            let agent = coracle_agent::run(context, config, machine, runtime);
            failure.send_replace(agent.await.err().map(|error| format!("{error:#}")));
        })));
    }

    /// Ends a partition and, if the machine was stopped, starts it again. Its containers did not survive the stop.
    fn restore(&mut self, pods_by_node: &Index<Pod>, startup_queue: &Arc<StartupQueue>) {
        let Machine { name, simulation, .. } = &self.machine;
        self.switch.set_partitioned(false);
        if self.agent.is_some() {
            return simulation.request_resync();
        }
        for pod in pods_by_node.get(name) {
            let containers = pod.status.all_container_statuses();
            let running = containers.filter(|status| status.state.running.is_some());
            running.for_each(|status| simulation.send_command(&pod.metadata.uid, &status.name, POWER_LOSS_EXIT));
        }
        self.start(startup_queue);
    }
}

impl Machines {
    /// Starts the saved machines. It does not wait for their nodes.
    pub(crate) fn start(
        contexts: ContextFactory,
        config: &Config,
        runtime: Option<ExternalRuntime>,
        saved: SavedMachines,
    ) -> anyhow::Result<Self> {
        let grace_period = Some(config.node_controller.node_monitor_grace_period);
        let pods = contexts.informers.of::<Pod>();
        let startup_queue = Arc::<StartupQueue>::default();
        let all = saved.all();
        let machines = Self {
            agent_config: coracle_agent::Config { grace_period, ..config.agent.clone() },
            runtime,
            pod_ranges: config.node_controller.cluster_cidr,
            inventory: Arc::default(),
            _pod_subscription: pods.on_change_without_replay({
                let startup_queue = startup_queue.clone();
                move |before, after| startup_queue.on_pod_change(before, after)
            }),
            pods_by_node: pods.index("node", |pod| pod.node().map(str::to_owned).into_iter().collect()),
            pods,
            nodes: contexts.informers.of(),
            startup_queue,
            state: Mutex::new(MachinesState {
                highest_number: saved.highest_number(),
                saved,
                ..MachinesState::default()
            }),
            contexts,
        };
        for (number, description) in all {
            machines.launch(&mut machines.state.lock(), number, description)?;
        }
        Ok(machines)
    }

    /// Starts a new machine, at the next address.
    pub(crate) fn add(&self, description: AddNodeRequest) -> Result<()> {
        let name = &description.name;
        let mut state = self.state.lock();
        if state.by_name.contains_key(name) || self.nodes.get(&ObjectKey::cluster(name)).is_some() {
            return Err(Status::already_exists(format!("the node {name:?} already exists")));
        }
        let number = state.highest_number + 1;
        self.launch(&mut state, number, description.clone())?;
        state.highest_number = number;
        state.saved.add(number, description);
        state.edit_count += 1;
        Ok(())
    }

    fn launch(&self, state: &mut MachinesState, number: u32, description: AddNodeRequest) -> Result<()> {
        let (mut machine, capacity) = nodes::machine_from_request(description).map_err(Status::invalid_argument)?;
        let switch = PartitionSwitch::default();
        let context = self.contexts.context_with_switch(Identity::Agent, Some(switch.clone())).map_err(internal)?;
        let mut config = self.agent_config.clone();
        config.phase_offset = f64::from((number - 1) % HEARTBEAT_SLOTS) / f64::from(HEARTBEAT_SLOTS);
        machine.internal_ip = nodes::address(number, self.pod_ranges.primary());
        machine.secondary_ip = self.pod_ranges.secondary().map(|range| nodes::address(number, range));
        machine.external_ip = machine.internal_ip;
        machine.simulation.set_rules(state.rules());
        machine.stream_trigger = Some(Arc::default());
        config.capacity.extend(capacity);
        self.inventory.add(&machine.name);
        let runtime = self.runtime.clone();
        let mut entry =
            MachineEntry { machine, config, runtime, context, switch, agent: None, failure: Default::default() };
        entry.start(&self.startup_queue);
        state.by_name.insert(entry.machine.name.clone(), entry);
        Ok(())
    }

    /// Stores which machines exist, for the next start of the cluster, unless that is stored already.
    pub(crate) async fn save(&self) -> anyhow::Result<()> {
        let edit_count = Some(self.state.lock().edit_count);
        if self.state.lock().stored_edit_count < edit_count {
            self.contexts.server.write_state(|| self.state.lock().saved.clone()).await?;
            self.state.lock().stored_edit_count = edit_count;
        }
        Ok(())
    }

    /// Waits until every node can run pods.
    pub(crate) async fn wait_until_all_ready(&self) -> anyhow::Result<()> {
        self.save().await?;
        let all = self.state.lock().saved.all();
        for (_, description) in all {
            if let Err(message) = self.wait_until_ready(&description.name).await {
                self.save().await?;
                anyhow::bail!(message);
            }
        }
        Ok(())
    }

    /// Waits until the node can run pods. If its agent fails first, the machine is removed and the agent's error is
    /// returned.
    pub(crate) async fn wait_until_ready(&self, name: &str) -> Result<(), String> {
        let failure = self.state.lock().by_name.get(name).map(|entry| entry.failure.subscribe());
        let failed = async { failure?.wait_for(Option::is_some).await.ok()?.clone() };
        let key = ObjectKey::cluster(name);
        let is_set_up = |node: &Node| self.runtime.is_none() || nodes::is_on_pod_network(node);
        let ready =
            self.nodes.wait_for(|all| all.get(&key).filter(|node| nodes::can_run_pods(node) && is_set_up(node)));
        tokio::select! {
            _ = ready => Ok(()),
            message = failed => {
                let mut state = self.state.lock();
                state.by_name.remove(name);
                if self.nodes.get(&key).is_none() {
                    state.saved.forget(name);
                    state.edit_count += 1;
                }
                self.inventory.remove(name);
                Err(message.unwrap_or_else(|| format!("the node {name:?} was removed")))
            }
        }
    }

    /// Waits until the shared informer has all pods. In a cluster that is small enough for all agents to start at once,
    /// it also waits until each has listed its own.
    pub(crate) async fn wait_for_pods_listed(&self) {
        self.pods.wait_for_sync().await;
        if self.state.lock().by_name.len() <= MAX_CONCURRENT_STARTS as usize {
            self.startup_queue.wait_until_drained().await;
        }
    }

    /// Stops, partitions, restores or removes one machine, or all machines of a zone.
    pub(crate) fn change(&self, target: &Target, change: NodeChange) -> Result<()> {
        let MachinesState { by_name: machines, saved, edit_count, .. } = &mut *self.state.lock();
        for name in select_machines(machines, target)? {
            let Some(entry) = machines.get_mut(&name) else { continue };
            match change {
                NodeChange::Unspecified => return Err(Status::invalid_argument("change is required")),
                NodeChange::Stop => entry.agent = None,
                NodeChange::Partition => entry.switch.set_partitioned(true),
                NodeChange::Restore => entry.restore(&self.pods_by_node, &self.startup_queue),
                NodeChange::Remove => {
                    machines.remove(&name);
                    saved.remove(&name);
                    *edit_count += 1;
                    self.inventory.remove(&name);
                }
            }
        }
        Ok(())
    }

    fn require_simulated_containers(&self) -> Result<()> {
        if self.runtime.is_some() {
            return Err(Status::failed_precondition("the cluster's containers are real, and take no orders"));
        }
        Ok(())
    }

    /// Returns the handle that controls the containers of a running machine.
    pub(crate) fn simulation(&self, node: &str) -> Result<Arc<Simulation>> {
        self.require_simulated_containers()?;
        let state = self.state.lock();
        let running = state.by_name.get(node).filter(|entry| entry.agent.is_some());
        running.map(|entry| entry.machine.simulation.clone()).ok_or_else(|| {
            Status::failed_precondition(format!("the pod's node {node:?} is stopped, or is not a simulated machine"))
        })
    }

    /// Tells a machine's agent to open its stream for logs and `exec`. Returns false if the machine is stopped or
    /// partitioned, so that the API server need not wait for it.
    pub(crate) fn request_stream(&self, node: &str) -> bool {
        self.startup_queue.start_now(node);
        self.state.lock().by_name.get(node).is_none_or(|entry| {
            entry.machine.stream_trigger.iter().for_each(|stream_trigger| stream_trigger.notify_one());
            entry.agent.is_some() && !entry.switch.is_partitioned()
        })
    }

    /// Adds a pod rule. One with a `description` is reported by [`Self::mistakes`] for as long as it has not matched.
    pub(crate) fn add_rule(&self, rule: PodRule, description: Option<String>) -> Result<()> {
        self.require_simulated_containers()?;
        let mut state = self.state.lock();
        state.rules.push((rule, description));
        state.publish_rules();
        Ok(())
    }

    /// Removes all pod rules, and returns a message for each that never matched.
    pub(crate) fn clear_rules(&self) -> Vec<String> {
        let mut state = self.state.lock();
        let unmatched = state.unmatched_rules();
        state.rules.clear();
        state.publish_rules();
        unmatched
    }

    /// Returns a message for each rule that has not matched, and for each invalid annotation.
    pub(crate) fn mistakes(&self) -> Vec<String> {
        let state = self.state.lock();
        let annotations = state.by_name.values().flat_map(|entry| entry.machine.simulation.ignored_annotations());
        state.unmatched_rules().into_iter().chain(annotations).collect()
    }

    /// Aborts all agents.
    pub(crate) fn stop_all(&self) {
        self.state.lock().by_name.clear();
    }
}

/// Returns the names of the machines that `target` means. If there are none, the error lists what exists.
fn select_machines(machines: &BTreeMap<String, MachineEntry>, target: &Target) -> Result<Vec<String>> {
    let (noun, wanted, label): (_, _, fn(&Machine) -> Option<&String>) = match target {
        Target::Node(name) if machines.contains_key(name) => return Ok(vec![name.clone()]),
        Target::Node(name) => ("node", name, |machine| Some(&machine.name)),
        Target::Zone(zone) => ("zone", zone, |machine| machine.zone.as_ref()),
    };
    let all = || machines.values().map(|entry| &entry.machine);
    let names: Vec<String> =
        all().filter(|machine| label(machine) == Some(wanted)).map(|machine| machine.name.clone()).collect();
    if names.is_empty() {
        let known = list_names(all().filter_map(label));
        return Err(Status::not_found(format!("there is no simulated {noun} {wanted:?}; the cluster has {known}")));
    }
    Ok(names)
}
