//! Trading a bootstrap token for the node's own credential.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use coracle_api::{ObjectKey, Reason, Status};
use coracle_client::{Backoff, Client};
use coracle_kubeconfig::Kubeconfig;
use coracle_objects::{Node, Resource};
use coracle_private_files::{Fsync, create_private_dir, git_exclude, write_private};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Joining", about = None, long_about = None)]
pub struct JoinFlags {
    /// Unless --kubeconfig holds a good credential, join with the token in this file and save the node's own there
    #[arg(long, value_name = "FILE")]
    bootstrap_kubeconfig: Option<PathBuf>,
}

impl JoinFlags {
    /// Returns once the kubeconfig at `path` is fit for use. It waits for a server that is away.
    pub async fn run(
        &self,
        path: &Path,
        dial: &dyn Fn(&Kubeconfig) -> anyhow::Result<Client>,
        node: &str,
    ) -> anyhow::Result<()> {
        let Some(bootstrap) = &self.bootstrap_kubeconfig else { return Ok(()) };
        let user = format!("system:node:{node}");
        if path.exists() {
            let kept = Kubeconfig::read(path)?;
            ensure!(
                kept.user == user,
                "{} is for {:?}, not {user:?}: give --kubeconfig a file of this node's own",
                path.display(),
                kept.user
            );
            // Another authority means another cluster, which the kept file could never reach.
            let is_outdated = Kubeconfig::read(bootstrap).is_ok_and(|offered| offered.authority != kept.authority);
            if !is_outdated && is_accepted(&dial(&kept)?, node).await {
                return Ok(());
            }
            tracing::warn!(kubeconfig = %path.display(), "the node's credential is void; joining again");
        }
        let offered = Kubeconfig::read(bootstrap)?;
        check_writable(path)?;
        let token = ask(&dial(&offered)?, node).await;
        let token = token.with_context(|| format!("cannot join as {node} with {}", bootstrap.display()))?;
        write_private(path, Kubeconfig { user, token, ..offered }.to_yaml().as_bytes(), Fsync::Yes)?;
        tracing::info!(node, kubeconfig = %path.display(), "joined");
        Ok(())
    }
}

/// A join voids the name's earlier credential, so the new one must have somewhere to go.
fn check_writable(path: &Path) -> anyhow::Result<()> {
    let dir = path.with_file_name(".");
    create_private_dir(dir.components().as_path())?;
    git_exclude(path);
    rustix::fs::access(&dir, rustix::fs::Access::WRITE_OK).with_context(|| format!("cannot write {}", path.display()))
}

async fn is_accepted(client: &Client, node: &str) -> bool {
    let (nodes, key) = (Node::RESOURCE, ObjectKey::cluster(node));
    let answer = patiently(|| client.get(&nodes, &key)).await;
    !answer.is_err_and(|error| error.reason == Reason::Unauthorized)
}

async fn ask(client: &Client, node: &str) -> anyhow::Result<String> {
    match patiently(|| client.join(node)).await {
        Err(error) if error.reason == Reason::Unauthorized => bail!("the token is wrong, has expired or was deleted"),
        answer => Ok(answer?),
    }
}

/// Calls until the server gives an answer that another try would not change.
async fn patiently<T, F: Future<Output = Result<T, Status>>>(call: impl Fn() -> F) -> Result<T, Status> {
    let mut backoff = Backoff::default();
    loop {
        match call().await {
            Err(error) if error.code >= 500 || error.reason == Reason::TooManyRequests => {
                if backoff.is_first_failure() {
                    tracing::warn!(%error, "waiting for the API server");
                }
                backoff.wait().await;
            }
            answer => return answer,
        }
    }
}
