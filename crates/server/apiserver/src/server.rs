//! Starting and stopping.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use anyhow::Context;
use coracle_api::{Clock, Jump, Time};
use coracle_kubeconfig::Kubeconfig;
use coracle_metrics::Metrics;
use coracle_store::Store;
use futures::future::BoxFuture;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::Service;
use tower::util::BoxCloneSyncService;

use crate::access::{Access, Identity, User};
use crate::catalog::Catalog;
use crate::credentials::{self, Credentials};
use crate::folder::{self, FolderLock};
use crate::limits::Limits;
use crate::registry::Registry;
use crate::{Config, Front, State, bootstrap, event_expiry, listener, replication, state};

/// A running API server. Dropping it closes its port and its connections.
pub struct Server {
    registry: Arc<Registry>,
    credentials: Credentials,
    front: Front,
    url: String,
    _tasks: JoinSet<()>,
    /// A server in memory takes it only once it uses its folder, which some never do.
    folder_lock: Mutex<Option<FolderLock>>,
}

impl Server {
    /// Returns once the server answers and the built-in objects exist.
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        Self::start_with_clock(config, Clock::system()).await
    }

    pub fn start_with_clock(config: Config, clock: Clock) -> BoxFuture<'static, anyhow::Result<Self>> {
        Box::pin(Self::open(config, clock))
    }

    async fn open(mut config: Config, clock: Clock) -> anyhow::Result<Self> {
        let address = SocketAddr::new(config.bind_address, config.port);
        let socket = TcpListener::bind(address).await;
        let socket = socket.with_context(|| format!("cannot listen on {address}; choose another with --port"))?;
        let mut address = socket.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }

        let catalog = Catalog::builtin();
        let mut replica = None;
        let mut folder_lock = None;
        let shared = replication::join(&mut config, socket.local_addr()?, &catalog).await?;
        let (store, credentials) = if let Some((store, credentials, joined)) = shared {
            replica = Some(joined);
            folder_lock = Some(FolderLock::take(&config, true)?);
            (store, credentials)
        } else if config.memory {
            let credentials =
                if config.needs_own_authority { Credentials::generate() } else { Credentials::ephemeral() };
            (Store::memory(Default::default()), credentials?)
        } else {
            let storage = config.local_storage.as_ref().context("this program has no storage on disk; use --memory")?;
            folder_lock = Some(FolderLock::take(&config, false)?);
            crate::backup::require_finished(&config.dir)?;
            let kinds = catalog.snapshot();
            let summarise = |collection: &str, body: &[u8]| kinds.summarise(collection, body);
            // The store goes first, so that a folder which it refuses gets no credentials.
            let store = storage.open(&config.dir.join(folder::DATA), Default::default(), &summarise)?;
            (store, Credentials::open(&config.dir)?)
        };
        crate::clock::resume(&store, &clock)?;
        if replica.is_none() && !config.memory {
            // With a stored offset, the next start need not read every object.
            drop(crate::clock::jump_to(&store, &clock, clock.offset()).await?);
        }
        let tls = listener::tls(&credentials, &config)?;
        let access = Access::new(&config.authentication, credentials.token_key(), store.clone(), clock.clone())?;
        let registry = Arc::new(Registry::new(config, store, catalog, access, clock, credentials.clone()));
        let mut tasks = JoinSet::new();
        let gate = if let Some(replica) = replica {
            Some(replication::start(&registry, replica, credentials.authority(), &mut tasks).await?)
        } else {
            bootstrap::run(&registry).await.context("cannot create the built-in objects")?;
            tasks.spawn(event_expiry::run(registry.store.clone(), registry.clock.clone(), registry.config.event_ttl));
            tasks.spawn(crate::custom::start(registry.clone()));
            tasks.spawn(crate::own_endpoints::publish(registry.clone(), socket.local_addr()?));
            None
        };
        let front = Front::new(registry.clone(), gate);
        let streams = registry.node_streams.closing.clone().drop_guard();
        tasks.spawn(async move {
            let _closed_with_the_server = streams;
            std::future::pending().await
        });
        tasks.spawn(listener::serve(socket, tls, front.clone(), Limits::new(&registry.config)));
        let url = format!("https://{address}");
        Ok(Self { registry, credentials, front, url, _tasks: tasks, folder_lock: folder_lock.into() })
    }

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

    /// The server as a service, for clients in this process. They still show a token.
    pub fn front(&self) -> Front {
        self.front.clone()
    }

    /// The last few hundred writes that changed something, oldest first. None are kept while controls are off.
    pub fn recent_writes(&self) -> Vec<crate::RecentWrite> {
        self.registry.controls.as_ref().map(|controls| controls.writes.lock().oldest_first()).unwrap_or_default()
    }

    /// A sentence for each fault that is in force and has never matched.
    pub fn unmatched_faults(&self) -> Vec<String> {
        self.registry.controls.as_ref().map(|controls| controls.unmatched_faults()).unwrap_or_default()
    }

    /// Moves the clock ahead to `time`, for later starts too.
    pub async fn jump_to(&self, time: Time) -> anyhow::Result<Jump<'_>> {
        let Registry { store, clock, .. } = &*self.registry;
        crate::clock::jump_to(store, clock, clock.offset_at(time)).await
    }

    /// For components in this process, which need time to answer a jump. A restore then moves the clock through `jump`.
    pub fn jump_clock_with(
        &self,
        jump: impl Fn(Time) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync + 'static,
    ) {
        if let Some(controls) = &self.registry.controls {
            controls.jump_clock.get_or_init(|| Box::new(jump));
        }
    }

    pub fn read_state<T: State>(&self) -> anyhow::Result<Option<T>> {
        state::read(&self.registry.store)
    }

    /// Stores what `contents` gives. It is asked again if another write gets there first.
    pub async fn write_state<T: State>(&self, contents: impl Fn() -> T) -> anyhow::Result<()> {
        state::write(&self.registry.store, contents).await
    }

    /// What `/metrics` serves. Components in this process add theirs.
    pub fn metrics(&self) -> Metrics {
        self.registry.metrics.all.clone()
    }

    /// The certificate authority, in PEM.
    pub fn authority(&self) -> &str {
        self.credentials.authority()
    }

    pub fn kubeconfig(&self, identity: Identity) -> Kubeconfig {
        let user = identity.user();
        let token = self.registry.access.token_for(&user);
        Kubeconfig { server: self.url.clone(), authority: self.authority().into(), user: user.name, token }
    }

    /// Makes kubeconfigs for administrators of any name, on any thread.
    pub fn admins(&self) -> impl Fn(&str) -> Kubeconfig + Send + Sync + use<> {
        let (registry, own) = (self.registry.clone(), self.kubeconfig(Identity::Admin));
        move |name| Kubeconfig {
            user: name.to_owned(),
            token: registry.access.token_for(&User::admin(name)),
            ..own.clone()
        }
    }

    /// Serves one more gRPC service, to members of `system:masters` alone.
    pub fn mount<S>(&self, service: S)
    where
        S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>,
        S: NamedService + Clone + Send + Sync + 'static,
    {
        self.front.grpc().mount(S::NAME, BoxCloneSyncService::new(service));
    }

    /// For agents in this process, which dial their stream only once it is needed. `summon` is told each node that
    /// is wanted, and answers false if there is no use in waiting for it.
    pub fn summon_agents_with(&self, summon: impl Fn(&str) -> bool + Send + Sync + 'static) {
        self.registry.node_streams.summons.get_or_init(|| Box::new(summon));
    }

    fn kubeconfig_path(&self, identity: Identity) -> PathBuf {
        self.registry.config.dir.join(identity.kubeconfig_name())
    }

    /// Writes the identity's kubeconfig into the server's folder, atomically, and returns its path.
    pub fn write_kubeconfig(&self, identity: Identity) -> anyhow::Result<PathBuf> {
        self.save(self.kubeconfig_path(identity), &self.kubeconfig(identity))
    }

    /// The same for the bootstrap token with which agents join. It is made if no earlier one still lasts.
    pub async fn write_bootstrap_kubeconfig(&self) -> anyhow::Result<PathBuf> {
        let token = self.registry.access.own_bootstrap_token(&self.front).await;
        let (user, token) = ("bootstrap".to_owned(), token.context("cannot make a bootstrap token")?);
        let kubeconfig = Kubeconfig { server: self.url.clone(), authority: self.authority().into(), user, token };
        self.save(self.registry.config.dir.join("bootstrap.kubeconfig"), &kubeconfig)
    }

    fn lock_folder(&self) -> anyhow::Result<()> {
        let mut lock = self.folder_lock.lock();
        if lock.is_none() {
            *lock = Some(FolderLock::take(&self.registry.config, false)?);
        }
        Ok(())
    }

    fn save(&self, path: PathBuf, kubeconfig: &Kubeconfig) -> anyhow::Result<PathBuf> {
        self.lock_folder()?;
        credentials::write_private(&path, kubeconfig.to_yaml().as_bytes(), credentials::Fsync::No)?;
        Ok(path)
    }

    /// Removes the administrator's kubeconfig that an earlier start left, since its presence says "ready".
    pub fn withdraw_kubeconfig(&self) -> anyhow::Result<()> {
        self.lock_folder()?;
        let path = self.kubeconfig_path(Identity::Admin);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", path.display())),
        }
    }

    /// Ends the watches, finishes the writes under way and releases the folder.
    pub async fn close(&self) {
        self.registry.store.close().await;
        self.folder_lock.lock().take();
    }
}
