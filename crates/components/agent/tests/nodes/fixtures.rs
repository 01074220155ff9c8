//! Starts the node controller and agents on a `TestCluster`, and gives them pods.

use std::time::Duration;

use coracle_agent::Machine;
use coracle_api::Time;
use coracle_apiserver::Identity;
use coracle_node_controller::Config;
use coracle_scenario::{PODS, TestCluster, eventually, is_ready, items, pod};
use serde_json::{Value, json};

pub(crate) const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
/// Every other component is an agent, and has the name of its node.
const NODE_CONTROLLER: &str = "node-controller";

pub(crate) fn machine(name: &str) -> Machine {
    Machine::simulated(name, [192, 0, 2, 1].into())
}

pub(crate) fn has_taint(node: &Value, effect: &str) -> bool {
    items(&node["spec"]["taints"]).iter().any(|taint| taint["effect"] == effect)
}

/// Starts an API server, a node controller, and an agent for each of these nodes.
pub(crate) async fn start_cluster(nodes: &[&str]) -> TestCluster {
    start_cluster_with(nodes, Config::default()).await
}

pub(crate) async fn start_cluster_with(nodes: &[&str], config: Config) -> TestCluster {
    let cluster = TestCluster::start().await;
    restart_node_controller(&cluster, config).await;
    for name in nodes {
        start_agent(&cluster, machine(name)).await;
    }
    cluster
}

pub(crate) async fn restart_node_controller(cluster: &TestCluster, config: Config) {
    cluster.kill_component(NODE_CONTROLLER).await;
    let context = cluster.context(Identity::NodeController);
    cluster.spawn_component(NODE_CONTROLLER, coracle_node_controller::run(context, config, None));
}

/// Starts an agent, and waits until its node is ready and has a subnet and a Lease.
pub(crate) async fn start_agent(cluster: &TestCluster, machine: Machine) {
    let name = machine.name.clone();
    let context = cluster.context(Identity::Agent);
    cluster.spawn_component(&name, coracle_agent::run(context, Default::default(), machine, None));
    cluster.wait_for_node(&name, |node| is_ready(node) && node["spec"]["podCIDR"].is_string()).await;
    cluster.wait_for_object(LEASES, &name, Value::is_object).await;
}

/// Moves the clock, and waits until each running agent has renewed its Lease.
pub(crate) async fn advance(cluster: &TestCluster, seconds: u64) {
    let _jump = cluster.clock.jump_to(cluster.clock.offset() + Duration::from_secs(seconds));
    let due = cluster.clock.now() - Duration::from_secs(10);
    let is_renewed = |lease: &Value| lease["spec"]["renewTime"].as_str().unwrap().parse::<Time>().unwrap() >= due;
    for name in cluster.component_names().iter().filter(|name| *name != NODE_CONTROLLER) {
        cluster.wait_for_object(LEASES, name, is_renewed).await;
    }
}

/// Advances the clock by one node monitor period at a time, until the object at `path` meets the condition.
pub(crate) async fn advance_until(cluster: &TestCluster, path: &str, condition: impl Fn(&Value) -> bool) -> Value {
    eventually(path, async || {
        let found = Some(cluster.get(path).await).filter(&condition);
        if found.is_none() {
            advance(cluster, 5).await;
        }
        found
    })
    .await
}

/// Creates a pod on node `a`, unless its spec names another. `script` becomes its `sim.coracle.dev/` annotations.
pub(crate) async fn create_bound_pod(cluster: &TestCluster, name: &str, spec: Value, script: &[(&str, &str)]) {
    let mut pod = pod(name, spec);
    pod["spec"]["nodeName"] = pod["spec"]["nodeName"].as_str().unwrap_or("a").into();
    for (setting, value) in script {
        pod["metadata"]["annotations"][format!("sim.coracle.dev/{setting}")] = json!(value);
    }
    cluster.create(PODS, pod).await;
}

/// Creates a bound pod, and waits until it is ready.
pub(crate) async fn run_pod(cluster: &TestCluster, name: &str, spec: Value) -> Value {
    create_bound_pod(cluster, name, spec, &[]).await;
    cluster.wait_for_pod(name, is_ready).await
}
