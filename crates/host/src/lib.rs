//! Starting every component as a task of one process.

mod activity;
mod config;
mod containers;
mod control;
mod external_runtime;
mod machines;
mod nodes;
mod saved_machines;
mod timekeeper;
mod turns;
mod writers;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, anyhow};
use coracle_agent::runtime::{ExternalRuntime, RuntimeProvider};
use coracle_api::Clock;
use coracle_apiserver::{Identity, Server};
use coracle_client::{Client, Context, InformerFactory};
use coracle_kubeconfig::Kubeconfig;
use coracle_node_controller::Inventory;
use coracle_proto::v1::cluster_control_server::ClusterControlServer;
use coracle_registry::Registry;
use coracle_registry::request::InterceptorLayer;
use coracle_server_controls::{Controls, start_server};
use futures::future::{LocalBoxFuture, OptionFuture};
use tempfile::NamedTempFile;
use tokio::task::JoinSet;
use tokio_util::sync::DropGuard;

use self::activity::{Activity, Cable};
pub use self::config::Config;
use self::control::{Control, Parts};
use self::external_runtime::CleanupGuard;
use self::machines::Machines;
use self::saved_machines::SavedMachines;
use self::timekeeper::Timekeeper;

/// How many names an error lists.
const LISTED: usize = 10;

type Components = JoinSet<anyhow::Result<()>>;

/// The implementations that a program hands to the host, which depends on none of them.
#[derive(Default)]
pub struct Backends {
    /// What runs real containers. Without it, containers are simulated.
    pub runtime: Option<Arc<dyn RuntimeProvider>>,
    /// Where the node controller learns which machines exist, in place of the host's own list.
    pub inventory: Option<Arc<dyn Inventory>>,
    /// Sees each request before the test controls do.
    pub interceptor_layer: Option<InterceptorLayer>,
}

/// A running cluster. Dropping it stops everything.
pub struct Host {
    /// First, so that a control under way fails before it can mistake stopped components for idle ones.
    _stopping: DropGuard,
    components: Components,
    parts: Arc<Parts>,
    server: Arc<Server>,
    kubeconfig: PathBuf,
    /// Last, so that the agents have stopped before it is dropped.
    _cleanup: Option<CleanupGuard>,
}

/// Connects components to a server in the same process.
#[derive(Clone)]
struct Wiring {
    server: Arc<Server>,
    activity: Activity,
    informers: InformerFactory,
    clock: Clock,
}

impl Wiring {
    fn context(&self, identity: Identity) -> anyhow::Result<Context> {
        self.context_through(identity, None)
    }

    fn context_through(&self, identity: Identity, cable: Option<Cable>) -> anyhow::Result<Context> {
        Ok(Context {
            client: self.activity.client(&self.server, identity, cable)?,
            informers: self.informers.clone(),
            clock: self.clock.clone(),
        })
    }

    fn spawn_controllers(
        &self,
        config: coracle_controllers::Config,
        components: &mut Components,
    ) -> anyhow::Result<()> {
        let (context, root_ca) = (self.context(Identity::Controllers)?, self.server.authority().to_owned());
        components.spawn(coracle_controllers::run(context, config, root_ca));
        Ok(())
    }
}

impl Host {
    /// Returns once the cluster is ready and its kubeconfig is written.
    pub fn start(config: Config, backends: Backends) -> LocalBoxFuture<'static, anyhow::Result<Self>> {
        Box::pin(Self::open(config, backends))
    }

    async fn open(mut config: Config, backends: Backends) -> anyhow::Result<Self> {
        config.validate()?;
        config.apiserver.pod_range = Some(config.node_controller.cluster_cidr);
        config.apiserver.aggregates_roles =
            !config.api_only && config.controllers.runs("clusterrole-aggregation-controller");
        if config.api_only {
            config.apiserver.disable_admission_plugins.push("ServiceAccount".to_owned());
        }
        let provider = backends.runtime.filter(|_| !config.api_only);
        // A container engine tells clusters apart by their CA. Two that shared one would remove each other's containers.
        config.apiserver.needs_own_authority = provider.is_some();
        let clock = Clock::system();
        let controls = Arc::<Controls>::default();
        let server = Arc::new(
            start_server(config.apiserver.clone(), clock.clone(), Some(controls.clone()), backends.interceptor_layer)
                .await?,
        );
        server.withdraw_kubeconfig()?;
        let (runtime, cleanup) = match provider {
            Some(provider) => Some(external_runtime::prepare(provider, &mut config, &server).await?),
            None => None,
        }
        .unzip();
        let activity = Activity::new()?;
        let reader = activity.client(&server, Identity::Informers, None)?;
        let time = Timekeeper::new(clock.clone(), server.clone(), controls.clone(), activity.clone());
        let (mut components, mut machines) = (JoinSet::new(), None);
        if !config.api_only {
            let wiring =
                Wiring { server: server.clone(), activity, informers: InformerFactory::new(reader.clone()), clock };
            // Its watch on every kind is a large part of a start, and no pod waits for it.
            let collector = config.controllers.split_off("garbage-collector-controller");
            machines =
                spawn_components(&wiring, &config, &reader, runtime, backends.inventory, &mut components).await?;
            tokio::select! {
                error = first_failure(&mut components) => return Err(error),
                ready = ready(&wiring, &config, machines.as_ref()) => ready?,
            }
            if let Some(collector) = collector {
                wiring.spawn_controllers(collector, &mut components)?;
            }
        }
        let parts = Arc::new(Parts { controls: controls.clone(), time, machines, reader, scheduler: config.scheduler });
        let summoned = Arc::downgrade(&parts);
        server.summon_agents_with(move |node| {
            summoned.upgrade().is_some_and(|parts| parts.machines.as_ref().is_none_or(|all| all.summon(node)))
        });
        let jumping = Arc::downgrade(&parts);
        controls.jump_clock_with(move |time| {
            let parts = jumping.upgrade().context("the cluster is stopping");
            Box::pin(async move { parts?.time.jump_to(time).await.map_err(|status| anyhow!("{}", status.message())) })
        });
        server.mount(ClusterControlServer::new(Control(Arc::downgrade(&parts))));
        let kubeconfig = server.write_kubeconfig(Identity::Admin)?;
        let stopping = parts.time.stopping.clone().drop_guard();
        Ok(Self { _stopping: stopping, components, parts, server, kubeconfig, _cleanup: cleanup })
    }

    /// Makes kubeconfigs for administrators of any name, on any thread.
    pub fn admins(&self) -> impl Fn(&str) -> Kubeconfig + Send + Sync + use<> {
        self.server.admins()
    }

    /// Gives, on any thread, a sentence for each fault, pod rule and annotation that has had no effect.
    pub fn mistakes(&self) -> impl Fn() -> Vec<String> + Send + Sync + use<> {
        let parts = Arc::downgrade(&self.parts);
        move || parts.upgrade().map(|parts| parts.mistakes()).unwrap_or_default()
    }

    /// The API server's registry, for reading objects without a request.
    pub fn registry(&self) -> &Registry {
        self.server.registry()
    }

    pub fn url(&self) -> &str {
        self.server.url()
    }

    pub fn announce_page(&self) {
        self.server.announce_page();
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Waits for a component to fail, which in a healthy cluster is for ever.
    pub async fn failure(&mut self) -> anyhow::Error {
        first_failure(&mut self.components).await
    }

    pub async fn close(mut self) {
        self.parts.time.stopping.cancel();
        self.parts.machines.iter().for_each(Machines::stop_all);
        self.components.shutdown().await;
        self.server.close().await;
    }
}

/// Writes a new file in `dir` that only its owner can read.
pub fn write_kubeconfig(dir: &Path, kubeconfig: &Kubeconfig) -> anyhow::Result<PathBuf> {
    let write = || {
        let mut file = NamedTempFile::with_suffix_in(".kubeconfig", dir)?;
        file.write_all(kubeconfig.to_yaml().as_bytes())?;
        anyhow::Ok(file.keep()?.1)
    };
    write().with_context(|| format!("cannot write a kubeconfig for {:?}", kubeconfig.user))
}

async fn spawn_components(
    wiring: &Wiring,
    config: &Config,
    reader: &Client,
    runtime: Option<ExternalRuntime>,
    inventory: Option<Arc<dyn Inventory>>,
    components: &mut Components,
) -> anyhow::Result<Option<Machines>> {
    wiring.spawn_controllers(config.controllers.clone(), components)?;
    if config.controllers_only {
        return Ok(None);
    }
    components.spawn(coracle_scheduler::run(wiring.context(Identity::Scheduler)?, config.scheduler.clone()));

    let saved = SavedMachines::load(&wiring.server, reader, config.nodes).await?;
    let machines = Machines::start(wiring.clone(), config, runtime, saved)?;
    let context = wiring.context(Identity::NodeController)?;
    let inventory = inventory.unwrap_or_else(|| machines.inventory.clone());
    components.spawn(coracle_node_controller::run(context, config.node_controller.clone(), Some(inventory)));
    Ok(Some(machines))
}

/// Waits until a pod that is applied now would run.
async fn ready(wiring: &Wiring, config: &Config, machines: Option<&Machines>) -> anyhow::Result<()> {
    if let Some(machines) = machines {
        machines.all_ready().await?;
    }
    coracle_controllers::ready(&wiring.context(Identity::Controllers)?, &config.controllers).await;
    OptionFuture::from(machines.map(Machines::informed)).await;
    Ok(())
}

fn internal(error: anyhow::Error) -> tonic::Status {
    tonic::Status::internal(format!("{error:#}"))
}

/// The first few of some names, for an error.
fn listing<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: BTreeSet<&str> = names.map(String::as_str).collect();
    let shown = Vec::from_iter(names.iter().copied().take(LISTED)).join(", ");
    match names.len() {
        0 => "none".to_owned(),
        1..=LISTED => shown,
        all => format!("{shown} and {} more", all - LISTED),
    }
}

async fn first_failure(components: &mut Components) -> anyhow::Error {
    while let Some(ended) = components.join_next().await {
        if let Err(error) = ended.map_err(anyhow::Error::from).flatten() {
            return error;
        }
    }
    std::future::pending().await
}
