//! Creates or adopts the agent's Node, and keeps its status up to date.

mod interval;
mod lease;
mod retry;
mod status;

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Reason, Result, Revision, Time};
use coracle_client::Patch;
use coracle_objects::node::{MANAGED_ATTACH_ANNOTATION, REGISTERED_BY_ANNOTATION};
use coracle_objects::{Node, Resource};
use futures::FutureExt;
use serde_json::json;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use self::interval::Interval;
pub(crate) use self::lease::renew_lease;
use self::retry::Retry;
use self::status::StatusReport;
use crate::agent::Agent;

/// Creates the Node unless it exists, and waits until the informer has it. The agent does this only when it starts, so
/// a Node that is deleted later stays deleted, as in Kubernetes.
pub(crate) async fn register(agent: &Agent) -> anyhow::Result<Option<LastReport>> {
    let mut retry = Retry::default();
    let last_report = loop {
        let error = match create_if_missing(agent).await {
            Ok(last_report) => break last_report,
            Err(error) => error,
        };
        anyhow::ensure!(error.reason != Reason::Invalid, "cannot register the node: {error}");
        retry.wait_after(error, agent, "register").await;
    };
    let node = agent.nodes.wait_for(|_| agent.node()).await;
    agent.recorder.normal(node.reference(), "Starting", "Starting the agent");
    Ok(last_report)
}

/// Creates the Node if it is missing and the agent may. A new Node carries the first status report.
async fn create_if_missing(agent: &Agent) -> Result<Option<LastReport>> {
    let machine = &agent.machine;
    if !machine.registers {
        tracing::info!(node = machine.name, "looking for a node that an administrator made");
        return Ok(None);
    }
    // A get costs the API server far less than a create that it rejects. That matters when thousands of agents restart
    // together.
    if agent.client.get(&Node::RESOURCE, &agent.node_key()).await.is_ok() {
        return Ok(None);
    }
    let mut labels = machine.labels.clone();
    labels.extend(machine.standard_labels());
    let annotations = json!({REGISTERED_BY_ANNOTATION: "agent", MANAGED_ATTACH_ANNOTATION: "true"});
    let node = json!({
        "metadata": {"name": machine.name, "labels": labels, "annotations": annotations},
        "spec": {"taints": machine.taints},
        "status": status_report(agent, &Node::default(), true).to_json(agent.clock.now()),
    });
    match agent.client.create(&Node::RESOURCE, "", &node).await {
        Err(error) if error.is_already_exists() => Ok(None),
        created => created
            .map(|node| Some(LastReport { node_uid: node.uid, revision: node.revision, time: agent.clock.now() })),
    }
}

fn status_report<'a>(agent: &'a Agent, node: &'a Node, is_first_report: bool) -> StatusReport<'a> {
    StatusReport::new(&agent.machine, &agent.config, agent.profile, agent.runtime.version(), node, is_first_report)
}

/// The last status that the agent wrote.
pub(crate) struct LastReport {
    /// The uid of the Node. A Node that was deleted and created again needs a first report of its own.
    node_uid: String,
    /// The revision of that write. While the Node has it, nothing but the heartbeat can be out of date.
    revision: Revision,
    time: Time,
}

/// Keeps the Node's status up to date, and never returns.
///
/// The start-up permit is held until the first update has succeeded. Otherwise the next agents would start faster than
/// the API server answers their writes.
pub(crate) async fn update_status_periodically(
    agent: &Agent,
    mut last_report: Option<LastReport>,
    mut startup_permit: Option<Arc<OwnedSemaphorePermit>>,
) {
    // Do not wait for the next tick if someone has changed the capacity, or the node controller has given the node up.
    let update_now = Arc::new(Notify::new());
    let _subscription = agent.nodes.on_change({
        let update_now = update_now.clone();
        move |before, after| {
            let is_capacity_unchanged =
                before.zip(after).is_some_and(|(old, new)| old.status.capacity == new.status.capacity);
            if !is_capacity_unchanged || after.is_some_and(|node| status::is_readiness_unknown(node)) {
                update_now.notify_one();
            }
        }
    });
    let config = &agent.config;
    let period = config.node_status_update_frequency.min(config.node_status_report_frequency);
    let mut interval = Interval::new(period, config.phase_offset, agent.clock.now());
    let mut early_by = config.node_status_report_frequency.mul_f64(config.phase_offset);
    loop {
        let mut retry = Retry::default();
        while let Err(error) =
            update_status(agent, &mut last_report, &mut early_by).inspect(|_| drop(startup_permit.take())).await
        {
            retry.wait_after(error, agent, "report the node's status").await;
        }
        let tick = async {
            agent.clock.sleep_until_coalesced(interval.next(agent.clock.now())).await;
            agent.clock.wait_while_suspended(agent.clock.now()).await;
        };
        tokio::select! {
            () = tick => {}
            () = update_now.notified() => {}
        }
    }
}

/// Writes the Node's status if it is wrong, or if the last report is older than `--node-status-report-frequency`.
///
/// The second report comes sooner by `early_by`, which spreads out the agents that started together.
async fn update_status(agent: &Agent, last_report: &mut Option<LastReport>, early_by: &mut Duration) -> Result<()> {
    let Some(node) = agent.node() else {
        if last_report.take().is_some() {
            tracing::warn!(node = agent.machine.name, "the node was deleted; restart the agent to register it again");
        }
        return Ok(());
    };
    let now = agent.clock.now();
    let uid = &node.metadata.uid;
    let last_time = last_report.as_ref().filter(|report| report.node_uid == *uid).map(|report| report.time);
    let report = status_report(agent, &node, last_time.is_none());
    let is_recent = |last_time| now.since(last_time) + *early_by < agent.config.node_status_report_frequency;
    if last_time.is_some_and(is_recent) && !report.differs_from_node() {
        return Ok(());
    }
    if last_time.is_none() {
        let labels = agent.machine.standard_labels();
        if labels.iter().any(|(key, value)| node.metadata.labels.get(key) != Some(value)) {
            let patch = Patch::merge(json!({"metadata": {"labels": labels}})).if_uid(uid);
            agent.client.patch(&Node::RESOURCE, &agent.node_key(), patch).await?;
        }
        if node.metadata.annotations.contains_key(REGISTERED_BY_ANNOTATION) && !node.has_managed_attachments() {
            let patch = Patch::merge(json!({"metadata": {"annotations": {MANAGED_ATTACH_ANNOTATION: "true"}}}));
            agent.client.patch(&Node::RESOURCE, &agent.node_key(), patch.if_uid(uid)).await?;
        }
    }
    let revision = node.metadata.resource_version;
    let is_untouched =
        last_report.as_ref().is_some_and(|last| last.revision == revision) && !report.differs_from_node();
    let write = |patch: Patch| agent.client.patch(&Node::RESOURCE, &agent.node_key(), patch.to_status().if_uid(uid));
    let whole = || Patch::strategic(json!({"status": report.to_patch(now)}));
    let heartbeat = || Patch::strategic(json!({"status": status::heartbeat_patch(now)})).if_revision(revision);
    let written = match write(if is_untouched { heartbeat() } else { whole() }).await {
        Err(error) if is_untouched && error.is_conflict() => write(whole()).await?,
        written => written?,
    };
    if !node.is_ready() {
        let message = format!("Node {} status is now: NodeReady", agent.machine.name);
        agent.recorder.normal(node.reference(), "NodeReady", message);
    }
    if last_time.is_some() {
        *early_by = Duration::ZERO;
    }
    *last_report = Some(LastReport { node_uid: uid.clone(), revision: written.revision, time: now });
    Ok(())
}
