//! A node: its registration, its heartbeats and its pods. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod config;
mod join;
pub mod lifecycle;
mod machine;
mod node;
mod pods;
pub mod runtime;
mod simulation;
mod streams;

use std::sync::Arc;

use coracle_api::{Clock, ObjectKey};
use coracle_client::{Client, Context, EventRecorder, Informer, Selection};
use coracle_objects::{Node, Pod};
use futures::future::BoxFuture;

pub use self::config::{Config, RuntimeConfig, RuntimeKind, parse_capacity};
pub use self::join::JoinFlags;
pub use self::machine::{Machine, MachineFlags, SystemInfo, parse_label, parse_taint};
use self::runtime::{ExternalRuntime, NodeContext, Runtime, Simulated};
pub use self::simulation::{Order, Rule, Simulation};

/// What the agent's parts share.
struct Agent {
    client: Client,
    clock: Clock,
    recorder: EventRecorder,
    config: Config,
    machine: Machine,
    runtime: Box<dyn Runtime>,
    /// This node alone.
    nodes: Informer<Node>,
    /// This node's pods alone.
    pods: Informer<Pod>,
}

impl Agent {
    fn key(&self) -> ObjectKey {
        ObjectKey::cluster(&self.machine.name)
    }

    fn node(&self) -> Option<Arc<Node>> {
        self.nodes.get(&self.key())
    }
}

/// Runs until it is dropped. It fails only if the API server finds the node invalid, or the runtime cannot be set up.
pub fn run(
    context: Context,
    config: Config,
    machine: Machine,
    runtime: Option<ExternalRuntime>,
) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(work(context, config, machine, runtime))
}

async fn work(
    context: Context,
    config: Config,
    mut machine: Machine,
    runtime: Option<ExternalRuntime>,
) -> anyhow::Result<()> {
    let turn = machine.turn.take();
    let own = |field| Selection { field_selector: format!("{field}={}", machine.name), ..Default::default() };
    let nodes: Informer<Node> = context.informers.selected(&context.client, own("metadata.name"));
    let pods: Informer<Pod> = context.informers.selected(&context.client, own("spec.nodeName"));
    let runtime: Box<dyn Runtime> = match runtime {
        None => Box::new(Simulated::new(context.clock.clone(), machine.simulation.clone())),
        Some(ExternalRuntime { provider, cluster }) => {
            let node =
                NodeContext { context: &context, node_name: &machine.name, nodes: nodes.clone(), pods: pods.clone() };
            provider.connect(cluster, node).await?
        }
    };
    let mut agent = Agent {
        recorder: context.recorder("kubelet", &machine.name),
        runtime,
        nodes,
        pods,
        client: context.client,
        clock: context.clock,
        config,
        machine,
    };
    let reported = node::register(&agent).await?;
    if turn.is_some() {
        agent.pods.wait_for_sync().await;
    }
    let prepared = tokio::select! {
        biased;
        address = agent.runtime.prepare() => address?,
        () = Box::pin(node::renew_lease(&agent)) => None,
    };
    if let Some(address) = prepared {
        (agent.machine.internal_ip, agent.machine.external_ip) = (address, address);
    }
    let report = node::report(&agent, reported, turn);
    tokio::join!(report, node::renew_lease(&agent), pods::run(&agent), streams::run(&agent));
    Ok(())
}

#[cfg(test)]
fn parse<T: serde::de::DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).unwrap()
}
