//! Starts a cluster that belongs to one test, and stops it on drop.

mod child_process;
#[cfg(feature = "in-process")]
mod in_process;
#[cfg(feature = "kube")]
mod kube_client;
mod thread;

use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::Context;
use coracle_kubeconfig::write_kubeconfig;
use tempfile::TempDir;

use self::thread::{Started, Thread};
use crate::controls::Controls;
use crate::error::{Error, Result};
use crate::snapshot::Snapshot;

/// An isolated, in-memory cluster on a loopback port. It runs on one thread of its own, or [in a child
/// process](Builder::program).
///
/// It has every method of [`Controls`]. Dropping it frees its port, thread, process, folder and memory.
///
/// # Panics
///
/// Dropping it panics if [`verify`](Controls::verify) would fail, so that a test with a mistyped fault cannot pass.
///
/// # Examples
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let cluster = coracle::Cluster::start().await?;
/// assert_eq!(cluster.get("nodes").await?["items"][2]["metadata"]["name"], "node03");
///
/// // Any Kubernetes client, such as kubectl, can use this file.
/// assert!(cluster.kubeconfig().exists());
/// # Ok(())
/// # }
/// ```
#[must_use = "the cluster stops when this is dropped"]
pub struct Cluster {
    started: Started,
    _thread: Thread,
    dir: TempDir,
}

impl Cluster {
    /// Starts a cluster with three simulated nodes, and returns once a pod would run on it.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Returns a [`Builder`], for a cluster other than the default.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Returns the path of a kubeconfig for the user `admin`.
    pub fn kubeconfig(&self) -> &Path {
        &self.started.kubeconfig
    }

    /// Writes a kubeconfig for an administrator named `user`, and returns its path.
    ///
    /// Give it to the controller under test, so that faults and the journal can select that controller by name.
    pub fn kubeconfig_as(&self, user: &str) -> Result<PathBuf> {
        Ok(write_kubeconfig(self.dir.path(), &(self.started.admins)(user)?)?)
    }

    /// Returns a kube-rs client for the user `admin`, in the namespace `default`. It needs the feature `kube`.
    ///
    /// # Panics
    ///
    /// Panics outside a Tokio runtime.
    ///
    /// # Examples
    ///
    /// ```
    /// use k8s_openapi::api::core::v1::Namespace;
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> coracle::Result<()> {
    /// let cluster = coracle::Cluster::builder().api_only().start().await?;
    /// let namespaces = kube::Api::<Namespace>::all(cluster.client());
    /// assert!(namespaces.get("kube-system").await.is_ok());
    /// # Ok(())
    /// # }
    /// ```
    #[cfg(feature = "kube")]
    pub fn client(&self) -> kube::Client {
        self.client_as("admin")
    }

    /// Like [`client`](Self::client), for an administrator named `user`. Faults and the journal can select it by that name.
    #[cfg(feature = "kube")]
    pub fn client_as(&self, user: &str) -> kube::Client {
        kube_client::build((self.started.admins)(user).expect("the cluster is running"))
            .expect("the cluster's own address and credentials are well formed")
    }

    /// Returns a kube-rs client for a ServiceAccount, in its namespace and with only the roles that are bound to it.
    ///
    /// See [`kubeconfig_for_service_account`](Controls::kubeconfig_for_service_account).
    #[cfg(feature = "kube")]
    pub async fn client_for_service_account(&self, account: &str) -> Result<kube::Client> {
        Ok(kube_client::build(self.service_account_credentials(account).await?)?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Err(error) = Error::check_mistakes(&(self.started.mistakes)())
            && !std::thread::panicking()
        {
            let wait =
                self.connection.last_failed_wait.lock().take().map(|wait| format!("\n\nBefore that, a wait {wait}"));
            panic!("{error}{}", wait.unwrap_or_default());
        }
    }
}

impl Deref for Cluster {
    type Target = Controls;

    fn deref(&self) -> &Controls {
        &self.started.controls
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Cluster").field("kubeconfig", &self.kubeconfig()).finish_non_exhaustive()
    }
}

/// The options of a [`Cluster`], from [`Cluster::builder`].
///
/// # Examples
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let cluster = coracle::Cluster::builder().nodes(1).flag("--service-cluster-ip-range=10.0.0.0/24").start().await?;
/// assert_eq!(cluster.get("service/kubernetes").await?["spec"]["clusterIP"], "10.0.0.1");
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "nothing runs until `start` is awaited"]
pub struct Builder {
    flags: Vec<String>,
    manifests: Vec<PathBuf>,
    snapshots: Vec<Snapshot>,
    program: Option<PathBuf>,
}

impl Builder {
    /// Sets how many simulated nodes to run: `node01`, `node02` and so on. The default is three.
    pub fn nodes(self, count: u16) -> Self {
        self.flag(format!("--nodes={count}"))
    }

    /// Runs the API server alone, as envtest does: no controllers, no nodes, no service-account admission.
    pub fn api_only(self) -> Self {
        self.flag("--api-only")
    }

    /// Sets the version of Kubernetes to follow, such as `1.36`. The default is 1.34.
    pub fn kubernetes_version(self, version: &str) -> Self {
        self.flag(format!("--kubernetes-version={version}"))
    }

    /// Turns a feature gate on or off, such as `ImageVolume`.
    pub fn feature_gate(self, name: &str, enabled: bool) -> Self {
        self.flag(format!("--feature-gates={name}={enabled}"))
    }

    /// Turns a built-in API on or off, such as `resource.k8s.io/v1beta2` or `api/beta`.
    pub fn runtime_config(self, api: &str, enabled: bool) -> Self {
        self.flag(format!("--runtime-config={api}={enabled}"))
    }

    /// Adds a file or a folder to [apply](crate::Controls::apply) at the start.
    ///
    /// The CustomResourceDefinitions of all paths are applied before any other object.
    pub fn manifests(mut self, path: impl AsRef<Path>) -> Self {
        self.manifests.push(path.as_ref().to_owned());
        self
    }

    /// Runs a command of the host for each container of this image, whatever its tag. Other containers stay simulated.
    ///
    /// The command is split into words as a shell would split it. The cluster runs [in a child process](Self::program),
    /// so this needs the `coracle` program.
    pub fn exec(self, image: &str, command: &str) -> Self {
        self.flag(format!("--exec={image}={command}"))
    }

    /// Adds one flag of `coracle up`, such as `--event-ttl=5m`. A later flag overrides an earlier one.
    ///
    /// `--runtime=docker` and `--machine-inventory-docker` need this crate's `docker` feature, unless the cluster runs
    /// in a child process.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// [Restores](crate::Controls::restore) a snapshot as the cluster starts, before any manifests.
    pub fn snapshot(mut self, snapshot: Snapshot) -> Self {
        self.snapshots.push(snapshot);
        self
    }

    /// Runs the cluster in a child process, with this `coracle` program. It must be of this crate's version.
    ///
    /// Without the feature `in-process`, every cluster runs in a child process. Unless this method names the program, it
    /// is the one that `CORACLE_BIN` names, or else the one in Cargo's target folder or on `PATH`.
    pub fn program(self, path: impl Into<PathBuf>) -> Self {
        Self { program: Some(path.into()), ..self }
    }

    /// Starts the cluster, and returns once it is ready.
    pub async fn start(self) -> Result<Cluster> {
        let dir = tempfile::Builder::new().prefix("coracle-").tempdir().context("cannot make a temporary folder")?;
        let work = match self.program {
            #[cfg(feature = "in-process")]
            // The helpers of `--exec` are copies of the `coracle` program, which a test's own program cannot replace.
            None if !self.flags.iter().any(|flag| flag.starts_with("--exec")) => {
                in_process::work(&self.flags, dir.path())?
            }
            named => child_process::work(self.flags, named),
        };
        let (thread, started) = Thread::start(work).await?;
        for snapshot in &self.snapshots {
            started.controls.restore(snapshot).await?;
        }
        let cluster = Cluster { started, _thread: thread, dir };
        cluster.apply_paths(&self.manifests).await?;
        Ok(cluster)
    }
}
