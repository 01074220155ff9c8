//! The node agent, which is Coracle's kubelet. It registers one Node, renews its Lease, reports its status, runs the
//! pods that are bound to it, and serves their logs, `exec` and `port-forward`.
//!
//! The entry points are:
//!
//! - [`run`], which runs the agent of one [`Machine`].
//! - [`JoinFlags::run`], which obtains the node's credential before that.
//! - [`runtime`], the interface to whatever runs containers. The simulated runtime is built in, and a test controls it
//!   through [`Simulation`].
//!
//! The agent reaches the cluster only through `coracle-client`. It must not know the API server's internals, the store,
//! or any runtime of real containers: the program hands such a runtime in.
//!
//! The crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod agent;
mod config;
mod join;
pub mod lifecycle;
mod machine;
mod node;
pub mod pod_certificates;
mod pods;
pub mod runtime;
mod simulation;
mod streams;
pub mod trust_bundles;

use coracle_client::{Context, Informer, Selection};
use coracle_objects::{Node, Pod};
use futures::future::BoxFuture;

use self::agent::Agent;
pub use self::config::{Config, ExecConfig, RuntimeConfig, RuntimeKind, parse_capacity};
pub use self::join::JoinFlags;
pub use self::machine::{Machine, MachineFlags, SystemInfo, parse_label, parse_taint};
use self::pod_certificates::PodCertificates;
use self::runtime::{ExternalRuntime, NodeContext, Runtime};
use self::simulation::SimulatedRuntime;
pub use self::simulation::{ContainerCommand, PodRule, Simulation};

/// Runs the agent of one node until the future is dropped. Without a `runtime`, its containers are simulated.
///
/// It fails only if the API server finds the Node invalid, or if the runtime cannot be set up. It retries any other
/// error.
pub fn run(
    context: Context,
    config: Config,
    machine: Machine,
    runtime: Option<ExternalRuntime>,
) -> BoxFuture<'static, anyhow::Result<()>> {
    Box::pin(run_agent(context, config, machine, runtime))
}

async fn run_agent(
    context: Context,
    config: Config,
    mut machine: Machine,
    runtime: Option<ExternalRuntime>,
) -> anyhow::Result<()> {
    let startup_permit = machine.startup_permit.take();
    let selecting_this_node =
        |field| Selection { field_selector: format!("{field}={}", machine.name), ..Default::default() };
    let nodes: Informer<Node> = context.informers.selected(&context.client, selecting_this_node("metadata.name"));
    let pods: Informer<Pod> = context.informers.selected(&context.client, selecting_this_node("spec.nodeName"));
    let pod_certificates = PodCertificates::default();
    let node = || NodeContext {
        context: &context,
        node_name: &machine.name,
        nodes: nodes.clone(),
        pods: pods.clone(),
        pod_certificates: pod_certificates.clone(),
    };
    let programs = config
        .programs
        .as_ref()
        .map(|local| local.provider.for_node(local.cluster.clone(), node(), machine.internal_ip));
    let runtime: Box<dyn Runtime> = match runtime {
        None => Box::new(SimulatedRuntime::new(context.clock.clone(), machine.simulation.clone(), programs.clone())),
        Some(ExternalRuntime { provider, cluster }) => provider.connect(cluster, node()).await?,
    };
    let mut agent = Agent {
        recorder: context.recorder("kubelet", &machine.name),
        runtime,
        programs,
        nodes,
        pods,
        pod_certificates,
        client: context.client,
        clock: context.clock,
        profile: context.profile,
        config,
        machine,
    };
    let last_report = node::register(&agent).await?;
    if startup_permit.is_some() {
        agent.pods.wait_for_sync().await;
    }
    let runtime_address = tokio::select! {
        biased;
        address = agent.runtime.prepare() => address?,
        // Setting a runtime up can take longer than the node controller's grace period, so heartbeats start now.
        () = Box::pin(node::renew_lease(&agent)) => None,
    };
    if let Some(address) = runtime_address {
        agent.machine.internal_ip = address;
        agent.machine.secondary_ip = None;
        agent.machine.external_ip = address;
    }
    let status_updates = node::update_status_periodically(&agent, last_report, startup_permit);
    tokio::join!(status_updates, node::renew_lease(&agent), pods::run(&agent), streams::run(&agent));
    Ok(())
}

/// Builds a test's input from JSON.
#[cfg(test)]
fn parse<T: serde::de::DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).unwrap()
}
