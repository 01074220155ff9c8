//! Starts and stops the API server.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use anyhow::Context;
use coracle_api::{Clock, Gate, Jump, Profile, Time};
use coracle_kubeconfig::Kubeconfig;
use coracle_metrics::Metrics;
use coracle_registry::attributes::{Identity, User};
use coracle_registry::catalog::{Catalog, summariser};
use coracle_registry::controllers::bootstrap::upgrade;
use coracle_registry::controllers::{
    bootstrap, definitions, event_expiry, ip_addresses, kubernetes_service, leader_election, token_use,
};
use coracle_registry::request::Interceptor;
use coracle_registry::storage::{self, State};
use coracle_registry::{Registry, RegistryConfig, RegistryDependencies};
use coracle_store::Store;
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::Service;
use tower::util::BoxCloneSyncService;

use crate::advertised_address::AdvertisedAddress;
use crate::aggregation::{Aggregator, ExtensionClient, FrontProxy};
use crate::config::Config;
use crate::credentials::{self, Credentials};
use crate::dialer::{ClusterRanges, Dialer, ServiceMappings};
use crate::folder::{self, FolderLock};
use crate::limits::Limits;
use crate::metrics::ServerMetrics;
use crate::node_streams::NodeStreams;
use crate::router::Router;
use crate::state::ServerState;
use crate::webhook::HttpsWebhookClient;
use crate::{bootstrap_token, listener, replication, tls};

/// The dependencies that a program passes to its server in addition to the flags.
pub struct ServerOptions {
    /// The cluster's clock, which components in the same process share.
    pub clock: Clock,
    /// An interceptor that sees every client request, such as the test controls.
    pub interceptor: Option<Arc<dyn Interceptor>>,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self { clock: Clock::system(), interceptor: None }
    }
}

/// A running API server. Dropping it closes its port and its connections.
pub struct Server {
    config: Config,
    state: Arc<ServerState>,
    router: Router,
    url: String,
    /// The certificate authority of each kubeconfig, in PEM.
    trusted_certificates: String,
    _tasks: JoinSet<()>,
    /// An in-memory server takes this lock only when it first uses its folder, which it may never do.
    folder_lock: Mutex<Option<FolderLock>>,
}

impl Server {
    /// Starts a server, and returns once it accepts requests and the built-in objects exist.
    pub fn start(config: Config, options: ServerOptions) -> BoxFuture<'static, anyhow::Result<Self>> {
        Box::pin(Self::open(config, options))
    }

    async fn open(mut config: Config, options: ServerOptions) -> anyhow::Result<Self> {
        let ServerOptions { clock, interceptor } = options;
        let address = SocketAddr::new(config.bind_address, config.port);
        let socket = TcpListener::bind(address).await;
        let socket = socket.with_context(|| format!("cannot listen on {address}; choose another with --port"))?;
        let mut address = socket.local_addr()?;
        config.port = address.port();
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }

        let mut replica = None;
        let mut folder_lock = None;
        let mut has_unsaved_credentials = false;
        let shared = replication::join(&mut config, socket.local_addr()?).await?;
        let (store, credentials) = if let Some((store, credentials, joined)) = shared {
            replica = Some(joined);
            folder_lock = Some(FolderLock::acquire(&config, true)?);
            (store, credentials)
        } else if config.memory {
            let credentials =
                if config.needs_own_authority { Credentials::generate() } else { Credentials::ephemeral() };
            (Store::memory(Default::default()), credentials?)
        } else {
            let storage = config.local_storage.as_ref().context("this program has no storage on disk; use --memory")?;
            folder_lock = Some(FolderLock::acquire(&config, false)?);
            crate::backup::require_finished(&config.dir)?;
            let summarise = summariser(Profile::default());
            // Open the store first, so that no credentials are written into a folder that the store rejects.
            let store = storage.open(&config.dir.join(folder::DATA), Default::default(), &summarise)?;
            let saved = Credentials::read(&config.dir)?;
            has_unsaved_credentials = saved.is_none();
            (store, saved.map_or_else(Credentials::generate, Ok)?)
        };
        let profile = config.profile.resolve(upgrade::stored_version(&store)?)?;
        let catalog = Catalog::builtin(profile);
        let node_streams = Arc::<NodeStreams>::default();
        let ranges = ClusterRanges { services: config.service_cluster_ip_range, pods: config.pod_range };
        let dialer = Arc::new(Dialer::new(config.webhook_service.clone(), ranges, node_streams.clone()));
        let webhook_client = HttpsWebhookClient::new(dialer.clone());
        let dependencies = RegistryDependencies {
            store,
            catalog,
            clock: clock.clone(),
            token_key: credentials.token_key(),
            webhook_client: Arc::new(webhook_client),
            interceptor,
        };
        let front_proxy = FrontProxy::derive(&credentials)?;
        let registry_config = RegistryConfig {
            cluster_ca: credentials.authority().to_owned(),
            front_proxy_ca: front_proxy.authority.clone(),
            ..config.registry(profile)?
        };
        let registry = Arc::new(Registry::new(registry_config, dependencies)?);
        upgrade::refuse_downgrade(&registry)?;
        dialer.read_from(registry.reader().clone());
        let tls = tls::configure(&credentials, &config, profile)?;
        let trusted_certificates = tls::trusted_certificates(&credentials, &config)?;
        let mut tasks = JoinSet::new();
        let advertised = AdvertisedAddress::new(&config);
        let forward = match replica.clone() {
            Some(replica) => {
                Some(replication::start(&registry, replica, credentials.authority(), advertised, &mut tasks).await?)
            }
            None => {
                // These all wait for the disk, so they run together.
                let (saved, stored, started) = tokio::join!(
                    OptionFuture::from(has_unsaved_credentials.then(|| save_credentials(&credentials, &config))),
                    OptionFuture::from((!config.memory).then(|| store_clock(&registry))),
                    start_controllers(&registry, advertised, &mut tasks),
                );
                saved.transpose().and(stored.transpose()).and(started)?;
                None
            }
        };
        let client = ExtensionClient {
            dialer: dialer.clone(),
            front_proxy,
            sends_uid: profile.has(Gate::RemoteRequestHeaderUID),
            closing: node_streams.closing.clone(),
        };
        let aggregator = Arc::new(Aggregator::new(registry.clone(), client));
        tasks.spawn(aggregator.clone().run(replica).boxed());
        let state = Arc::new(ServerState {
            aggregator,
            metrics: ServerMetrics::new(registry.reader()),
            registry,
            node_streams,
            dialer,
            credentials,
            idle_timeout: config.idle_timeout,
            descriptions: config.descriptions,
        });
        let router = Router::new(state.clone(), forward);
        let cancel_on_drop = state.node_streams.closing.clone().drop_guard();
        tasks.spawn(
            async move {
                let _guard = cancel_on_drop;
                std::future::pending().await
            }
            .boxed(),
        );
        let limits = Limits::new(config.max_requests_inflight, config.body_timeout, config.idle_timeout);
        tasks.spawn(listener::serve(socket, tls, router.clone(), limits).boxed());
        let url = format!("https://{address}");
        Ok(Self { config, state, router, url, trusted_certificates, _tasks: tasks, folder_lock: folder_lock.into() })
    }

    /// Returns the registry, for use by a service that is mounted on this server.
    pub fn registry(&self) -> &Arc<Registry> {
        &self.state.registry
    }

    /// Returns the table of mapped Services, which a test may change while the server runs.
    pub fn service_mappings(&self) -> Arc<ServiceMappings> {
        self.state.dialer.mappings.clone()
    }

    /// Returns the address of the TLS port, as `https://IP:PORT`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Logs how to open the live page.
    pub fn announce_page(&self) {
        tracing::info!(
            "to watch the cluster, run `kubectl proxy` and open http://127.0.0.1:8001/live, or sign in at {}/live",
            self.url
        );
    }

    /// Returns the server as an HTTP service for clients in this process. They must still send a token.
    pub fn router(&self) -> Router {
        self.router.clone()
    }

    /// Moves the clock forward to `time`, and stores the offset so that it survives a restart.
    pub async fn jump_to(&self, time: Time) -> anyhow::Result<Jump<'_>> {
        let clock = self.registry().clock();
        storage::clock::jump_to(self.registry().storage(), clock, clock.offset_at(time)).await
    }

    /// Reads the value of type `T` that [`Self::write_state`] stored, if there is one.
    pub fn read_state<T: State>(&self) -> anyhow::Result<Option<T>> {
        storage::state::read(self.registry().reader())
    }

    /// Stores the value that `contents` returns. `contents` is called again if the write conflicts with another.
    pub async fn write_state<T: State>(&self, contents: impl Fn() -> T + Sync) -> anyhow::Result<()> {
        storage::state::write(self.registry().storage(), contents).await
    }

    /// Returns the metrics that `/metrics` serves. Components in this process register theirs in it.
    pub fn metrics(&self) -> Metrics {
        self.state.metrics.all.clone()
    }

    /// Returns the certificate of the cluster's certificate authority, in PEM.
    pub fn authority(&self) -> &str {
        self.state.credentials.authority()
    }

    /// Returns a kubeconfig for this server with a token for `identity`.
    pub fn kubeconfig(&self, identity: Identity) -> Kubeconfig {
        let user = identity.user();
        let token = self.registry().authenticator().token_for(&user);
        self.kubeconfig_with_token(user.name, token)
    }

    fn kubeconfig_with_token(&self, user: String, token: String) -> Kubeconfig {
        let authority = self.trusted_certificates.clone().into();
        Kubeconfig { server: self.url.clone(), authority, user, token, ..Default::default() }
    }

    /// Returns a function that creates a kubeconfig for an administrator of any name. It can be called from any thread.
    pub fn admins(&self) -> impl Fn(&str) -> Kubeconfig + Send + Sync + use<> {
        let registry = self.registry().clone();
        let template = self.kubeconfig(Identity::Admin);
        move |name| Kubeconfig {
            user: name.to_owned(),
            token: registry.authenticator().token_for(&User::admin(name)),
            ..template.clone()
        }
    }

    /// Adds a gRPC service that only members of `system:masters` may call.
    pub fn mount<S>(&self, service: S)
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>,
        S: NamedService + Clone + Send + Sync + 'static,
    {
        self.router.grpc().mount(S::NAME, BoxCloneSyncService::new(service));
    }

    /// Sets the hook for agents in this process, which connect their streams only on demand. The server calls `hook`
    /// with the name of each node whose stream it needs. The hook returns false if no agent will connect, so that the
    /// request fails without waiting.
    pub fn set_agent_connect_hook(&self, hook: impl Fn(&str) -> bool + Send + Sync + 'static) {
        self.state.node_streams.connect_hook.get_or_init(|| Box::new(hook));
    }

    fn kubeconfig_path(&self, identity: Identity) -> PathBuf {
        self.config.dir.join(identity.kubeconfig_name())
    }

    /// Writes the identity's kubeconfig into the server's folder, atomically, and returns its path.
    pub fn write_kubeconfig(&self, identity: Identity) -> anyhow::Result<PathBuf> {
        self.save_kubeconfig(self.kubeconfig_path(identity), &self.kubeconfig(identity))
    }

    /// Writes the kubeconfig with which agents join the cluster, and returns its path. A new bootstrap token is created
    /// unless an earlier one is still valid.
    pub async fn write_bootstrap_kubeconfig(&self) -> anyhow::Result<PathBuf> {
        let token = bootstrap_token::ensure(self.registry().authenticator(), &self.router).await;
        let user = "bootstrap".to_owned();
        let token = token.context("cannot make a bootstrap token")?;
        let kubeconfig = self.kubeconfig_with_token(user, token);
        self.save_kubeconfig(self.config.dir.join("bootstrap.kubeconfig"), &kubeconfig)
    }

    fn lock_folder(&self) -> anyhow::Result<()> {
        let mut lock = self.folder_lock.lock();
        if lock.is_none() {
            *lock = Some(FolderLock::acquire(&self.config, false)?);
        }
        Ok(())
    }

    fn save_kubeconfig(&self, path: PathBuf, kubeconfig: &Kubeconfig) -> anyhow::Result<PathBuf> {
        self.lock_folder()?;
        credentials::write_private(&path, kubeconfig.to_yaml().as_bytes(), credentials::Fsync::No)?;
        Ok(path)
    }

    /// Removes the administrator's kubeconfig that an earlier start left behind, because scripts take its presence to
    /// mean that the server is ready.
    pub fn withdraw_kubeconfig(&self) -> anyhow::Result<()> {
        self.lock_folder()?;
        let path = self.kubeconfig_path(Identity::Admin);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", path.display())),
        }
    }

    /// Waits until a server that shares this one's store has moved the cluster to a later version of Kubernetes.
    pub async fn outdated(&self) -> anyhow::Error {
        upgrade::outdated(self.registry()).await
    }

    /// Ends the watches, waits for the writes in progress, and unlocks the folder.
    pub async fn close(&self) {
        self.registry().storage().close().await;
        self.folder_lock.lock().take();
    }
}

async fn save_credentials(credentials: &Credentials, config: &Config) -> anyhow::Result<()> {
    let (credentials, dir) = (credentials.clone(), config.dir.clone());
    tokio::task::spawn_blocking(move || credentials.save(&dir)).await?
}

/// Stores the clock's offset, so that the next start does not have to read every object to find it.
async fn store_clock(registry: &Registry) -> anyhow::Result<()> {
    let clock = registry.clock();
    storage::clock::jump_to(registry.storage(), clock, clock.offset()).await.map(drop)
}

/// Creates the built-in objects, and starts the background work of a server that has its store to itself.
async fn start_controllers(
    registry: &Arc<Registry>,
    advertised: AdvertisedAddress,
    tasks: &mut JoinSet<()>,
) -> anyhow::Result<()> {
    bootstrap::run(registry, advertised.without_lookup()).await.context("cannot create the built-in objects")?;
    tasks.spawn(event_expiry::run(registry.clone()).boxed());
    tasks.spawn(definitions::start(registry.clone()).boxed());
    tasks.spawn(ip_addresses::start(registry.clone()));
    tasks.spawn(leader_election::run(registry.clone()).boxed());
    tasks.spawn(token_use::run(registry.clone()).boxed());
    let registry = registry.clone();
    tasks.spawn(async move { kubernetes_service::run(registry, advertised.find().await).await }.boxed());
    Ok(())
}
