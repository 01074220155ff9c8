//! A node: its registration, its heartbeats and its pods. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod config;
mod join;
mod lifecycle;
mod machine;
mod node;
mod pods;
mod runtime;
mod simulation;

use std::sync::Arc;

use coracle_api::{Clock, ObjectKey};
use coracle_client::{Client, Context, Informer, Recorder, Selection};
use coracle_objects::{Node, Pod, Resource};

pub use self::config::{Config, amount};
pub use self::join::Join;
pub use self::machine::{Machine, MachineFlags, label, taint};
use self::runtime::{Runtime, Simulated};
pub use self::simulation::{Order, Rule, Simulation};

/// What the agent's parts share.
struct Agent {
    client: Client,
    clock: Clock,
    recorder: Recorder,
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

/// Runs until it is dropped. It fails only if the API server finds the node invalid.
pub async fn run(context: Context, config: Config, machine: Machine) -> anyhow::Result<()> {
    let own = |field| Selection { field_selector: format!("{field}={}", machine.name), ..Default::default() };
    let agent = Agent {
        recorder: context.recorder("kubelet", &machine.name),
        runtime: Box::new(Simulated::new(context.clock.clone(), machine.simulation.clone())),
        nodes: Informer::start(&context.client, Node::RESOURCE, own("metadata.name")),
        pods: Informer::start(&context.client, Pod::RESOURCE, own("spec.nodeName")),
        client: context.client,
        clock: context.clock,
        config,
        machine,
    };
    let reported = node::register(&agent).await?;
    tokio::join!(node::report(&agent, reported), node::renew_lease(&agent), pods::run(&agent));
    Ok(())
}

#[cfg(test)]
fn parse<T: serde::de::DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).unwrap()
}
