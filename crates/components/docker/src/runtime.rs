//! Real containers, in a Docker engine that other nodes and other clusters may share.
//!
//! A pod is a sandbox container, which holds its address and its volumes, and a container for each run. Docker's labels
//! say whose they are, so a new agent finds them again.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, ensure};
use coracle_agent::RuntimeConfig;
use coracle_agent::runtime::{ClusterInfo, NodeContext, Pull, Runtime, RuntimeFuture, Sandbox};
use coracle_api::{ObjectKey, Time};
use coracle_client::WorkQueue;
use coracle_objects::Pod;
use coracle_objects::pod::Container;
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use parking_lot::Mutex;

use crate::engine::{CONTAINER, Engine, NODE, RESTARTS, UID, found, label};
use crate::image_pull;
use crate::node_setup::Site;
use crate::node_state::Shared;
use crate::pod_worker::{Guest, Tenant};

pub(crate) struct DockerRuntime {
    pub(crate) shared: Arc<Shared>,
    /// By the pod's uid.
    tenants: Mutex<HashMap<String, Tenant>>,
}

impl DockerRuntime {
    pub(crate) async fn connect(
        config: RuntimeConfig,
        cluster: Arc<ClusterInfo>,
        node: NodeContext<'_>,
    ) -> anyhow::Result<Self> {
        let NodeContext { context, node_name: node, nodes, pods } = node;
        let shared = Shared {
            engine: Engine::connect(&cluster.authority).await?,
            client: context.client.clone(),
            clock: context.clock.clone(),
            recorder: context.recorder("kubelet", node),
            node: node.to_owned(),
            cluster,
            config,
            nodes,
            pods,
            services: context.informers.of(),
            slices: context.informers.of(),
            site: OnceLock::new(),
            looks: OnceLock::new(),
        };
        Ok(Self { shared: Arc::new(shared), tenants: Mutex::default() })
    }

    pub(crate) fn with_tenant<T>(
        &self,
        pod: &Pod,
        act: impl FnOnce(&mut Tenant) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        act(self.tenants.lock().get_mut(&pod.metadata.uid).context("the pod has no sandbox")?)
    }

    async fn look(&self, pod: &Pod) -> anyhow::Result<Option<Sandbox>> {
        let uid = &pod.metadata.uid;
        let mut observed = self.shared.observe(uid).await?;
        let Some(holder) = observed.sandbox else {
            self.tenants.lock().remove(uid);
            return Ok(None);
        };
        if self.tenants.lock().get(uid).is_none_or(|tenant| tenant.guest.sandbox != holder.id) {
            let mut guest = Guest::new(&self.shared, pod, self.shared.manifest(pod).await?, &holder);
            guest.is_adopted = observed.runs.iter().any(|run| run.started_at >= holder.since);
            self.tenants.lock().insert(uid.clone(), Tenant::new(guest, pod));
        }
        let guest = self.with_tenant(pod, |tenant| Ok(tenant.guest.clone()))?;
        guest.add_messages(&mut observed.runs).await;
        let runs = self.with_tenant(pod, |tenant| tenant.runs(pod, &observed.runs, holder.since))?;
        Ok(Some(Sandbox { ip: holder.ip, runs, next_change: None, eviction: guest.eviction.get().cloned() }))
    }

    /// Keeps the run before the new one, for its logs.
    async fn run(&self, pod: &Pod, container: &Container) -> anyhow::Result<()> {
        let (guest, restarts) = self.with_tenant(pod, |it| Ok((it.guest.clone(), it.next_restarts(container))))?;
        // The sandbox may be from an agent with other flags.
        self.shared.admit(&guest.manifest).await?;
        guest.furnish().await?;
        let Shared { engine, node, .. } = &*self.shared;
        for old in engine.containers(&[(NODE, node), (UID, &guest.uid), (CONTAINER, &container.name)]).await? {
            if label(&old.labels, RESTARTS).parse() != Ok(restarts - 1) {
                engine.remove(&old.id.unwrap_or_default()).await?;
            }
        }
        let id = guest.launch(pod, container, restarts).await?;
        self.with_tenant(pod, |tenant| tenant.attend(pod, container, id, None))
    }
}

impl Runtime for DockerRuntime {
    fn version(&self) -> &str {
        &self.shared.engine.version
    }

    fn prepare(&self) -> RuntimeFuture<'_, Option<IpAddr>> {
        Box::pin(async {
            let (shared, key) = (&self.shared, ObjectKey::cluster(&self.shared.node));
            let subnet = shared.nodes.wait_for(|nodes| nodes.get(&key)?.spec.pod_cidr.parse().ok()).await;
            let site = Site::build(shared, subnet).await?;
            Ok(Some(shared.site.get_or_init(|| site).plan.node.into()))
        })
    }

    fn reserved_addresses(&self) -> Vec<IpAddr> {
        self.shared.site.get().iter().flat_map(|site| site.plan.reserved()).map(IpAddr::V4).collect()
    }

    fn attend(&self, looks: WorkQueue) -> BoxFuture<'_, ()> {
        self.shared.looks.get_or_init(|| looks);
        Box::pin(async {
            if let Ok(site) = self.shared.site() {
                tokio::join!(site.serve(&self.shared), self.shared.follow_events(), self.shared.sweep());
            }
        })
    }

    fn complaints(&self, _: &Pod) -> Vec<String> {
        Vec::new()
    }

    fn inspect<'a>(&'a self, pod: &'a Pod) -> RuntimeFuture<'a, Option<Sandbox>> {
        self.look(pod).boxed()
    }

    fn create_sandbox<'a>(&'a self, pod: &'a Pod, ip: IpAddr) -> RuntimeFuture<'a> {
        Box::pin(async move {
            let manifest = self.shared.manifest(pod).await?;
            self.shared.admit(&manifest).await?;
            self.shared.create_sandbox(pod, &manifest, ip).await
        })
    }

    fn has_image<'a>(&'a self, container: &'a Container) -> RuntimeFuture<'a, bool> {
        Box::pin(async move {
            ensure!(image_pull::is_name(&container.image), "that is not the name of an image");
            Ok(found(self.shared.engine.api.inspect_image(&container.image).await)?.is_some())
        })
    }

    fn pull<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a, Pull> {
        let pull = |tenant: &mut Tenant| {
            ensure!(image_pull::is_name(&container.image), "that is not the name of an image");
            tenant.pull(container)
        };
        ready(self.with_tenant(pod, pull)).boxed()
    }

    fn start<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> RuntimeFuture<'a> {
        self.run(pod, container).boxed()
    }

    fn stop<'a>(&'a self, pod: &'a Pod, container: &'a Container, kill_at: Time) -> RuntimeFuture<'a> {
        let stop = |tenant: &mut Tenant| {
            tenant.stop(container, kill_at);
            Ok(())
        };
        ready(self.with_tenant(pod, stop)).boxed()
    }

    fn retire<'a>(&'a self, uid: &'a str) -> RuntimeFuture<'a> {
        self.tenants.lock().remove(uid);
        self.shared.halt(uid).boxed()
    }

    fn remove<'a>(&'a self, uid: &'a str) -> RuntimeFuture<'a> {
        self.tenants.lock().remove(uid);
        Box::pin(async move { self.shared.engine.remove_all(&[(NODE, &self.shared.node), (UID, uid)]).await })
    }
}
