//! The agent's Node: creating or adopting it, and keeping its status true.

mod lease;
mod rhythm;
mod status;

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Reason, Result, Status, Time};
use coracle_client::{Backoff, Patch};
use coracle_objects::{Node, Resource};
use futures::FutureExt;
use serde_json::json;
use tokio::sync::{Notify, OwnedSemaphorePermit};

pub(crate) use self::lease::renew_lease;
use self::rhythm::Rhythm;
use self::status::{REGISTERED_BY, Report};
use crate::Agent;

/// Retries a call for as long as it takes, and complains once for each new error.
#[derive(Default)]
struct Persistence {
    backoff: Backoff,
    last: Option<Status>,
}

impl Persistence {
    async fn after(&mut self, error: Status, agent: &Agent, task: &str) {
        if self.last.as_ref() != Some(&error) && !error.is_conflict() && !error.is_not_found() {
            tracing::warn!(node = agent.machine.name, error = error.to_string(), "cannot {task}; will keep trying");
        }
        self.last = Some(error);
        let mut nudges = agent.machine.simulation.nudges();
        tokio::select! {
            () = self.backoff.wait() => {}
            _ = nudges.changed() => {}
        }
    }
}

/// Creates the node unless it exists. This happens only at the start: a deleted node stays deleted.
pub(crate) async fn register(agent: &Agent) -> anyhow::Result<Reported> {
    let mut persistence = Persistence::default();
    let reported = loop {
        let error = match create(agent).await {
            Ok(reported) => break reported,
            Err(error) => error,
        };
        anyhow::ensure!(error.reason != Reason::Invalid, "cannot register the node: {error}");
        persistence.after(error, agent, "register").await;
    };
    let node = agent.nodes.wait_for(|_| agent.node()).await;
    agent.recorder.normal(node.reference(), "Starting", "Starting the agent");
    Ok(reported)
}

async fn create(agent: &Agent) -> Result<Reported> {
    let machine = &agent.machine;
    if !machine.registers {
        tracing::info!(node = machine.name, "looking for a node that an administrator made");
        return Ok(None);
    }
    // Far cheaper for the server than a create that it refuses, which counts when thousands restart together.
    if agent.client.get(&Node::RESOURCE, &agent.key()).await.is_ok() {
        return Ok(None);
    }
    let mut labels = machine.labels.clone();
    labels.extend(machine.standard_labels());
    let node = json!({
        "metadata": {"name": machine.name, "labels": labels, "annotations": {REGISTERED_BY: "agent"}},
        "spec": {"taints": machine.taints},
        "status": report_on(agent, &Node::default(), true).to_json(agent.clock.now()),
    });
    match agent.client.create(&Node::RESOURCE, "", &node).await {
        Err(error) if error.is_already_exists() => Ok(None),
        created => Ok(Some((created?.uid, agent.clock.now()))),
    }
}

fn report_on<'a>(agent: &'a Agent, node: &'a Node, starting: bool) -> Report<'a> {
    Report::new(&agent.machine, &agent.config, agent.runtime.version(), node, starting)
}

/// The uid of the node that was last reported on, and when.
type Reported = Option<(String, Time)>;

/// The turn is held over the first write, or the next agents would start faster than their writes are answered.
pub(crate) async fn report(agent: &Agent, mut reported: Reported, mut turn: Option<Arc<OwnedSemaphorePermit>>) {
    let urgent = Arc::new(Notify::new());
    let _following = agent.nodes.on_change({
        let urgent = urgent.clone();
        move |before, after| {
            let same = before.zip(after).is_some_and(|(old, new)| old.status.capacity == new.status.capacity);
            if !same || after.is_some_and(|node| status::is_thought_lost(node)) {
                urgent.notify_one();
            }
        }
    });
    let config = &agent.config;
    let period = config.node_status_update_frequency.min(config.node_status_report_frequency);
    let mut rhythm = Rhythm::new(period, config.head_start, agent.clock.now());
    let mut head_start = config.node_status_report_frequency.mul_f64(config.head_start);
    loop {
        let mut persistence = Persistence::default();
        while let Err(error) = report_once(agent, &mut reported, &mut head_start).inspect(|_| drop(turn.take())).await {
            persistence.after(error, agent, "report the node's status").await;
        }
        tokio::select! {
            () = agent.clock.sleep_until_coalesced(rhythm.next(agent.clock.now())) => {}
            () = urgent.notified() => {}
        }
    }
}

/// The second report comes sooner by `head_start`.
async fn report_once(agent: &Agent, reported: &mut Reported, head_start: &mut Duration) -> Result<()> {
    let Some(node) = agent.node() else {
        if reported.take().is_some() {
            tracing::warn!(node = agent.machine.name, "the node was deleted; restart the agent to register it again");
        }
        return Ok(());
    };
    let (now, uid) = (agent.clock.now(), &node.metadata.uid);
    let last = reported.as_ref().filter(|(of, _)| of == uid).map(|(_, time)| *time);
    let report = report_on(agent, &node, last.is_none());
    let is_recent = |last| now.since(last) + *head_start < agent.config.node_status_report_frequency;
    if last.is_some_and(is_recent) && !report.is_news() {
        return Ok(());
    }
    if last.is_none() {
        let labels = agent.machine.standard_labels();
        if labels.iter().any(|(key, value)| node.metadata.labels.get(key) != Some(value)) {
            let patch = Patch::merge(json!({"metadata": {"labels": labels}})).if_uid(uid);
            agent.client.patch(&Node::RESOURCE, &agent.key(), patch).await?;
        }
    }
    let patch = Patch::strategic(json!({"status": report.to_json(now)})).to_status().if_uid(uid);
    agent.client.patch(&Node::RESOURCE, &agent.key(), patch).await?;
    if !node.is_ready() {
        let message = format!("Node {} status is now: NodeReady", agent.machine.name);
        agent.recorder.normal(node.reference(), "NodeReady", message);
    }
    if last.is_some() {
        *head_start = Duration::ZERO;
    }
    *reported = Some((uid.clone(), now));
    Ok(())
}
