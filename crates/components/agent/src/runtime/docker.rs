//! Real containers, in a Docker engine that other nodes and other clusters may share.
//!
//! A pod is a sandbox container, which holds its address and its volumes, and a container for each run. Docker's labels
//! say whose they are, so a new agent finds them again.

mod action;
mod admission;
mod console;
mod container;
mod data;
mod downward;
mod engine;
mod environment;
mod events;
mod eviction;
mod exec;
mod features;
mod isolation;
mod logs;
mod manifest;
mod network;
mod observe;
mod policy;
mod program;
mod pull;
mod removal;
mod sandbox;
mod site;
mod supervisor;
mod tenant;
mod termination;
mod volumes;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, ensure};
use coracle_api::{Clock, ObjectKey, Time};
use coracle_client::{Client, Context, Informer, Queue, Recorder};
use coracle_objects::pod::Container;
use coracle_objects::{Node, Pod, Resource, View};
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use parking_lot::Mutex;

pub use self::engine::find_docker;
use self::engine::{CONTAINER, Engine, NODE, RESTARTS, UID, found, label};
use self::manifest::Manifest;
pub use self::network::reserve_network;
pub use self::removal::clean_up;
use self::site::Site;
use self::tenant::{Guest, Tenant};
use super::{Call, Pull, Runtime, Sandbox};
use crate::proxy::{EndpointSlice, Service};
use crate::{Cluster, Config};

pub(crate) struct Docker {
    shared: Arc<Shared>,
    /// By the pod's uid.
    tenants: Mutex<HashMap<String, Tenant>>,
}

/// What the runtime's background tasks need too.
struct Shared {
    engine: Engine,
    client: Client,
    clock: Clock,
    recorder: Recorder,
    node: String,
    cluster: Arc<Cluster>,
    config: Config,
    nodes: Informer<Node>,
    pods: Informer<Pod>,
    services: Informer<Service>,
    slices: Informer<EndpointSlice>,
    site: OnceLock<Site>,
    looks: OnceLock<Queue>,
}

impl Shared {
    fn site(&self) -> anyhow::Result<&Site> {
        self.site.get().context("the node has no network yet")
    }

    /// Asks for a look at the pod.
    fn wake(&self, pod: &ObjectKey) {
        if let Some(queue) = self.looks.get().filter(|_| !pod.name.is_empty()) {
            queue.add(pod.clone());
        }
    }

    async fn manifest(&self, pod: &Pod) -> anyhow::Result<Manifest> {
        let object = self.client.get(&Pod::RESOURCE, &pod.key()).await?;
        ensure!(object.uid == pod.metadata.uid, "the pod was replaced");
        Ok(serde_json::from_value(object.value()?["spec"].take())?)
    }
}

impl Docker {
    /// `nodes` and `pods` are the node's own.
    pub(crate) async fn connect(
        context: &Context,
        config: &Config,
        node: &str,
        nodes: Informer<Node>,
        pods: Informer<Pod>,
    ) -> anyhow::Result<Self> {
        let cluster = config.cluster.clone().context("the Docker runtime was not told about the cluster")?;
        let shared = Shared {
            engine: Engine::connect(&cluster.authority).await?,
            client: context.client.clone(),
            clock: context.clock.clone(),
            recorder: context.recorder("kubelet", node),
            node: node.to_owned(),
            cluster,
            config: config.clone(),
            nodes,
            pods,
            services: context.informers.of(),
            slices: context.informers.of(),
            site: OnceLock::new(),
            looks: OnceLock::new(),
        };
        Ok(Self { shared: Arc::new(shared), tenants: Mutex::default() })
    }

    fn with_tenant<T>(&self, pod: &Pod, act: impl FnOnce(&mut Tenant) -> anyhow::Result<T>) -> anyhow::Result<T> {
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

impl Runtime for Docker {
    fn version(&self) -> &str {
        &self.shared.engine.version
    }

    fn prepare(&self) -> Call<'_, Option<IpAddr>> {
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

    fn attend(&self, looks: Queue) -> BoxFuture<'_, ()> {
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

    fn inspect<'a>(&'a self, pod: &'a Pod) -> Call<'a, Option<Sandbox>> {
        self.look(pod).boxed()
    }

    fn create_sandbox<'a>(&'a self, pod: &'a Pod, ip: IpAddr) -> Call<'a> {
        Box::pin(async move {
            let manifest = self.shared.manifest(pod).await?;
            self.shared.admit(&manifest).await?;
            self.shared.create_sandbox(pod, &manifest, ip).await
        })
    }

    fn has_image<'a>(&'a self, container: &'a Container) -> Call<'a, bool> {
        Box::pin(async move {
            ensure!(pull::is_name(&container.image), "that is not the name of an image");
            Ok(found(self.shared.engine.api.inspect_image(&container.image).await)?.is_some())
        })
    }

    fn pull<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> Call<'a, Pull> {
        let pull = |tenant: &mut Tenant| {
            ensure!(pull::is_name(&container.image), "that is not the name of an image");
            tenant.pull(container)
        };
        ready(self.with_tenant(pod, pull)).boxed()
    }

    fn start<'a>(&'a self, pod: &'a Pod, container: &'a Container) -> Call<'a> {
        self.run(pod, container).boxed()
    }

    fn stop<'a>(&'a self, pod: &'a Pod, container: &'a Container, kill_at: Time) -> Call<'a> {
        let stop = |tenant: &mut Tenant| {
            tenant.stop(container, kill_at);
            Ok(())
        };
        ready(self.with_tenant(pod, stop)).boxed()
    }

    fn retire<'a>(&'a self, uid: &'a str) -> Call<'a> {
        self.tenants.lock().remove(uid);
        self.shared.halt(uid).boxed()
    }

    fn remove<'a>(&'a self, uid: &'a str) -> Call<'a> {
        self.tenants.lock().remove(uid);
        Box::pin(async move { self.shared.engine.remove_all(&[(NODE, &self.shared.node), (UID, uid)]).await })
    }
}
