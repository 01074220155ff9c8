//! Answers VolumeAttachments in place of a CSI driver's attacher.
//!
//! It answers those of the simulated driver. It also answers for a driver that has no CSIDriver object, if an agent is
//! waiting for the volume: no such driver is installed, so the pod would otherwise never start.

use coracle_api::ObjectKey;
use coracle_client::{Context, Requeue};
use coracle_objects::Node;
use coracle_objects::csi::{CSIDriver, SIMULATED_DRIVER, VolumeAttachment, VolumeId};
use coracle_objects::node::REGISTERED_BY_ANNOTATION;
use serde_json::json;

use super::attach_detach::attachment_key;
use super::binder::keys;
use super::enqueue_related;
use crate::cached_client::CachedClient;
use crate::requests::ignore_not_found;
use crate::setup::WORKERS;

/// Returns the VolumeAttachments of the volumes that the node's agent uses or is waiting for.
fn wanted_by_agent(node: &Node) -> Vec<ObjectKey> {
    let volumes = node.status.volumes_in_use.iter().filter_map(|name| VolumeId::from_unique_name(name));
    let volumes = volumes.filter(|_| node.metadata.annotations.contains_key(REGISTERED_BY_ANNOTATION));
    volumes.map(|volume| attachment_key(volume, &node.metadata.name)).collect()
}

pub(super) async fn run(context: &Context) {
    let attachments = &CachedClient::<VolumeAttachment>::new(context);
    let drivers = &CachedClient::<CSIDriver>::new(context);
    let nodes = &CachedClient::<Node>::new(context);
    let queue = context.queue("attaching");
    let _subscriptions = [
        attachments.enqueue_changes(&queue),
        enqueue_related(nodes, &queue, wanted_by_agent),
        enqueue_related(drivers, &queue, {
            let attachments = attachments.clone();
            move |_| keys(attachments.all())
        }),
    ];
    drivers.wait_for_sync().await;
    let reconcile = |key| async move {
        let Some(attachment) = attachments.get(&key) else { return Ok(Requeue::OnChange) };
        let spec = &attachment.spec;
        let is_awaited = || {
            drivers.get(&ObjectKey::cluster(&spec.attacher)).is_none()
                && nodes.get(&ObjectKey::cluster(&spec.node_name)).is_some_and(|it| wanted_by_agent(&it).contains(&key))
        };
        let is_open = !attachment.status.attached && !attachment.metadata.is_deleting();
        if is_open && (spec.attacher == SIMULATED_DRIVER || is_awaited()) {
            let status = json!({"status": {"attached": true, "attachError": null}});
            ignore_not_found(attachments.merge_patch_status(&attachment, status).await)?;
        }
        Ok(Requeue::OnChange)
    };
    queue.run(WORKERS, reconcile).await;
}
