//! The node's part in attaching volumes. It lists the CSI volumes of its pods in `status.volumesInUse`, which keeps them
//! from being detached, and starts a pod only once they are in `status.volumesAttached`.

use std::collections::{BTreeSet, HashMap};

use coracle_api::{ObjectKey, Result};
use coracle_client::{Backoff, Client, Patch};
use coracle_objects::csi::CSIDriver;
use coracle_objects::{Node, PersistentVolume, PersistentVolumeClaim, Pod, Resource};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::Notify;

use crate::agent::Agent;

/// The volumes that need attaching and that the node's pods use.
#[derive(Default)]
pub(super) struct VolumesInUse {
    /// The unique names of the volumes of each pod that has claims, by the pod's uid.
    by_pod: Mutex<HashMap<String, Vec<String>>>,
    changed: Notify,
}

impl VolumesInUse {
    /// Counts the volumes of a pod whose claims are bound as in use. Returns whether they can all be mounted.
    pub(super) async fn acquire(&self, agent: &Agent, pod: &Pod) -> Result<bool> {
        if pod.claims().next().is_none() {
            return Ok(true);
        }
        let Some(node) = agent.node().filter(|node| node.has_managed_attachments()) else { return Ok(true) };
        let uid = &pod.metadata.uid;
        if !self.by_pod.lock().contains_key(uid) {
            // Few pods have claims, and the box keeps this state out of every sync's future.
            let volumes = Box::pin(attachable_volumes(&agent.client, pod)).await?;
            self.by_pod.lock().insert(uid.clone(), volumes);
            self.report_soon();
        }
        Ok(self
            .by_pod
            .lock()
            .get(uid)
            .into_iter()
            .flatten()
            .all(|name| node.has_attached(name) && node.has_in_use(name)))
    }

    /// Records that the pod's volumes are unmounted.
    pub(super) fn release(&self, uid: &str) {
        if self.by_pod.lock().remove(uid).is_some() {
            self.report_soon();
        }
    }

    /// Has the Node's `volumesInUse` checked, and corrected if it is wrong.
    pub(super) fn report_soon(&self) {
        self.changed.notify_one();
    }

    /// Keeps the Node's `volumesInUse` right, and never returns.
    pub(super) async fn report(&self, agent: &Agent) {
        let mut backoff = Backoff::default();
        loop {
            self.changed.notified().await;
            let in_use: BTreeSet<String> = self.by_pod.lock().values().flatten().cloned().collect();
            let Some(node) = agent.node().filter(|node| !node.status.volumes_in_use.iter().eq(&in_use)) else {
                continue;
            };
            let patch =
                Patch::merge(json!({"status": {"volumesInUse": in_use}})).to_status().if_uid(&node.metadata.uid);
            match agent.client.patch(&Node::RESOURCE, &agent.node_key(), patch).await {
                Ok(_) => backoff.reset(),
                Err(error) => {
                    tracing::debug!(error = error.to_string(), "cannot report the volumes in use");
                    backoff.wait().await;
                    self.report_soon();
                }
            }
        }
    }
}

async fn attachable_volumes(client: &Client, pod: &Pod) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for (key, _) in pod.claims() {
        let claim = client.get_uncached::<PersistentVolumeClaim>(&key).await?;
        let Some(claim) = claim.filter(PersistentVolumeClaim::is_bound) else { continue };
        let volume = client.get_uncached::<PersistentVolume>(&ObjectKey::cluster(claim.spec.volume_name)).await?;
        let Some(id) = volume.as_ref().and_then(PersistentVolume::csi_id) else { continue };
        let driver = client.get_uncached::<CSIDriver>(&ObjectKey::cluster(id.driver)).await?;
        names.extend(id.needs_attaching(driver.as_ref()).then(|| id.unique_name()));
    }
    Ok(names)
}
