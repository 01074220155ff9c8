//! Brings each of the node's pods to the state that it should be in, and reports on it.

mod inputs;
mod ledger;
mod steps;

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Status};
use coracle_client::{DeleteOptions, Patch, Requeue, WorkQueue};
use coracle_objects::pod::Phase;
use coracle_objects::{Node, Pod, Resource, View};
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::inputs::Watches;
use self::ledger::Ledger;
use crate::Agent;
use crate::lifecycle::{History, Situation, status_patch};

const WORKERS: usize = 8;

struct Pods<'a> {
    agent: &'a Agent,
    queue: WorkQueue,
    ledger: Arc<Mutex<Ledger>>,
    /// A pod's entry is taken out while it is worked on.
    admitted: Mutex<HashMap<ObjectKey, Admitted>>,
}

#[derive(Default)]
struct Admitted {
    uid: String,
    history: History,
    watches: Watches,
    /// The warnings that held at the last look, which are not repeated while they last.
    warned: Vec<String>,
}

pub(crate) async fn run(agent: &Agent) {
    agent.pods.wait_for_sync().await;
    let (queue, ledger) =
        (WorkQueue::new("pods", &agent.clock).with_metrics(agent.client.metrics()), Arc::<Mutex<Ledger>>::default());
    agent.runtime.reserved_addresses().into_iter().for_each(|ip| ledger.lock().reserve(ip));
    // The ledger follows the watch itself, so that it has seen each departure that the scheduler counted on.
    let _pods = agent.pods.on_change({
        let (queue, ledger) = (queue.clone(), ledger.clone());
        move |before, after| {
            if let Some(pod) = after.or(before) {
                ledger.lock().observe(pod, after.is_some());
                queue.add(pod.key());
            }
        }
    });
    let _node = agent.nodes.on_change({
        let (queue, pods) = (queue.clone(), agent.pods.clone());
        move |before, after| {
            if before.map(|node| &node.spec.pod_cidr) != after.map(|node| &node.spec.pod_cidr) {
                pods.all().iter().for_each(|pod| queue.add(pod.key()));
            }
        }
    });
    let pods = Pods { agent, queue, ledger, admitted: Mutex::default() };
    let mut nudges = agent.machine.simulation.nudges();
    let nudged = async {
        while nudges.changed().await.is_ok() {
            agent.pods.all().iter().for_each(|pod| pods.queue.add(pod.key()));
        }
    };
    let attending = agent.runtime.attend(pods.queue.clone());
    tokio::join!(pods.queue.run(WORKERS, |key| pods.reconcile(key)), nudged, attending);
}

impl Pods<'_> {
    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        let pod = self.agent.pods.get(&key);
        let known = self.admitted.lock().get(&key).map(|admitted| admitted.uid.clone());
        if let Some(uid) = known
            && pod.as_ref().is_none_or(|pod| pod.metadata.uid != uid || pod.is_finished())
        {
            let stays = pod.as_ref().is_some_and(|pod| pod.metadata.uid == uid && !pod.metadata.is_deleting());
            let runtime = &self.agent.runtime;
            if stays { runtime.retire(&uid) } else { runtime.remove(&uid) }.await.map_err(Status::internal)?;
            self.ledger.lock().release(&uid);
            self.admitted.lock().remove(&key);
        }
        let Some(pod) = pod else { return Ok(Requeue::OnChange) };
        if pod.is_finished() {
            return self.finish_deletion(&pod).await.map(|()| Requeue::OnChange);
        }
        let known = self.admitted.lock().remove(&key);
        let mut admitted = match known {
            Some(admitted) => admitted,
            None if self.admit(&pod).await? => {
                let history = History::new(pod.status.start_time.unwrap_or(self.agent.clock.now()));
                Admitted { uid: pod.metadata.uid.clone(), history, ..Admitted::default() }
            }
            None => return Ok(Requeue::OnChange),
        };
        let outcome = self.sync(&pod, &mut admitted).await;
        self.admitted.lock().insert(key, admitted);
        outcome
    }

    /// A pod that an earlier agent started is not judged again. One that is refused has failed for good.
    async fn admit(&self, pod: &Pod) -> Result<bool> {
        if pod.status.start_time.is_some() || pod.metadata.is_deleting() {
            return Ok(true);
        }
        let agent = self.agent;
        if agent.node().is_some_and(|node| self.ledger.lock().admit(pod, &node).is_ok()) {
            return Ok(true);
        }
        // The scheduler may have seen a newer node than the cache has.
        let Some(node) = agent.client.get_uncached::<Node>(&agent.key()).await? else { return Ok(false) };
        let Err((reason, why)) = self.ledger.lock().admit(pod, &node) else { return Ok(true) };
        let status = json!({
            "phase": Phase::Failed,
            "reason": reason,
            "message": format!("Pod was rejected: {why}"),
            "startTime": agent.clock.now(),
            "observedGeneration": pod.metadata.generation,
        });
        self.write_status(pod, json!({"status": status})).await?;
        agent.recorder.warning(pod.reference(), &reason, why);
        Ok(false)
    }

    async fn sync(&self, pod: &Pod, admitted: &mut Admitted) -> Result<Requeue> {
        let (sandbox, now) = steps::take_all(self, pod, admitted).await?;
        let situation = Situation { pod, sandbox: sandbox.as_ref(), history: &admitted.history, now };
        if let Some(patch) = status_patch(pod, &situation.status(self.agent.machine.internal_ip)) {
            self.write_status(pod, patch).await?;
        }
        Ok(situation.next_look().into())
    }

    async fn write_status(&self, pod: &Pod, patch: Value) -> Result<()> {
        let patch = Patch::strategic(patch).to_status().if_revision(pod.metadata.resource_version);
        self.agent.client.patch(&Pod::RESOURCE, &pod.key(), patch).await.map(drop)
    }

    /// The last act, once the pod's final status is stored.
    async fn finish_deletion(&self, pod: &Pod) -> Result<()> {
        if pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0) {
            let if_uid = pod.metadata.uid.clone();
            let options = DeleteOptions { grace_period_seconds: Some(0), if_uid, ..Default::default() };
            self.agent.client.delete(&Pod::RESOURCE, &pod.key(), options).await?;
        }
        Ok(())
    }
}
