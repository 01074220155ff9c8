//! The simulated machines of a one-process cluster, and what can happen to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_agent::runtime::ExternalRuntime;
use coracle_agent::{ContainerCommand, Machine, PodRule, Simulation};
use coracle_api::ObjectKey;
use coracle_apiserver::Identity;
use coracle_client::{Context, Informer, Subscription};
use coracle_node_controller::SimulatedInventory;
use coracle_objects::{Node, Pod};
use coracle_proto::v1::change_nodes_request::Target;
use coracle_proto::v1::{AddNodeRequest, NodeChange};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Result, Status};

use super::activity::Cable;
use super::saved_machines::SavedMachines;
use super::turns::{self, Turns};
use super::{Config, Wiring, nodes};

/// How a container that was running when its machine lost power is found to have ended.
const POWER_CUT: ContainerCommand = ContainerCommand::Exit(255);
/// So many machines are spread evenly over the time between two heartbeats.
const STAGGERED: u32 = 500;

pub(super) struct Machines {
    wiring: Wiring,
    agents: coracle_agent::Config,
    /// `None` if containers are simulated.
    runtime: Option<ExternalRuntime>,
    pub(super) inventory: Arc<SimulatedInventory>,
    pub(super) pods: Informer<Pod>,
    nodes: Informer<Node>,
    turns: Arc<Turns>,
    _hurrying: Subscription,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_name: BTreeMap<String, Simulated>,
    saved: SavedMachines,
    /// The highest number that a machine has had since the start, so that no address is used twice.
    highest_number: u32,
    /// Each with its description, if it has to match.
    rules: Vec<(PodRule, Option<String>)>,
}

impl State {
    fn rules(&self) -> Arc<[PodRule]> {
        self.rules.iter().map(|(rule, _)| rule.clone()).collect()
    }

    fn publish_rules(&self) {
        let rules = self.rules();
        self.by_name.values().for_each(|it| it.machine.simulation.set_rules(rules.clone()));
    }

    fn unmatched_rules(&self) -> Vec<String> {
        let unmatched = self.rules.iter().filter(|(rule, _)| !rule.has_matched()).filter_map(|(_, text)| text.as_ref());
        unmatched.map(|rule| format!("the pod rule {rule} never matched a container")).collect()
    }
}

struct Simulated {
    machine: Machine,
    config: coracle_agent::Config,
    runtime: Option<ExternalRuntime>,
    context: Context,
    cable: Cable,
    /// `None` while the machine is stopped.
    agent: Option<AbortOnDropHandle<()>>,
    failure: watch::Sender<Option<String>>,
}

impl Simulated {
    fn start(&mut self, turns: &Arc<Turns>) {
        let (context, config, mut machine) = (self.context.clone(), self.config.clone(), self.machine.clone());
        let (pods, failure) = (context.informers.of::<Pod>(), self.failure.clone());
        let runtime = self.runtime.clone();
        let turn = turns.take(&machine.name, async move { pods.wait_for_sync().await });
        self.agent = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            machine.startup_permit = turn.await.map(Arc::new);
            let agent = coracle_agent::run(context, config, machine, runtime);
            failure.send_replace(agent.await.err().map(|error| format!("{error:#}")));
        })));
    }

    fn restore(&mut self, pods: &[Arc<Pod>], turns: &Arc<Turns>) {
        let Machine { name, simulation, .. } = &self.machine;
        self.cable.set_cut(false);
        if self.agent.is_some() {
            return simulation.request_resync();
        }
        for pod in pods.iter().filter(|pod| pod.node() == Some(name)) {
            let containers = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
            let running = containers.filter(|it| it.state.running.is_some());
            running.for_each(|it| simulation.send_command(&pod.metadata.uid, &it.name, POWER_CUT));
        }
        self.start(turns);
    }
}

impl Machines {
    pub(super) fn start(
        wiring: Wiring,
        config: &Config,
        runtime: Option<ExternalRuntime>,
        saved: SavedMachines,
    ) -> anyhow::Result<Self> {
        let grace_period = Some(config.node_controller.node_monitor_grace_period);
        let (pods, turns) = (wiring.informers.of::<Pod>(), Arc::<Turns>::default());
        let all = saved.all();
        let machines = Self {
            agents: coracle_agent::Config { grace_period, ..config.agent.clone() },
            runtime,
            inventory: Arc::default(),
            _hurrying: pods.on_change_without_replay({
                let turns = turns.clone();
                move |before, after| turns.see_pod(before, after)
            }),
            pods,
            nodes: wiring.informers.of(),
            turns,
            state: Mutex::new(State { highest_number: saved.highest_number(), saved, ..State::default() }),
            wiring,
        };
        for (number, description) in all {
            machines.launch(&mut machines.state.lock(), number, description)?;
        }
        Ok(machines)
    }

    /// Starts a machine at the next address.
    pub(super) fn add(&self, description: AddNodeRequest) -> Result<()> {
        let name = &description.name;
        let mut state = self.state.lock();
        if state.by_name.contains_key(name) || self.nodes.get(&ObjectKey::cluster(name)).is_some() {
            return Err(Status::already_exists(format!("the node {name:?} already exists")));
        }
        let number = state.highest_number + 1;
        self.launch(&mut state, number, description.clone())?;
        state.highest_number = number;
        state.saved.add(number, description);
        Ok(())
    }

    fn launch(&self, state: &mut State, number: u32, description: AddNodeRequest) -> Result<()> {
        let (mut machine, capacity) = nodes::described(description).map_err(Status::invalid_argument)?;
        let cable = Cable::default();
        let context = self.wiring.context_through(Identity::Agent, Some(cable.clone())).map_err(super::internal)?;
        let mut config = self.agents.clone();
        config.phase_offset = f64::from((number - 1) % STAGGERED) / f64::from(STAGGERED);
        machine.internal_ip = nodes::address(number);
        machine.external_ip = machine.internal_ip;
        machine.simulation.set_rules(state.rules());
        machine.stream_trigger = Some(Arc::default());
        config.capacity.extend(capacity);
        self.inventory.add(&machine.name);
        let runtime = self.runtime.clone();
        let mut simulated =
            Simulated { machine, config, runtime, context, cable, agent: None, failure: Default::default() };
        simulated.start(&self.turns);
        state.by_name.insert(simulated.machine.name.clone(), simulated);
        Ok(())
    }

    /// Stores which machines there are, for the next start.
    pub(super) async fn save(&self) -> anyhow::Result<()> {
        self.wiring.server.write_state(|| self.state.lock().saved.clone()).await
    }

    /// Waits until every node can take pods.
    pub(super) async fn all_ready(&self) -> anyhow::Result<()> {
        self.save().await?;
        let all = self.state.lock().saved.all();
        for (_, description) in all {
            if let Err(why) = self.ready(&description.name).await {
                self.save().await?;
                anyhow::bail!(why);
            }
        }
        Ok(())
    }

    /// Waits until the node can take pods. A machine that cannot register is removed.
    pub(super) async fn ready(&self, name: &str) -> Result<(), String> {
        let failure = self.state.lock().by_name.get(name).map(|it| it.failure.subscribe());
        let failed = async { failure?.wait_for(Option::is_some).await.ok()?.clone() };
        let key = ObjectKey::cluster(name);
        let is_set_up = |node: &Node| self.runtime.is_none() || nodes::is_on_pod_network(node);
        tokio::select! {
            _ = self.nodes.wait_for(|all| all.get(&key).filter(|it| nodes::takes_pods(it) && is_set_up(it))) => Ok(()),
            why = failed => {
                let mut state = self.state.lock();
                state.by_name.remove(name);
                if self.nodes.get(&key).is_none() {
                    state.saved.forget(name);
                }
                self.inventory.remove(name);
                Err(why.unwrap_or_else(|| format!("the node {name:?} was removed")))
            }
        }
    }

    /// Waits until the scheduler has the pods, and so have the agents unless they are so many that they take turns.
    pub(super) async fn informed(&self) {
        self.pods.wait_for_sync().await;
        if self.state.lock().by_name.len() <= turns::AT_ONCE as usize {
            self.turns.over().await;
        }
    }

    pub(super) fn change(&self, target: &Target, change: NodeChange) -> Result<()> {
        let State { by_name: machines, saved, .. } = &mut *self.state.lock();
        let pods = self.pods.all();
        for name in select(machines, target)? {
            let Some(simulated) = machines.get_mut(&name) else { continue };
            match change {
                NodeChange::Unspecified => return Err(Status::invalid_argument("change is required")),
                NodeChange::Stop => simulated.agent = None,
                NodeChange::Partition => simulated.cable.set_cut(true),
                NodeChange::Restore => simulated.restore(&pods, &self.turns),
                NodeChange::Remove => {
                    machines.remove(&name);
                    saved.remove(&name);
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

    /// What steers the containers of a machine that runs.
    pub(super) fn simulation(&self, node: &str) -> Result<Arc<Simulation>> {
        self.require_simulated_containers()?;
        let state = self.state.lock();
        let running = state.by_name.get(node).filter(|it| it.agent.is_some());
        running.map(|it| it.machine.simulation.clone()).ok_or_else(|| {
            Status::failed_precondition(format!("the pod's node {node:?} is stopped, or is not a simulated machine"))
        })
    }

    /// Has a machine's agent dial its stream. False if it is stopped or cut off.
    pub(super) fn summon(&self, node: &str) -> bool {
        self.turns.hurry(node);
        self.state.lock().by_name.get(node).is_none_or(|it| {
            it.machine.stream_trigger.iter().for_each(|stream_trigger| stream_trigger.notify_one());
            it.agent.is_some() && !it.cable.is_cut()
        })
    }

    /// A rule with a `description` is reported for as long as it has not matched.
    pub(super) fn add_rule(&self, rule: PodRule, description: Option<String>) -> Result<()> {
        self.require_simulated_containers()?;
        let mut state = self.state.lock();
        state.rules.push((rule, description));
        state.publish_rules();
        Ok(())
    }

    /// Returns a sentence for each rule that never matched.
    pub(super) fn clear_rules(&self) -> Vec<String> {
        let mut state = self.state.lock();
        let unmatched = state.unmatched_rules();
        state.rules.clear();
        state.publish_rules();
        unmatched
    }

    /// A sentence for each rule that has not matched, and for each malformed annotation.
    pub(super) fn mistakes(&self) -> Vec<String> {
        let state = self.state.lock();
        let annotations = state.by_name.values().flat_map(|it| it.machine.simulation.ignored_annotations());
        state.unmatched_rules().into_iter().chain(annotations).collect()
    }

    pub(super) fn stop_all(&self) {
        self.state.lock().by_name.clear();
    }
}

fn select(machines: &BTreeMap<String, Simulated>, target: &Target) -> Result<Vec<String>> {
    let (noun, wanted, label): (_, _, fn(&Machine) -> Option<&String>) = match target {
        Target::Node(name) => ("node", name, |machine| Some(&machine.name)),
        Target::Zone(zone) => ("zone", zone, |machine| machine.zone.as_ref()),
    };
    let all = || machines.values().map(|it| &it.machine);
    let names: Vec<String> = all().filter(|it| label(it) == Some(wanted)).map(|it| it.name.clone()).collect();
    if names.is_empty() {
        let known = super::listing(all().filter_map(label));
        return Err(Status::not_found(format!("there is no simulated {noun} {wanted:?}; the cluster has {known}")));
    }
    Ok(names)
}
