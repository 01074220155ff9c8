//! The attach/detach controller. It keeps a VolumeAttachment for each CSI volume on each node whose pods need it, and
//! lists the attached volumes in the node's status.
//!
//! A key is a volume's unique name, because a volume that only one node may have needs a decision over all nodes.

mod caches;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use coracle_api::{Clock, ObjectKey, Result, Time};
use coracle_client::{EventRecorder, Requeue, WorkQueue};
use coracle_objects::csi::{VolumeAttachment, VolumeId};
use coracle_objects::node::AttachedVolume;
use coracle_objects::{PersistentVolume, Resource};
use parking_lot::Mutex;
use serde_json::json;

use self::caches::{Caches, Demand};
use crate::setup::{Setup, WORKERS};

const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";
/// How long an attacher may take before the pods get an event.
const ATTACH_TIMEOUT_SECONDS: i64 = 120;
/// How long a node that is not ready may take to unmount a volume before it is detached anyway.
const UNMOUNT_TIMEOUT_SECONDS: i64 = 360;

/// What the controller remembers about one volume.
#[derive(Default)]
struct VolumeState {
    /// The nodes to which the volume is or may be attached.
    nodes: BTreeMap<String, NodeState>,
    /// The uids of the pods that were warned, each with the message. A warning is not repeated while it applies.
    warnings: HashSet<(String, String)>,
}

#[derive(Default)]
struct NodeState {
    /// Whether the volume was in the node's `volumesInUse` when the node was last seen.
    is_mounted: bool,
    /// Since when no pod on the node needs the volume.
    unneeded_since: Option<Time>,
}

struct AttachDetachController {
    caches: Caches,
    queue: WorkQueue,
    clock: Clock,
    recorder: EventRecorder,
    /// The state of each volume, by its unique name. A worker takes the entry out while it reconciles the volume.
    volumes: Mutex<HashMap<String, VolumeState>>,
}

/// Returns the key of the VolumeAttachment for a volume on a node. Drivers and kubelets compute the same name.
pub(super) fn attachment_key(volume: VolumeId, node: &str) -> ObjectKey {
    let digest = ring::digest::digest(&ring::digest::SHA256, [volume.handle, volume.driver, node].concat().as_bytes());
    let mut name = "csi-".to_owned();
    digest.as_ref().iter().for_each(|byte| _ = write!(name, "{byte:02x}"));
    ObjectKey::cluster(name)
}

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let queue = context.queue("attachdetach");
    let caches = Caches::new(context);
    let _subscriptions = caches.subscribe(&queue);
    caches.wait_for_sync().await;
    let mut volumes = HashMap::<_, VolumeState>::new();
    for node in caches.nodes.all().iter().filter(|node| node.has_managed_attachments()) {
        for attached in &node.status.volumes_attached {
            volumes.entry(attached.name.clone()).or_default().nodes.entry(node.metadata.name.clone()).or_default();
            queue.add(ObjectKey::cluster(&attached.name));
        }
    }
    let recorder = context.recorder("attachdetach-controller", "");
    let controller = AttachDetachController {
        caches,
        queue: queue.clone(),
        clock: context.clock.clone(),
        recorder,
        volumes: volumes.into(),
    };
    queue.run(WORKERS, |key| controller.reconcile(key)).await;
}

fn allows_several_nodes(volume: &PersistentVolume) -> bool {
    volume.spec.access_modes.iter().any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany")
}

impl AttachDetachController {
    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        let Some(id) = VolumeId::from_unique_name(&key.name) else { return Ok(Requeue::OnChange) };
        let mut state = self.volumes.lock().remove(&key.name).unwrap_or_default();
        let outcome = self.sync_volume(id, &mut state).await;
        if !state.nodes.is_empty() {
            self.volumes.lock().insert(key.name, state);
        }
        outcome
    }

    async fn sync_volume(&self, id: VolumeId<'_>, state: &mut VolumeState) -> Result<Requeue> {
        let demands = self.caches.demands(id);
        self.queue.pace(&ObjectKey::cluster(id.unique_name()), demands.values().map(|demand| demand.pods.len()).sum());
        for node in self.caches.nodes_with_attachment(id) {
            state.nodes.entry(node).or_default();
        }
        let mut deadlines = Vec::new();
        for (name, node_state) in &mut state.nodes {
            if let Some(node) = self.caches.nodes.get(&ObjectKey::cluster(name)) {
                node_state.is_mounted = node.has_in_use(&id.unique_name());
            }
            if demands.contains_key(name) {
                node_state.unneeded_since = None;
            } else {
                deadlines.extend(self.detach(id, name, node_state).await?);
            }
        }
        state.nodes.retain(|node, _| self.attachment(id, node).is_some() || self.is_listed(id, node));

        let mut warnings = HashSet::new();
        for (node, demand) in &demands {
            let name = &demand.volume.metadata.name;
            let failure = |why: &str| Some(format!("AttachVolume.Attach failed for volume {name:?} : {why}"));
            let warning = match self.attachment(id, node) {
                Some(attachment) if attachment.metadata.is_deleting() => {
                    self.set_listed(id, node, false).await?;
                    None
                }
                Some(attachment) if attachment.status.attached => {
                    self.report_attached(id, node, demand).await?;
                    None
                }
                Some(attachment) => {
                    let deadline = attachment.metadata.creation_timestamp.plus_seconds(ATTACH_TIMEOUT_SECONDS);
                    match &attachment.status.attach_error {
                        Some(error) => failure(&error.message),
                        None if deadline <= self.clock.now() => {
                            failure(&format!("timed out waiting for external-attacher of {} CSI driver", id.driver))
                        }
                        None => {
                            deadlines.push(deadline);
                            None
                        }
                    }
                }
                None if !allows_several_nodes(&demand.volume) && state.nodes.keys().any(|other| other != node) => {
                    Some(multi_attach_error(node, demand, &demands))
                }
                None => {
                    state.nodes.entry(node.clone()).or_default();
                    self.attach(id, node, name).await?;
                    None
                }
            };
            let Some(message) = warning else { continue };
            for pod in &demand.pods {
                let warning = (pod.metadata.uid.clone(), message.clone());
                if !state.warnings.contains(&warning) {
                    self.recorder.warning(pod.reference(), "FailedAttachVolume", &message);
                }
                warnings.insert(warning);
            }
        }
        state.warnings = warnings;
        Ok(deadlines.into_iter().min().into())
    }

    fn attachment(&self, id: VolumeId, node: &str) -> Option<Arc<VolumeAttachment>> {
        self.caches.attachments.get(&attachment_key(id, node))
    }

    async fn attach(&self, id: VolumeId<'_>, node: &str, volume: &str) -> Result<()> {
        let attachment = json!({
            "metadata": {"name": attachment_key(id, node).name},
            "spec": {"attacher": id.driver, "nodeName": node, "source": {"persistentVolumeName": volume}},
        });
        self.caches.attachments.create("", &attachment).await.map(drop)
    }

    async fn report_attached(&self, id: VolumeId<'_>, node: &str, demand: &Demand) -> Result<()> {
        if !self.is_listed(id, node) {
            self.set_listed(id, node, true).await?;
            let message = format!("AttachVolume.Attach succeeded for volume {:?} ", demand.volume.metadata.name);
            demand
                .pods
                .iter()
                .for_each(|pod| self.recorder.normal(pod.reference(), "SuccessfulAttachVolume", &message));
        }
        Ok(())
    }

    /// Detaches a volume that no pod on the node needs, unless it is still mounted there. Returns when to stop waiting
    /// for that.
    async fn detach(&self, id: VolumeId<'_>, name: &str, state: &mut NodeState) -> Result<Option<Time>> {
        let now = self.clock.now();
        let deadline = state.unneeded_since.get_or_insert(now).plus_seconds(UNMOUNT_TIMEOUT_SECONDS);
        let node = self.caches.nodes.get(&ObjectKey::cluster(name));
        let is_out_of_service = node.iter().flat_map(|node| &node.spec.taints).any(|it| it.key == OUT_OF_SERVICE_TAINT);
        if state.is_mounted && !is_out_of_service {
            if node.is_some_and(|node| node.is_ready()) {
                return Ok(None);
            }
            if now < deadline {
                return Ok(Some(deadline));
            }
        }
        // The status changes first, or the node could mount a volume that is being detached.
        self.set_listed(id, name, false).await?;
        if let Some(attachment) = self.attachment(id, name).filter(|attachment| !attachment.metadata.is_deleting()) {
            self.caches.attachments.delete(&attachment).await?;
        }
        Ok(None)
    }

    /// Returns whether the volume is in the node's `volumesAttached`.
    fn is_listed(&self, id: VolumeId, node: &str) -> bool {
        self.caches.nodes.get(&ObjectKey::cluster(node)).is_some_and(|node| node.has_attached(&id.unique_name()))
    }

    async fn set_listed(&self, id: VolumeId<'_>, node: &str, is_listed: bool) -> Result<()> {
        let name = id.unique_name();
        let node = self.caches.nodes.get(&ObjectKey::cluster(node));
        let Some(node) = node.filter(|node| node.has_attached(&name) != is_listed) else { return Ok(()) };
        let mut attached = node.status.volumes_attached.clone();
        attached.retain(|each| each.name != name);
        attached.extend(is_listed.then_some(AttachedVolume { name, device_path: String::new() }));
        self.caches.nodes.merge_patch_status(&node, json!({"status": {"volumesAttached": attached}})).await.map(drop)
    }
}

/// Describes why a volume cannot be attached to `node`. It names only pods of the namespace that will see the event.
fn multi_attach_error(node: &str, demand: &Demand, demands: &BTreeMap<String, Demand>) -> String {
    let others = demands.iter().filter(|(other, _)| *other != node).flat_map(|(_, other)| &other.pods);
    let visible =
        others.filter(|other| demand.pods.iter().all(|pod| pod.metadata.namespace == other.metadata.namespace));
    let names: Vec<&str> = visible.map(|pod| pod.metadata.name.as_str()).collect();
    let why = if names.is_empty() {
        "Volume is already exclusively attached to one node and can't be attached to another".to_owned()
    } else {
        format!("Volume is already used by pod(s) {}", names.join(", "))
    };
    format!("Multi-Attach error for volume {:?} {why}", demand.volume.metadata.name)
}
