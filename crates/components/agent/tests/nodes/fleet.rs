//! A node controller and agents that a test starts and kills.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::time::Duration;

use coracle_agent::Machine;
use coracle_api::Time;
use coracle_apiserver::Identity;
use coracle_node_controller::Config;
use coracle_scenario::{NODES, PODS, Scenario, eventually, is_ready, items, pod};
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub(crate) const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub(crate) struct Fleet {
    api: Scenario,
    controller: JoinSet<anyhow::Result<()>>,
    agents: BTreeMap<String, JoinSet<anyhow::Result<()>>>,
}

impl Deref for Fleet {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.api
    }
}

pub(crate) fn machine(name: &str) -> Machine {
    Machine::simulated(name, [192, 0, 2, 1].into())
}

pub(crate) fn has_taint(node: &Value, effect: &str) -> bool {
    items(&node["spec"]["taints"]).iter().any(|taint| taint["effect"] == effect)
}

impl Fleet {
    pub(crate) async fn of(nodes: &[&str]) -> Self {
        Self::with(nodes, Config::default()).await
    }

    pub(crate) async fn with(nodes: &[&str], config: Config) -> Self {
        let mut fleet = Self { api: Scenario::start().await, controller: JoinSet::new(), agents: BTreeMap::new() };
        fleet.restart_controller(config).await;
        for name in nodes {
            fleet.start(machine(name)).await;
        }
        fleet
    }

    pub(crate) async fn restart_controller(&mut self, config: Config) {
        self.controller.shutdown().await;
        self.controller.spawn(coracle_node_controller::run(self.api.context(Identity::NodeController), config, None));
    }

    pub(crate) async fn start(&mut self, machine: Machine) {
        let (name, context) = (machine.name.clone(), self.api.context(Identity::Agent));
        self.agents.entry(name.clone()).or_default().spawn(coracle_agent::run(context, Default::default(), machine));
        self.node(&name, |node| is_ready(node) && node["spec"]["podCIDR"].is_string()).await;
        self.until(&format!("{LEASES}/{name}"), Value::is_object).await;
    }

    pub(crate) async fn kill(&mut self, name: &str) {
        self.agents.remove(name).unwrap().shutdown().await;
    }

    /// Moves the clock, and lets each living agent send its heartbeat.
    pub(crate) async fn pass(&self, seconds: u64) {
        let _jump = self.clock.jump_to(self.clock.offset() + Duration::from_secs(seconds));
        let due = self.clock.now() - Duration::from_secs(10);
        let renewed = |lease: &Value| lease["spec"]["renewTime"].as_str().unwrap().parse::<Time>().unwrap() >= due;
        for name in self.agents.keys() {
            self.until(&format!("{LEASES}/{name}"), renewed).await;
        }
    }

    /// Lets time pass, a monitor period at a time, until the object at `path` satisfies `holds`.
    pub(crate) async fn in_time(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(path, async || {
            let seen = Some(self.get(path).await).filter(&holds);
            if seen.is_none() {
                self.pass(5).await;
            }
            seen
        })
        .await
    }

    pub(crate) async fn node(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.until(&format!("{NODES}/{name}"), holds).await
    }

    pub(crate) async fn pod(&self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        self.until(&format!("{PODS}/{name}"), holds).await
    }

    /// Creates a pod that is bound to node `a`, unless its spec names another.
    pub(crate) async fn bind(&self, name: &str, spec: Value, script: &[(&str, &str)]) {
        let mut pod = pod(name, spec);
        pod["spec"]["nodeName"] = pod["spec"]["nodeName"].as_str().unwrap_or("a").into();
        for (setting, value) in script {
            pod["metadata"]["annotations"][format!("sim.coracle.dev/{setting}")] = json!(value);
        }
        self.create(PODS, pod).await;
    }

    pub(crate) async fn run(&self, name: &str, spec: Value) -> Value {
        self.bind(name, spec, &[]).await;
        self.pod(name, is_ready).await
    }

    /// Waits for an event with this reason, and returns all the object's events.
    pub(crate) async fn events(&self, name: &str, reason: &str) -> Vec<Value> {
        let path = format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3D{name}");
        let list = self.until(&path, |list| items(&list["items"]).iter().any(|event| event["reason"] == reason)).await;
        items(&list["items"]).to_vec()
    }
}
