//! The pod workers. They admit each pod that is bound to the node, sync it whenever something changes, and write its
//! status.

mod allocations;
mod attachments;
mod certificates;
mod dependencies;
mod resize;
mod subnets;
mod sync;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::{Gate, ObjectKey, Result, Status};
use coracle_client::{DeleteOptions, Patch, Requeue, WorkQueue};
use coracle_objects::pod::Phase;
use coracle_objects::{Node, Pod, Resource, View};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tracing::Instrument;

use self::allocations::NodeAllocations;
use self::attachments::VolumesInUse;
use self::subnets::PodSubnets;
use self::sync::{AdmittedPod, SyncContext};
use crate::agent::Agent;
use crate::config::RuntimeKind;
use crate::lifecycle::{PodState, pod_status, status_patch};

/// How many of a node's pods are synced at once.
const WORKERS: usize = 8;

struct PodManager<'a> {
    agent: &'a Agent,
    queue: WorkQueue,
    allocations: Arc<Mutex<NodeAllocations>>,
    volumes_in_use: Arc<VolumesInUse>,
    /// The pods that have passed admission. A worker takes a pod's entry out during its sync, so that the lock is not
    /// held across an await.
    admitted: Mutex<HashMap<ObjectKey, Box<AdmittedPod>>>,
}

/// Runs the pod workers and the runtime's background work, and never returns.
pub(crate) async fn run(agent: &Agent) {
    agent.pods.wait_for_sync().await;
    let queue = WorkQueue::new("pods", &agent.clock).with_metrics(agent.client.metrics());
    let allocations = Arc::<Mutex<NodeAllocations>>::default();
    agent.runtime.reserved_addresses().into_iter().for_each(|ip| allocations.lock().reserve(ip));
    // The allocations follow the watch directly, not through the queue. Otherwise a new pod could be rejected for lack
    // of room that the scheduler had already seen another pod give up.
    let _pod_subscription = agent.pods.on_change({
        let queue = queue.clone();
        let allocations = allocations.clone();
        move |before, after| {
            if let Some(pod) = after.or(before) {
                let mut allocations = allocations.lock();
                allocations.observe(&resize::as_reported(pod), after.is_some());
                queue.add(pod.key());
                // The change may have made room for a resize.
                allocations.take_deferred().into_iter().for_each(|key| queue.add(key));
            }
        }
    });
    let volumes_in_use = Arc::<VolumesInUse>::default();
    let _node_subscription = agent.nodes.on_change({
        let queue = queue.clone();
        let pods = agent.pods.clone();
        let volumes_in_use = volumes_in_use.clone();
        move |before, after| {
            if before.zip(after).is_none_or(|(old, new)| matters_to_pods(old, new)) {
                pods.all().iter().for_each(|pod| queue.add(pod.key()));
                volumes_in_use.report_soon();
            }
        }
    });
    let manager = PodManager { agent, queue, allocations, volumes_in_use, admitted: Mutex::default() };
    let mut resyncs = agent.machine.simulation.subscribe_to_resyncs();
    let resyncing = async {
        while resyncs.changed().await.is_ok() {
            agent.pods.all().iter().for_each(|pod| manager.queue.add(pod.key()));
        }
    };
    let runtime_tasks = agent.runtime.run_background_tasks(manager.queue.clone());
    let reconcile = |key: ObjectKey| {
        let span = tracing::debug_span!("sync_pod", node = agent.machine.name, pod = %key);
        manager.reconcile(key).instrument(span)
    };
    tokio::join!(manager.queue.run(WORKERS, reconcile), resyncing, runtime_tasks, manager.volumes_in_use.report(agent));
}

/// Returns whether the node has changed in what a pod may be waiting for: a subnet, room for a resize, or a volume.
fn matters_to_pods(old: &Node, new: &Node) -> bool {
    old.spec.pod_cidr != new.spec.pod_cidr
        || old.status.allocatable != new.status.allocatable
        || old.status.volumes_attached != new.status.volumes_attached
        || old.status.volumes_in_use != new.status.volumes_in_use
        || old.has_managed_attachments() != new.has_managed_attachments()
}

impl PodManager<'_> {
    /// Cleans up after a pod that is gone or finished, admits one that is new, and syncs one that is active.
    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        let pod = self.agent.pods.get(&key);
        let existing = self.admitted.lock().get(&key).map(|admitted| admitted.uid.clone());
        if let Some(uid) = existing
            && pod.as_ref().is_none_or(|pod| pod.metadata.uid != uid || pod.is_finished())
        {
            let keeps_logs = pod.as_ref().is_some_and(|pod| pod.metadata.uid == uid && !pod.metadata.is_deleting());
            let runtime = &self.agent.runtime;
            let cleanup = if keeps_logs { runtime.stop_sandbox(&uid) } else { runtime.remove_sandbox(&uid) };
            cleanup.await.map_err(Status::internal)?;
            self.allocations.lock().release(&uid);
            self.volumes_in_use.release(&uid);
            self.agent.pod_certificates.forget_pod(&uid);
            self.admitted.lock().remove(&key);
        }
        let Some(pod) = pod else { return Ok(Requeue::OnChange) };
        if pod.is_finished() {
            return self.finish_deletion(&pod).await.map(|()| Requeue::OnChange);
        }
        let existing = self.admitted.lock().remove(&key);
        let mut admitted = match existing {
            Some(admitted) => admitted,
            None if self.admit(&pod).await? => {
                Box::new(AdmittedPod::new(&pod, pod.status.start_time.unwrap_or(self.agent.clock.now())))
            }
            None => return Ok(Requeue::OnChange),
        };
        let result = self.sync(&pod, &mut admitted).await;
        self.admitted.lock().insert(key, admitted);
        result
    }

    /// Returns whether the pod may run on this node. A rejected pod is marked Failed, which is final. A pod that an
    /// earlier agent started is not checked again.
    async fn admit(&self, pod: &Pod) -> Result<bool> {
        if pod.status.start_time.is_some() || pod.metadata.is_deleting() {
            return Ok(true);
        }
        let agent = self.agent;
        if agent.node().is_some_and(|node| self.allocations.lock().admit(pod, &node).is_ok()) {
            return Ok(true);
        }
        // The scheduler may have seen a newer Node than the informer has, so read it from the server before rejecting
        // the pod.
        let Some(node) = agent.client.get_uncached::<Node>(&agent.node_key()).await? else { return Ok(false) };
        let Err((reason, detail)) = self.allocations.lock().admit(pod, &node) else { return Ok(true) };
        let status = json!({
            "phase": Phase::Failed,
            "reason": reason,
            "message": format!("Pod was rejected: {detail}"),
            "startTime": agent.clock.now(),
            "observedGeneration": pod.metadata.generation,
        });
        self.write_status(pod, json!({"status": status})).await?;
        agent.recorder.warning(pod.reference(), &reason, detail);
        Ok(false)
    }

    /// Carries out the actions that are due, writes the status if it has changed, and says when to sync again.
    async fn sync(&self, pod: &Arc<Pod>, admitted: &mut AdmittedPod) -> Result<Requeue> {
        let Self { agent, queue, allocations, volumes_in_use, .. } = self;
        // A pod that an earlier agent started has its volumes mounted already.
        if !pod.status.pod_ip.is_empty() {
            volumes_in_use.acquire(agent, pod).await?;
        }
        let mut certificates_due = None;
        if !admitted.certificates.is_empty() {
            // Boxing keeps this rare future from adding to the size of every pod's sync.
            certificates_due = Box::pin(admitted.certificates.sync(agent, queue, pod)).await?;
        }
        admitted.allocated.update(pod, agent, allocations, &mut admitted.history);
        let resize_error = admitted.allocated.apply(agent).await.err();
        let allocated_pod = admitted.allocated.pod.clone();
        let context = SyncContext { agent, queue, allocations, volumes_in_use };
        let (sandbox, now) = sync::run_actions(context, &allocated_pod, admitted).await?;
        let state = PodState { pod: &allocated_pod, sandbox: sandbox.as_ref(), history: &admitted.history, now };
        let mut status = pod_status(&state, self.agent.machine.internal_ip);
        admitted.allocated.report(pod, &state, &mut status, resize_error.as_deref(), agent);
        status.secondary_host_ip = self.agent.machine.secondary_ip;
        status.secondary_pod_ip = sandbox.as_ref().and_then(|sandbox| self.secondary_address(pod, sandbox.ip));
        if let Some(mut patch) = status_patch(pod, &status) {
            if agent.profile.has(Gate::InPlacePodLevelResourcesVerticalScaling) {
                admitted.allocated.add_totals(&mut patch["status"]);
            }
            self.write_status(pod, patch).await?;
        }
        let resize_retry = resize_error.map(|_| now + resize::RETRY_DELAY);
        Ok(state.next_sync_time().into_iter().chain(resize_retry).chain(certificates_due).min().into())
    }

    /// Returns the pod's address of the node's second IP family. Docker's network has only IPv4.
    fn secondary_address(&self, pod: &Pod, primary: IpAddr) -> Option<IpAddr> {
        if pod.spec.host_network {
            return self.agent.machine.secondary_ip;
        }
        match self.agent.node() {
            _ if self.agent.config.runtime.kind == RuntimeKind::Docker => None,
            Some(node) => PodSubnets::of(&node)?.secondary_address(primary),
            None => pod.status.secondary_pod_ip,
        }
    }

    async fn write_status(&self, pod: &Pod, patch: Value) -> Result<()> {
        tracing::debug!("writing the pod's status");
        let patch = Patch::strategic(patch).to_status().if_revision(pod.metadata.resource_version);
        self.agent.client.patch(&Pod::RESOURCE, &pod.key(), patch).await.map(drop)
    }

    /// Removes a terminating pod from the API. It is called only after the pod's final status is stored, so that
    /// watchers see that status.
    async fn finish_deletion(&self, pod: &Pod) -> Result<()> {
        if pod.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0) {
            let if_uid = pod.metadata.uid.clone();
            let options = DeleteOptions { grace_period_seconds: Some(0), if_uid, ..Default::default() };
            self.agent.client.delete(&Pod::RESOURCE, &pod.key(), options).await?;
        }
        Ok(())
    }
}
