//! Starts the API server and every component as tasks of one process, and stops them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, anyhow};
use coracle_agent::runtime::{ExternalRuntime, LocalPrograms, ProgramProvider, RuntimeProvider};
use coracle_api::Clock;
use coracle_apiserver::{Identity, Server};
use coracle_client::{Client, InformerFactory};
use coracle_kubeconfig::Kubeconfig;
use coracle_node_controller::Inventory;
use coracle_proto::v1::cluster_control_server::ClusterControlServer;
use coracle_registry::Registry;
use coracle_registry::request::InterceptorLayer;
use coracle_server_controls::{Controls, start_server};
use futures::future::{LocalBoxFuture, OptionFuture};
use tokio::task::JoinSet;
use tokio_util::sync::DropGuard;

use crate::activity::ActivityTracker;
use crate::config::Config;
use crate::context_factory::ContextFactory;
use crate::control::{ControlService, RunningCluster};
use crate::external_runtime::{self, CleanupGuard};
use crate::machines::Machines;
use crate::saved_machines::SavedMachines;
use crate::timekeeper::Timekeeper;

/// The tasks of the controllers, the scheduler and the node controller. The machines own those of the agents.
type Components = JoinSet<anyhow::Result<()>>;

/// These controllers start once the cluster is ready, because no first pod waits for them. The garbage collector's watches
/// on every kind are a large part of a start.
const LATE_CONTROLLERS: &[&str] = &[
    "certificatesigningrequest-approving-controller",
    "certificatesigningrequest-cleaner-controller",
    "certificatesigningrequest-signing-controller",
    "garbage-collector-controller",
    "service-cidr-controller",
    "serviceaccount-token-controller",
];

/// The implementations that a program hands to the host, which depends on none of them.
#[derive(Default)]
pub struct Backends {
    /// What runs real containers. Without it, containers are simulated.
    pub runtime: Option<Arc<dyn RuntimeProvider>>,
    /// What runs the programs of `--exec`.
    pub programs: Option<Arc<dyn ProgramProvider>>,
    /// Where the node controller learns which machines exist, in place of the host's own list.
    pub inventory: Option<Arc<dyn Inventory>>,
    /// Sees each request before the test controls do.
    pub interceptor_layer: Option<InterceptorLayer>,
}

/// A running cluster. Dropping it stops everything.
pub struct Host {
    /// This is dropped first, so that a control that is in progress fails. Otherwise it would take the stopped
    /// components for idle ones.
    _stopping: DropGuard,
    components: Components,
    cluster: Arc<RunningCluster>,
    server: Arc<Server>,
    kubeconfig: PathBuf,
    /// This is dropped last, so that no agent creates a container after the clean-up.
    _cleanup: Option<CleanupGuard>,
}

impl Host {
    /// Starts a cluster. Returns once a pod would run on it and its kubeconfig is written.
    ///
    /// The runtime must come from `coracle_idle::build_runtime`, or the controls could not tell when the cluster is
    /// idle.
    pub fn start(config: Config, backends: Backends) -> LocalBoxFuture<'static, anyhow::Result<Self>> {
        Box::pin(Self::start_components(config, backends))
    }

    async fn start_components(mut config: Config, backends: Backends) -> anyhow::Result<Self> {
        config.validate()?;
        config.apiserver.pod_range = Some(config.node_controller.cluster_cidr);
        config.apiserver.aggregates_roles =
            !config.api_only && config.controllers.runs("clusterrole-aggregation-controller");
        if config.api_only {
            config.apiserver.disable_admission_plugins.push("ServiceAccount".to_owned());
        }
        let provider = backends.runtime.filter(|_| !config.api_only);
        // A container engine tells clusters apart by their CA. Two that shared one would remove each other's
        // containers.
        config.apiserver.needs_own_authority = provider.is_some();
        let clock = Clock::system();
        let controls = Arc::<Controls>::default();
        let server =
            start_server(config.apiserver.clone(), clock.clone(), Some(controls.clone()), backends.interceptor_layer);
        let server = Arc::new(server.await?);
        if !config.api_only {
            coracle_apiserver::check_for_components(server.registry().profile())?;
        }
        // Scripts wait for the kubeconfig to appear, so one from an earlier start must not be there before the cluster
        // is ready.
        server.withdraw_kubeconfig()?;
        let (runtime, cleanup) = match provider {
            Some(provider) => Some(external_runtime::prepare(provider, &mut config, &server).await?),
            None => None,
        }
        .unzip();
        if !config.exec.mappings.is_empty() {
            let provider = backends.programs.context("--exec needs the `coracle` program to run the cluster")?;
            config.agent.programs =
                Some(LocalPrograms { provider, cluster: external_runtime::cluster_info(&config, &server)? });
        }
        let activity = ActivityTracker::new()?;
        let reader = activity.client(&server, Identity::Informers, None)?;
        let timekeeper = Timekeeper::new(clock.clone(), server.clone(), controls.clone(), activity.clone());
        let mut components = JoinSet::new();
        let mut machines = None;
        if !config.api_only {
            let contexts = ContextFactory {
                server: server.clone(),
                activity,
                informers: InformerFactory::new(reader.clone()),
                clock,
            };
            let late_controllers = config.controllers.split_off(LATE_CONTROLLERS);
            machines =
                spawn_components(&contexts, &config, &reader, runtime, backends.inventory, &mut components).await?;
            tokio::select! {
                error = first_failure(&mut components) => return Err(error),
                ready = wait_until_ready(&contexts, &config, machines.as_ref()) => ready?,
            }
            if let Some(late_controllers) = late_controllers {
                spawn_controllers(&contexts, late_controllers, &mut components)?;
            }
        }
        let cluster = Arc::new(RunningCluster {
            controls: controls.clone(),
            timekeeper,
            machines,
            reader,
            scheduler: config.scheduler,
            profile: server.registry().profile(),
        });
        let cluster_for_streams = Arc::downgrade(&cluster);
        server.set_agent_connect_hook(move |node| {
            cluster_for_streams
                .upgrade()
                .is_some_and(|cluster| cluster.machines.as_ref().is_none_or(|machines| machines.request_stream(node)))
        });
        let cluster_for_clock = Arc::downgrade(&cluster);
        controls.jump_clock_with(move |time| {
            let cluster = cluster_for_clock.upgrade().context("the cluster is stopping");
            Box::pin(async move {
                cluster?.timekeeper.jump_to(time).await.map_err(|status| anyhow!("{}", status.message()))
            })
        });
        server.mount(ClusterControlServer::new(ControlService(Arc::downgrade(&cluster))));
        let kubeconfig = server.write_kubeconfig(Identity::Admin)?;
        let stopping = cluster.timekeeper.stopping.clone().drop_guard();
        Ok(Self { _stopping: stopping, components, cluster, server, kubeconfig, _cleanup: cleanup })
    }

    /// Returns a function that makes a kubeconfig for an administrator of any name. It may be called on any thread.
    pub fn admins(&self) -> impl Fn(&str) -> Kubeconfig + Send + Sync + use<> {
        self.server.admins()
    }

    /// Returns a function that gives a message for each fault, pod rule and annotation that has had no effect. It may
    /// be called on any thread.
    pub fn mistakes(&self) -> impl Fn() -> Vec<String> + Send + Sync + use<> {
        let cluster = Arc::downgrade(&self.cluster);
        move || cluster.upgrade().map(|cluster| cluster.mistakes()).unwrap_or_default()
    }

    /// Returns the API server's registry, for reading objects without a request.
    pub fn registry(&self) -> &Registry {
        self.server.registry()
    }

    /// Returns the API server's URL.
    pub fn url(&self) -> &str {
        self.server.url()
    }

    /// Logs the address of the cluster's web page.
    pub fn announce_page(&self) {
        self.server.announce_page();
    }

    /// Returns the path of the administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// Waits until a component fails, and returns its error. In a healthy cluster it never returns.
    pub async fn failure(&mut self) -> anyhow::Error {
        first_failure(&mut self.components).await
    }

    /// Stops the components, and then closes the API server cleanly.
    pub async fn close(mut self) {
        self.cluster.timekeeper.stopping.cancel();
        self.cluster.machines.iter().for_each(Machines::stop_all);
        self.components.shutdown().await;
        self.server.close().await;
    }
}

fn spawn_controllers(
    contexts: &ContextFactory,
    config: coracle_controllers::Config,
    components: &mut Components,
) -> anyhow::Result<()> {
    let context = contexts.context(Identity::Controllers)?;
    components.spawn(coracle_controllers::run(context, config, contexts.server.authority().to_owned()));
    Ok(())
}

/// Spawns the controllers and, unless `controllers_only` is set, the scheduler, the machines and the node controller.
async fn spawn_components(
    contexts: &ContextFactory,
    config: &Config,
    reader: &Client,
    runtime: Option<ExternalRuntime>,
    inventory: Option<Arc<dyn Inventory>>,
    components: &mut Components,
) -> anyhow::Result<Option<Machines>> {
    spawn_controllers(contexts, config.controllers.clone(), components)?;
    if config.controllers_only {
        return Ok(None);
    }
    components.spawn(coracle_scheduler::run(contexts.context(Identity::Scheduler)?, config.scheduler.clone()));

    let saved = SavedMachines::load(&contexts.server, reader, config.nodes).await?;
    let machines = Machines::start(contexts.clone(), config, runtime, saved)?;
    let context = contexts.context(Identity::NodeController)?;
    let inventory = inventory.unwrap_or_else(|| machines.inventory.clone());
    components.spawn(coracle_node_controller::run(context, config.node_controller.clone(), Some(inventory)));
    Ok(Some(machines))
}

/// Waits until a pod that is created now would run.
async fn wait_until_ready(
    contexts: &ContextFactory,
    config: &Config,
    machines: Option<&Machines>,
) -> anyhow::Result<()> {
    if let Some(machines) = machines {
        machines.wait_until_all_ready().await?;
    }
    coracle_controllers::ready(&contexts.context(Identity::Controllers)?, &config.controllers).await;
    OptionFuture::from(machines.map(Machines::wait_for_pods_listed)).await;
    Ok(())
}

async fn first_failure(components: &mut Components) -> anyhow::Error {
    while let Some(result) = components.join_next().await {
        if let Err(error) = result.map_err(anyhow::Error::from).flatten() {
            return error;
        }
    }
    std::future::pending().await
}
