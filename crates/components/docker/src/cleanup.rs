//! Removing what a pod, or a whole cluster, has in Docker. Everything is found by the cluster's label.

use std::collections::{BTreeSet, HashMap};

use bollard::models::NetworkDisconnectRequest;
use bollard::query_parameters::{
    ListContainersOptions, ListImagesOptions, ListNetworksOptions, ListVolumesOptions, RemoveImageOptions,
    RemoveVolumeOptions,
};
use futures::{StreamExt, TryStreamExt, stream};

use crate::engine::{CONTAINER, Engine, NODE, UID, found, label, plain};
use crate::node_state::Shared;
use crate::sandbox_image::IMAGE_OF;

const AT_ONCE: usize = 8;

fn only(key: &str, value: String) -> Option<HashMap<String, Vec<String>>> {
    Some([(key.to_owned(), vec![value])].into())
}

impl Engine {
    async fn volumes(&self, labels: &[(&str, &str)]) -> anyhow::Result<Vec<bollard::models::Volume>> {
        let listed = self.api.list_volumes(Some(ListVolumesOptions { filters: self.filter(labels) })).await;
        Ok(listed.map_err(plain)?.volumes.unwrap_or_default())
    }

    /// Removes the containers and the volumes that have these labels.
    pub(crate) async fn remove_all(&self, labels: &[(&str, &str)]) -> anyhow::Result<()> {
        let ids: Vec<String> =
            self.containers(labels).await?.into_iter().filter_map(|container| container.id).collect();
        stream::iter(ids).map(Ok).try_for_each_concurrent(AT_ONCE, |id| async move { self.remove(&id).await }).await?;
        for volume in self.volumes(labels).await? {
            found(self.api.remove_volume(&volume.name, None::<RemoveVolumeOptions>).await)?;
        }
        Ok(())
    }

    async fn remove_cluster(&self) -> anyhow::Result<()> {
        self.remove_all(&[]).await?;
        for network in self.api.list_networks(Some(ListNetworksOptions { filters: self.filter(&[]) })).await? {
            let name = network.name.unwrap_or_default();
            // An agent's stopped container could not start again if it still named the network.
            let joined =
                ListContainersOptions { all: true, filters: only("network", name.clone()), ..Default::default() };
            for container in self.api.list_containers(Some(joined)).await?.into_iter().filter_map(|it| it.id) {
                let request = NetworkDisconnectRequest { container, force: Some(true) };
                // It may be on its way out. If it stays, the network's removal says so.
                let _ = self.api.disconnect_network(&name, request).await;
            }
            found(self.api.remove_network(&name).await)?;
        }
        let made =
            ListImagesOptions { filters: only("label", format!("{IMAGE_OF}={}", self.cluster)), ..Default::default() };
        for image in self.api.list_images(Some(made)).await? {
            found(self.api.remove_image(&image.id, None::<RemoveImageOptions>, None).await)?;
        }
        Ok(())
    }
}

/// Removes every container, volume, network and image that the agents of the cluster with this authority made.
pub(crate) async fn clean_up(authority: &str) -> anyhow::Result<()> {
    let (engine, mut backoff) = (Engine::connect(authority).await?, coracle_client::Backoff::default());
    // Docker may still be carrying out the last requests of agents that have just stopped.
    for _ in 0..8 {
        if engine.remove_cluster().await.is_ok() && engine.containers(&[]).await?.is_empty() {
            return Ok(());
        }
        backoff.wait().await;
    }
    engine.remove_cluster().await
}

impl Shared {
    /// Removes what is left of pods that are no longer the node's, and the sandboxes of those that have finished.
    pub(crate) async fn remove_orphans(&self) -> anyhow::Result<()> {
        let own = [(NODE, self.node.as_str())];
        let (containers, volumes) = (self.engine.containers(&own).await?, self.engine.volumes(&own).await?);
        let mut uids: BTreeSet<&str> = containers.iter().map(|container| label(&container.labels, UID)).collect();
        uids.extend(volumes.iter().filter_map(|volume| volume.labels.get(UID)).map(String::as_str));
        // Read last: a pod is in the cache before anything is made for it.
        let pods = self.pods.all();
        for uid in uids.into_iter().filter(|uid| !uid.is_empty() && pods.iter().all(|pod| pod.metadata.uid != *uid)) {
            self.engine.remove_all(&[(NODE, &self.node), (UID, uid)]).await?;
        }
        for sandbox in containers.iter().filter(|container| label(&container.labels, CONTAINER).is_empty()) {
            let uid = label(&sandbox.labels, UID);
            if pods.iter().any(|pod| pod.metadata.uid == uid && pod.is_finished()) {
                self.halt(uid).await?;
            }
        }
        Ok(())
    }
}
