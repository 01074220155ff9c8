//! Exchanges a bootstrap token for the node's own credential, as the kubelet's TLS bootstrapping does.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use coracle_api::{ObjectKey, Reason, Status};
use coracle_client::{Backoff, Client};
use coracle_kubeconfig::Kubeconfig;
use coracle_objects::{Node, Resource};
use coracle_private_files::{Fsync, create_private_dir, git_exclude, write_private};

/// The flags by which a node joins a cluster.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Joining", about = None, long_about = None)]
pub struct JoinFlags {
    /// Unless --kubeconfig holds a good credential, join with the token in this file and save the node's own there
    #[arg(long, value_name = "FILE")]
    bootstrap_kubeconfig: Option<PathBuf>,
}

impl JoinFlags {
    /// Returns once the kubeconfig at `path` holds a credential that the API server accepts. It waits for a server that
    /// is unavailable, and does nothing without `--bootstrap-kubeconfig`.
    pub async fn run(
        &self,
        path: &Path,
        dial: &dyn Fn(&Kubeconfig) -> anyhow::Result<Client>,
        node: &str,
    ) -> anyhow::Result<()> {
        let Some(bootstrap_path) = &self.bootstrap_kubeconfig else { return Ok(()) };

        let user = format!("system:node:{node}");
        if path.exists() {
            let saved = Kubeconfig::read(path)?;
            ensure!(
                saved.user == user,
                "{} is for {:?}, not {user:?}: give --kubeconfig a file of this node's own",
                path.display(),
                saved.user
            );
            // A different CA means a different cluster, which the saved kubeconfig could never reach.
            let is_outdated =
                Kubeconfig::read(bootstrap_path).is_ok_and(|bootstrap| bootstrap.authority != saved.authority);
            if !is_outdated && is_accepted(&dial(&saved)?, node).await {
                return Ok(());
            }
            tracing::warn!(kubeconfig = %path.display(), "the node's credential is void; joining again");
        }
        let bootstrap = Kubeconfig::read(bootstrap_path)?;
        check_writable(path)?;
        let token = request_node_token(&dial(&bootstrap)?, node).await;
        let token = token.with_context(|| format!("cannot join as {node} with {}", bootstrap_path.display()))?;
        write_private(path, bootstrap.with_token(user, token).to_yaml().as_bytes(), Fsync::Yes)?;
        tracing::info!(node, kubeconfig = %path.display(), "joined");
        Ok(())
    }
}

/// Fails if the kubeconfig cannot be written. Joining revokes the node's earlier credential, so a node that could not
/// save the new one would be left with none.
fn check_writable(path: &Path) -> anyhow::Result<()> {
    let dir = path.with_file_name(".");
    create_private_dir(dir.components().as_path())?;
    git_exclude(path);
    rustix::fs::access(&dir, rustix::fs::Access::WRITE_OK).with_context(|| format!("cannot write {}", path.display()))
}

/// Returns whether the API server accepts the client's credential.
async fn is_accepted(client: &Client, node: &str) -> bool {
    let nodes = Node::RESOURCE;
    let key = ObjectKey::cluster(node);
    let response = retry_while_unavailable(|| client.get(&nodes, &key)).await;
    !response.is_err_and(|error| error.reason == Reason::Unauthorized)
}

/// Asks for the node's own token, with a client that has the bootstrap token.
async fn request_node_token(client: &Client, node: &str) -> anyhow::Result<String> {
    match retry_while_unavailable(|| client.join(node)).await {
        Err(error) if error.reason == Reason::Unauthorized => bail!("the token is wrong, has expired or was deleted"),
        response => Ok(response?),
    }
}

/// Repeats a call until the server gives a response that a retry would not change.
async fn retry_while_unavailable<T, F: Future<Output = Result<T, Status>>>(call: impl Fn() -> F) -> Result<T, Status> {
    let mut backoff = Backoff::default();
    loop {
        match call().await {
            Err(error) if error.code >= 500 || error.reason == Reason::TooManyRequests => {
                if backoff.is_first_failure() {
                    tracing::warn!(%error, "waiting for the API server");
                }
                backoff.wait().await;
            }
            response => return response,
        }
    }
}
