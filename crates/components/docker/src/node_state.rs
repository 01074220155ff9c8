//! The state that the runtime of one node shares with its background tasks.

use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, ensure};
use coracle_agent::RuntimeConfig;
use coracle_agent::runtime::ClusterInfo;
use coracle_api::{Clock, ObjectKey};
use coracle_client::{Client, EventRecorder, Informer, WorkQueue};
use coracle_objects::{Node, Pod, Resource, View};

use crate::engine::Engine;
use crate::node_setup::Site;
use crate::pod_spec::Manifest;
use crate::proxy::{EndpointSlice, Service};

/// What the runtime's background tasks need too.
pub(crate) struct Shared {
    pub(crate) engine: Engine,
    pub(crate) client: Client,
    pub(crate) clock: Clock,
    pub(crate) recorder: EventRecorder,
    pub(crate) node: String,
    pub(crate) cluster: Arc<ClusterInfo>,
    pub(crate) config: RuntimeConfig,
    pub(crate) nodes: Informer<Node>,
    pub(crate) pods: Informer<Pod>,
    pub(crate) services: Informer<Service>,
    pub(crate) slices: Informer<EndpointSlice>,
    pub(crate) site: OnceLock<Site>,
    pub(crate) looks: OnceLock<WorkQueue>,
}

impl Shared {
    pub(crate) fn site(&self) -> anyhow::Result<&Site> {
        self.site.get().context("the node has no network yet")
    }

    /// Asks for a look at the pod.
    pub(crate) fn wake(&self, pod: &ObjectKey) {
        if let Some(queue) = self.looks.get().filter(|_| !pod.name.is_empty()) {
            queue.add(pod.clone());
        }
    }

    pub(crate) async fn manifest(&self, pod: &Pod) -> anyhow::Result<Manifest> {
        let object = self.client.get(&Pod::RESOURCE, &pod.key()).await?;
        ensure!(object.uid == pod.metadata.uid, "the pod was replaced");
        Ok(serde_json::from_value(object.value()?["spec"].take())?)
    }
}
