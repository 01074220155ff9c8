//! Removes what a pod, or a whole cluster, has in Docker. Everything is found by the cluster's label, so nothing else
//! is touched.

use std::collections::{BTreeSet, HashMap};

use bollard::models::NetworkDisconnectRequest;
use bollard::query_parameters::{
    ListContainersOptions, ListImagesOptions, ListNetworksOptions, ListVolumesOptions, RemoveImageOptions,
    RemoveVolumeOptions,
};
use futures::{StreamExt, TryStreamExt, stream};

use crate::engine::{Engine, error_message, ignore_not_found};
use crate::labels::{CONTAINER, NODE, PERSISTENT_VOLUME, SANDBOX_IMAGE_OF, UID, label};
use crate::node_state::NodeState;
use crate::sandbox_container;

const MAX_CONCURRENT_REMOVALS: usize = 8;
/// How often the removal of a cluster is repeated while Docker still has some of its containers.
const MAX_CLEAN_UP_RETRIES: usize = 8;

/// What becomes of the data of PersistentVolumes when a cluster is removed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ClaimData {
    Keep,
    Remove,
}

fn single_filter(key: &str, value: String) -> Option<HashMap<String, Vec<String>>> {
    Some([(key.to_owned(), vec![value])].into())
}

/// Lists the cluster's volumes that have these labels.
pub(crate) async fn list_volumes(
    engine: &Engine,
    labels: &[(&str, &str)],
) -> anyhow::Result<Vec<bollard::models::Volume>> {
    let listed = engine.api.list_volumes(Some(ListVolumesOptions { filters: engine.filter(labels) })).await;
    Ok(listed.map_err(error_message)?.volumes.unwrap_or_default())
}

/// Removes the containers and the pods' volumes that have these labels.
pub(crate) async fn remove_all(engine: &Engine, labels: &[(&str, &str)]) -> anyhow::Result<()> {
    let ids: Vec<String> =
        engine.list_containers(labels).await?.into_iter().filter_map(|container| container.id).collect();
    stream::iter(ids)
        .map(Ok)
        .try_for_each_concurrent(MAX_CONCURRENT_REMOVALS, |id| async move { engine.remove(&id).await })
        .await?;
    remove_volumes(engine, labels, ClaimData::Keep).await
}

async fn remove_volumes(engine: &Engine, labels: &[(&str, &str)], claim_data: ClaimData) -> anyhow::Result<()> {
    let volumes = list_volumes(engine, labels).await?.into_iter();
    for volume in volumes.filter(|it| claim_data == ClaimData::Remove || !it.labels.contains_key(PERSISTENT_VOLUME)) {
        ignore_not_found(engine.api.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await)?;
    }
    Ok(())
}

async fn remove_cluster(engine: &Engine, claim_data: ClaimData) -> anyhow::Result<()> {
    remove_all(engine, &[]).await?;
    remove_volumes(engine, &[], claim_data).await?;
    for network in engine.api.list_networks(Some(ListNetworksOptions { filters: engine.filter(&[]) })).await? {
        let name = network.name.unwrap_or_default();
        // Disconnect the agents that run in containers. A stopped one could not start again if it still named the
        // network.
        let connected =
            ListContainersOptions { all: true, filters: single_filter("network", name.clone()), ..Default::default() };
        for container in
            engine.api.list_containers(Some(connected)).await?.into_iter().filter_map(|container| container.id)
        {
            let request = NetworkDisconnectRequest { container, force: Some(true) };
            // The container may be exiting. If it stays connected, removing the network fails and reports that.
            let _ = engine.api.disconnect_network(&name, request).await;
        }
        ignore_not_found(engine.api.remove_network(&name).await)?;
    }
    let sandbox_images = ListImagesOptions {
        filters: single_filter("label", format!("{SANDBOX_IMAGE_OF}={}", engine.cluster)),
        ..Default::default()
    };
    for image in engine.api.list_images(Some(sandbox_images)).await? {
        ignore_not_found(engine.api.remove_image(&image.id, None::<RemoveImageOptions>, None).await)?;
    }
    Ok(())
}

/// Removes the containers, volumes, network and images that the agents of the cluster with this CA certificate created.
pub(crate) async fn clean_up(authority: &str, claim_data: ClaimData) -> anyhow::Result<()> {
    let engine = Engine::connect(authority).await?;
    let mut backoff = coracle_client::Backoff::default();
    // Docker may still be carrying out the last requests of agents that have just stopped.
    for _ in 0..MAX_CLEAN_UP_RETRIES {
        if remove_cluster(&engine, claim_data).await.is_ok() && engine.list_containers(&[]).await?.is_empty() {
            return Ok(());
        }
        backoff.wait().await;
    }
    remove_cluster(&engine, claim_data).await
}

/// Removes what is left of the pods that no longer exist on this node, and the sandboxes of those that have finished.
pub(crate) async fn remove_orphans(node_state: &NodeState) -> anyhow::Result<()> {
    let node_labels = [(NODE, node_state.node_name.as_str())];
    let containers = node_state.engine.list_containers(&node_labels).await?;
    let volumes = list_volumes(&node_state.engine, &node_labels).await?;
    let mut uids: BTreeSet<&str> = containers.iter().map(|container| label(&container.labels, UID)).collect();
    uids.extend(volumes.iter().filter_map(|volume| volume.labels.get(UID)).map(String::as_str));
    // Read the pods after listing Docker. A pod is in the informer before anything is created for it, so in this order
    // a new pod is never taken for an orphan.
    let pods = node_state.pods.all();
    for uid in uids.into_iter().filter(|uid| !uid.is_empty() && pods.iter().all(|pod| pod.metadata.uid != *uid)) {
        remove_all(&node_state.engine, &[(NODE, &node_state.node_name), (UID, uid)]).await?;
    }
    for sandbox in containers.iter().filter(|container| label(&container.labels, CONTAINER).is_empty()) {
        let uid = label(&sandbox.labels, UID);
        if pods.iter().any(|pod| pod.metadata.uid == uid && pod.is_finished()) {
            sandbox_container::stop_sandbox(node_state, uid).await?;
        }
    }
    Ok(())
}
