//! The scheduler's state and decisions. It turns watch events into plans, and does no I/O.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Gate, ObjectKey, Profile, Time};
use coracle_objects::csi::{CSIDriver, CSINode, CSIStorageCapacity, VolumeAttachment};
use coracle_objects::devices::{DeviceClass, DeviceTaintRule, ResourceClaim, ResourceSlice};
use coracle_objects::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, StorageClass, View};

use crate::algorithm::{FitError, check_changed_nodes, select_node};
use crate::cluster::{AssumedBinding, ClaimWrite, Cluster, NodeChange, NodeInfo, PodInfo, stable_hash};
use crate::framework::ClusterEvent;
use crate::preemption::Preemption;
use crate::queue::{QueueId, RetryReason, SchedulingQueue};
use crate::rules::volume_binding::VolumeNeeds;
use crate::rules::{self, Filters, device_claims};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(10);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);

/// The decision about one pod. The pod is not tried again until the plan is passed to [`Planner::finish`].
pub(crate) struct Plan {
    pub(crate) queue_id: QueueId,
    pub(crate) pod: Arc<Pod>,
    /// The node to name in the pod's `status.nominatedNodeName` first, because other writes come before the binding.
    pub(crate) expected_node: Option<String>,
    /// The writes to the pod's ResourceClaims, which come before the step.
    pub(crate) claim_writes: Vec<ClaimWrite>,
    pub(crate) step: Step,
}

/// The write that a plan calls for.
pub(crate) enum Step {
    /// Bind the pod to this node.
    Bind { node: String },
    /// Bind the pod's claims for the node that was chosen. The pod itself is bound in a later attempt, once they are.
    BindVolumes(Vec<AssumedBinding>),
    /// Keep room for the pod on this node while its devices meet their binding conditions. It is tried again when one of
    /// its claims changes, and at the deadline.
    AwaitDevices { node: String, deadline: Option<Time> },
    /// Report that no node fits, and delete the victims of preemption.
    Unschedulable {
        reason: &'static str,
        message: String,
        /// The pod's nominated node, or empty if it has none.
        nominated: String,
        victims: Vec<Arc<Pod>>,
    },
    /// Write nothing to the pod, because an attempt could not succeed.
    Skip,
}

#[derive(Default)]
pub(crate) struct Planner {
    /// Only pods with this `spec.schedulerName` are scheduled.
    name: String,
    pub(crate) cluster: Cluster,
    pub(crate) queue: SchedulingQueue,
    /// The server refuses to bind a pod in these namespaces, so an attempt would only keep room from other pods.
    terminating_namespaces: HashSet<String>,
    /// Where the next search of the nodes starts.
    cursor: usize,
}

impl Planner {
    pub(crate) fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub(crate) fn with_profile(mut self, profile: Profile) -> Self {
        self.cluster.profile = profile;
        self.cluster.devices.profile = profile;
        self
    }

    /// Plans the next active pod. A pod that is given a node is counted there at once, before the bind is written, so
    /// that later decisions cannot overfill the node.
    pub(crate) fn next(&mut self) -> Option<Plan> {
        let cluster = &self.cluster;
        let (queue_id, retry_reason) = (self.queue)
            .take(|example, since| check_changed_nodes(Filters::prepare_basic(example, cluster), cluster, since))?;
        let entry = self.queue.get(queue_id)?;
        let pod_info = entry.pod_info.clone();
        let since = std::mem::replace(&mut entry.tried_at_generation, self.cluster.generation());
        let mut claim_writes = Vec::new();
        let mut expected_node = None;
        let step = if self.terminating_namespaces.contains(&pod_info.pod.metadata.namespace) {
            self.set_nomination(&pod_info, None);
            self.queue.mark_unschedulable(queue_id, []);
            Step::Skip
        } else if device_claims::must_wait(&pod_info.pod, &self.cluster.devices) {
            self.queue.mark_unschedulable(queue_id, [ClusterEvent::DevicesChanged]);
            Step::Skip
        } else if let Some(write) = device_claims::clean_up(&pod_info.pod, &self.cluster.devices) {
            claim_writes.push(write);
            self.queue.activate(queue_id, RetryReason::Other);
            Step::Skip
        } else if retry_reason == RetryReason::ChangedNodes
            && let Err(events) = check_changed_nodes(Filters::prepare(&pod_info, &self.cluster), &self.cluster, since)
        {
            self.wait_for(queue_id, &pod_info.pod, events);
            self.queue.outdate_message(queue_id);
            Step::Skip
        } else {
            self.queue.clear_unschedulable(queue_id);
            match select_node(&pod_info, &self.cluster, &mut self.cursor).map(|node_info| node_info.node.clone()) {
                Ok(node) => {
                    claim_writes = device_claims::reservations(&pod_info.pod, &node, &self.cluster.devices);
                    let step =
                        match device_claims::unmet_conditions(&pod_info.pod, &claim_writes, &self.cluster.devices) {
                            Some(unmet) => {
                                self.set_nomination(&pod_info, Some(&node.metadata.name));
                                self.wait_for(queue_id, &pod_info.pod, [ClusterEvent::DevicesChanged].into());
                                Step::AwaitDevices { node: node.metadata.name.clone(), deadline: unmet.deadline }
                            }
                            None => self.assume(queue_id, &pod_info, &node),
                        };
                    let is_delayed = !claim_writes.is_empty() || !matches!(step, Step::Bind { .. });
                    if is_delayed && self.cluster.profile.has(Gate::NominatedNodeNameForExpectation) {
                        expected_node = Some(node.metadata.name.clone());
                    }
                    step
                }
                Err(mut fit_error) => {
                    claim_writes.extend(fit_error.deallocation.take());
                    self.handle_fit_error(queue_id, &pod_info, *fit_error)
                }
            }
        };
        claim_writes.iter().for_each(|write| self.cluster.devices.assume(write));
        Some(Plan { queue_id, pod: pod_info.pod.clone(), expected_node, claim_writes, step })
    }

    /// Records that a plan was carried out, or has certainly failed. After a failure, it returns how long to wait
    /// before calling [`Planner::retry`].
    pub(crate) fn finish(
        &mut self,
        Plan { queue_id, pod, claim_writes, step, .. }: &Plan,
        succeeded: bool,
    ) -> Option<Duration> {
        for claim in claim_writes.iter().map(|write| write.claim.key()) {
            let has_freed_devices = self.cluster.devices.forget(&claim);
            self.requeue_after_claim_change(&claim, has_freed_devices);
        }
        if let Step::BindVolumes(bindings) = step {
            bindings.iter().for_each(|binding| self.cluster.storage.forget_binding(binding));
            if !succeeded {
                self.queue.requeue_on(Some(ClusterEvent::StorageChanged), |_| true);
            }
        }
        let entry = self.queue.get(*queue_id)?;
        let is_bind = matches!(step, Step::Bind { .. });
        if succeeded {
            entry.failures = 0;
            // A bound pod stays in flight until the watch shows it on its node, which removes it from the queue.
            if !is_bind {
                self.queue.release(*queue_id);
            }
            return None;
        }
        let delay = MIN_RETRY_DELAY.saturating_mul(2_u32.saturating_pow(entry.failures)).min(MAX_RETRY_DELAY);
        entry.failures = entry.failures.saturating_add(1);
        self.remove_from_node(&pod.key());
        Some(delay)
    }

    /// Queues a pod again after the delay that [`Planner::finish`] returned.
    pub(crate) fn retry(&mut self, queue_id: QueueId) {
        self.queue.activate(queue_id, RetryReason::Other);
        self.queue.release(queue_id);
    }

    /// Sets a pod aside until one of `events` happens, or a node changes.
    fn wait_for(&mut self, queue_id: QueueId, pod: &Pod, mut events: BTreeSet<ClusterEvent>) {
        if self.cluster.nomination(&pod.key()).is_some() {
            events.insert(ClusterEvent::NodeChanged);
        } else if events.contains(&ClusterEvent::RelatedPodChanged) {
            events.insert(rules::topology_event(pod));
        }
        self.queue.mark_unschedulable(queue_id, events);
    }

    /// Counts a pod on the node that was chosen. If its claims must be bound first, it is only nominated there.
    fn assume(&mut self, queue_id: QueueId, pod_info: &Arc<PodInfo>, node: &Node) -> Step {
        let needs = VolumeNeeds::of(&pod_info.pod, &self.cluster.storage).ok().filter(|needs| !needs.are_all_bound());
        let Some(bindings) = needs.and_then(|needs| needs.bindings(node)) else {
            self.add_to_node(pod_info.clone(), &node.metadata.name);
            return Step::Bind { node: node.metadata.name.clone() };
        };
        self.set_nomination(pod_info, Some(&node.metadata.name));
        self.wait_for(queue_id, &pod_info.pod, [ClusterEvent::StorageChanged].into());
        bindings.iter().for_each(|binding| self.cluster.storage.assume_binding(binding));
        Step::BindVolumes(bindings)
    }

    fn handle_fit_error(
        &mut self,
        queue_id: QueueId,
        pod_info: &Arc<PodInfo>,
        FitError { message, events, rejected_by, preemption, reason, .. }: FitError,
    ) -> Step {
        let victims = match preemption {
            Preemption::NotEligible => Vec::new(),
            Preemption::NotHelpful => {
                self.set_nomination(pod_info, None);
                Vec::new()
            }
            Preemption::Planned { node, victims } => {
                self.clear_lower_nominations(&node, pod_info.priority());
                self.set_nomination(pod_info, Some(&node));
                victims
            }
        };
        let nominated = self.cluster.nomination(&pod_info.pod.key()).map_or("", NodeInfo::name).to_owned();
        if nominated.is_empty() {
            self.queue.add_to_group(queue_id, rejected_by, self.cluster.devices.now);
        }
        self.wait_for(queue_id, &pod_info.pod, events);
        Step::Unschedulable { reason, message, nominated, victims }
    }

    /// Takes their nominations on `node` from the pods of lower priority, and queues them to look for another.
    fn clear_lower_nominations(&mut self, node: &str, priority: i32) {
        let nominated_pods =
            self.cluster.named(node).map(|node_info| node_info.nominated_pods.clone()).unwrap_or_default();
        for nominated in nominated_pods.iter().filter(|nominated| nominated.priority() < priority) {
            self.set_nomination(nominated, None);
            if let Some(queue_id) = self.queue.queue_id(&nominated.pod.key()) {
                self.queue.activate(queue_id, RetryReason::Other);
            }
        }
    }

    /// Reserves room for a pending pod on `node`, and gives up any room that it had elsewhere.
    fn set_nomination(&mut self, pod_info: &Arc<PodInfo>, node: Option<&str>) {
        let before = self.cluster.clear_nomination(&pod_info.pod.key());
        if let Some(node) = node {
            self.cluster.nominate(pod_info.clone(), node);
        }
        if before.is_some() && before.as_deref() != node {
            self.requeue_after_departure(&pod_info.pod);
        }
    }

    fn add_to_node(&mut self, pod_info: Arc<PodInfo>, node: &str) {
        self.set_nomination(&pod_info, None);
        let before = self.cluster.place(pod_info.clone(), node);
        if let Some((node_id, old)) = before {
            let old_metadata = &old.pod.metadata;
            let new_metadata = &pod_info.pod.metadata;
            if self.cluster.node_info(node_id).name() == node
                && (&old.usage, &old_metadata.labels, old_metadata.is_deleting())
                    == (&pod_info.usage, &new_metadata.labels, new_metadata.is_deleting())
            {
                return;
            }
            self.requeue_after_departure(&old.pod);
        }
        self.requeue_affected_by(&pod_info.pod);
    }

    fn remove_from_node(&mut self, pod: &ObjectKey) {
        if let Some(pod_info) = self.cluster.remove(pod) {
            self.requeue_after_departure(&pod_info.pod);
        }
    }

    fn requeue_after_departure(&mut self, pod: &Pod) {
        self.queue.requeue_for_nodes(ClusterEvent::RoomFreed, self.cluster.generation());
        self.requeue_affected_by(pod);
    }

    /// A changed node is offered to the unschedulable pods at once. The pods that it cannot take get their new message
    /// only when they would in Kubernetes. Otherwise each new node would cost a search and two writes for every pod.
    fn requeue_after_node_change(&mut self, name: &str) {
        let cluster = &self.cluster;
        self.queue.requeue_for_nodes(ClusterEvent::NodeChanged, cluster.generation());
        let node_info = cluster.named(name);
        self.queue.outdate_all_messages(|group| {
            node_info.is_some_and(|it| rules::any_may_accept(group.rejected_by, &group.example, cluster, it))
        });
    }

    fn requeue_users_of(&mut self, claim: &ObjectKey) {
        self.queue.requeue_about(ClusterEvent::StorageChanged, || vec![stable_hash(claim)], |_| true);
    }

    fn requeue_after_claim_change(&mut self, claim: &ObjectKey, has_freed_devices: bool) {
        if has_freed_devices {
            self.queue.requeue_on(Some(ClusterEvent::DevicesChanged), |_| true);
        } else {
            let is_user = |pod: &Pod| pod.uses_resource_claim(claim);
            self.queue.requeue_about(ClusterEvent::DevicesChanged, || vec![stable_hash(claim)], is_user);
        }
    }

    fn requeue_affected_by(&mut self, other: &Pod) {
        let is_affected = |pod: &Pod| rules::is_affected_by(pod, other, &self.cluster);
        self.queue.requeue_about(ClusterEvent::RelatedPodChanged, || rules::subjects_of_pod(other), is_affected);
    }
}

/// The handlers of watch events. Each takes an object's latest state and whether it still exists, updates the planner's
/// copy of the cluster, and requeues the pods that the change may help.
impl Planner {
    pub(crate) fn on_pod(&mut self, pod: Arc<Pod>, exists: bool) {
        let key = pod.key();
        let is_ours = pod.spec.scheduler_name == self.name && pod.spec.scheduling_gates.is_empty();
        match pod.node() {
            Some(node) if exists && !pod.is_finished() => {
                self.queue.remove(&key);
                self.add_to_node(PodInfo::new(pod.clone()), node);
            }
            None if exists && is_ours && pod.is_active() => self.on_pending_pod(PodInfo::new(pod)),
            _ => {
                if let Some(entry) = self.queue.remove(&key) {
                    self.set_nomination(&entry.pod_info, None);
                }
                self.remove_from_node(&key);
            }
        }
    }

    fn on_pending_pod(&mut self, pod_info: Arc<PodInfo>) {
        let pod = &pod_info.pod;
        let Some(queue_id) = self.queue.queue_id(&pod.key()) else {
            self.set_nomination(
                &pod_info,
                Some(pod.status.nominated_node_name.as_str()).filter(|name| !name.is_empty()),
            );
            return self.queue.add(pod_info);
        };
        let old = self.queue.get(queue_id).map(|entry| std::mem::replace(&mut entry.pod_info, pod_info.clone()));
        let has_changed = |old: &Pod| {
            (&old.spec, &old.metadata.labels, &old.status.resource_claim_statuses)
                != (&pod.spec, &pod.metadata.labels, &pod.status.resource_claim_statuses)
                || old.status.extended_resource_claim_status != pod.status.extended_resource_claim_status
        };
        if old.is_some_and(|old| has_changed(&old.pod)) {
            self.queue.activate(queue_id, RetryReason::Other);
        }
    }

    pub(crate) fn on_node(&mut self, node: Arc<Node>, exists: bool) {
        let Some(change) = self.cluster.set_node(&node.metadata.name, exists.then(|| node.clone())) else { return };
        if change == NodeChange::Topology {
            self.queue.requeue_on(Some(ClusterEvent::TopologyChanged), |_| true);
        }
        self.requeue_after_node_change(&node.metadata.name);
    }

    pub(crate) fn on_namespace(&mut self, namespace: Arc<Namespace>, exists: bool) {
        let name = &namespace.metadata.name;
        let labels = &namespace.metadata.labels;
        if exists && namespace.metadata.is_deleting() {
            self.terminating_namespaces.insert(name.clone());
        } else if self.terminating_namespaces.remove(name) {
            self.queue.requeue_on(None, |pod| pod.metadata.namespace == *name);
        }
        if !exists {
            self.cluster.namespaces.remove(name);
        } else if self.cluster.namespaces.insert(name.clone(), labels.clone()).as_ref() != Some(labels) {
            self.queue.requeue_on(Some(ClusterEvent::RelatedPodChanged), |_| true);
        }
    }

    pub(crate) fn on_claim(&mut self, claim: Arc<PersistentVolumeClaim>, exists: bool) {
        let key = claim.key();
        let claims = &mut self.cluster.storage.claims;
        _ = if exists { claims.insert(key.clone(), claim) } else { claims.remove(&key) };
        self.requeue_users_of(&key);
    }

    pub(crate) fn on_volume(&mut self, volume: Arc<PersistentVolume>, exists: bool) {
        self.cluster.storage.set_volume(&volume.metadata.name, exists.then(|| volume.clone()));
        match volume.claim() {
            Some(claim) => self.requeue_users_of(&claim),
            None => self.queue.requeue_on(Some(ClusterEvent::StorageChanged), |_| true),
        }
    }

    pub(crate) fn on_csi_node(&mut self, node: Arc<CSINode>, exists: bool) {
        let name = node.metadata.name.clone();
        let nodes = &mut self.cluster.storage.csi_nodes;
        _ = if exists { nodes.insert(name.clone(), node) } else { nodes.remove(&name) };
        if let Some(id) = self.cluster.named(&name).map(|node_info| node_info.id) {
            self.cluster.record_change(id);
            self.requeue_after_node_change(&name);
        }
    }

    pub(crate) fn on_volume_attachment(&mut self, attachment: Arc<VolumeAttachment>, exists: bool) {
        self.cluster.storage.set_attachment(&attachment, exists);
        if !exists {
            self.queue.requeue_on(Some(ClusterEvent::RelatedPodChanged), |pod| pod.claims().next().is_some());
        }
    }

    pub(crate) fn on_resource_claim(&mut self, claim: Arc<ResourceClaim>, exists: bool) {
        let has_freed_devices = self.cluster.devices.set_claim(&claim, exists);
        self.requeue_after_claim_change(&claim.key(), has_freed_devices);
    }

    pub(crate) fn on_resource_slice(&mut self, slice: Arc<ResourceSlice>, exists: bool) {
        self.cluster.devices.set_slice(&slice, exists);
        self.queue.requeue_on(Some(ClusterEvent::DevicesChanged), |_| true);
    }

    pub(crate) fn on_device_class(&mut self, class: Arc<DeviceClass>, exists: bool) {
        let name = class.metadata.name.clone();
        let classes = &mut self.cluster.devices.classes;
        _ = if exists { classes.insert(name, class) } else { classes.remove(&name) };
        // A class that provides an extended resource also helps the pods that nodes had too little of it for.
        let event = (!self.cluster.profile.has(Gate::DRAExtendedResource)).then_some(ClusterEvent::DevicesChanged);
        self.queue.requeue_on(event, |_| true);
    }

    pub(crate) fn on_device_taint_rule(&mut self, rule: Arc<DeviceTaintRule>, exists: bool) {
        let name = rule.metadata.name.clone();
        let rules = &mut self.cluster.devices.taint_rules;
        _ = if exists { rules.insert(name, rule) } else { rules.remove(&name) };
        self.queue.requeue_on(Some(ClusterEvent::DevicesChanged), |_| true);
    }

    pub(crate) fn on_csi_driver(&mut self, driver: Arc<CSIDriver>, exists: bool) {
        let name = &driver.metadata.name;
        let drivers = &mut self.cluster.storage.drivers_with_capacity;
        _ = if exists && driver.spec.storage_capacity { drivers.insert(name.clone()) } else { drivers.remove(name) };
        self.queue.requeue_on(Some(ClusterEvent::StorageChanged), |_| true);
    }

    pub(crate) fn on_storage_capacity(&mut self, capacity: Arc<CSIStorageCapacity>, exists: bool) {
        self.cluster.storage.set_capacity(&capacity, exists);
        self.queue.requeue_on(Some(ClusterEvent::StorageChanged), |_| true);
    }

    pub(crate) fn on_storage_class(&mut self, class: Arc<StorageClass>, exists: bool) {
        let name = class.metadata.name.clone();
        let classes = &mut self.cluster.storage.classes;
        _ = if exists { classes.insert(name, class) } else { classes.remove(&name) };
        self.queue.requeue_on(Some(ClusterEvent::StorageChanged), |_| true);
    }
}
