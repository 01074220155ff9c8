//! The connection to Docker, and the labels by which a cluster knows what it made there.

use std::collections::HashMap;

use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, ContainerSummary, HealthConfig};
use bollard::query_parameters::{
    CreateContainerOptions, KillContainerOptions, ListContainersOptions, RemoveContainerOptions,
};
use coracle_client::Backoff;

use crate::features::Features;
use crate::isolation;

pub(crate) const CLUSTER: &str = "coracle.dev/cluster";
pub(crate) const NODE: &str = "coracle.dev/pods-of";
pub(crate) const SUBNET: &str = "coracle.dev/subnet";
pub(crate) const NAMESPACE: &str = "coracle.dev/namespace";
pub(crate) const POD: &str = "coracle.dev/pod";
pub(crate) const UID: &str = "coracle.dev/uid";
/// Empty for a sandbox.
pub(crate) const CONTAINER: &str = "coracle.dev/container";
pub(crate) const RESTARTS: &str = "coracle.dev/restarts";
pub(crate) const IMAGE: &str = "coracle.dev/image";
pub(crate) const IMAGE_ID: &str = "coracle.dev/image-id";
pub(crate) const IP: &str = "coracle.dev/ip";
/// The version of these labels, by which a later release adopts what this one made.
const FORMAT: (&str, &str) = ("coracle.dev/format", "1");

pub(crate) type Labels = HashMap<String, String>;

#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) api: bollard::Docker,
    /// Derived from the cluster's certificate authority, which no other cluster has.
    pub(crate) cluster: String,
    pub(crate) version: String,
    /// As they were when the agent started.
    pub(crate) features: Features,
}

pub(crate) fn has_code(error: &Error, code: u16) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code, .. } if *status_code == code)
}

/// Turns "there is no such thing" into `None`.
pub(crate) fn found<T>(outcome: Result<T, Error>) -> anyhow::Result<Option<T>> {
    match outcome {
        Err(error) if has_code(&error, 404) => Ok(None),
        outcome => outcome.map(Some).map_err(plain),
    }
}

/// Docker's own words, without the status code.
pub(crate) fn plain(error: Error) -> anyhow::Error {
    match error {
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            anyhow::anyhow!(message)
        }
        other => other.into(),
    }
}

pub(crate) fn label<'a>(labels: &'a Option<Labels>, key: &str) -> &'a str {
    labels.as_ref().and_then(|labels| labels.get(key)).map_or("", String::as_str)
}

pub(crate) fn short_digest(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}

impl Engine {
    pub(crate) async fn connect(authority: &str) -> anyhow::Result<Self> {
        let connected = async {
            let api = crate::connection::client()?.negotiate_version().await?;
            anyhow::Ok((api.info().await?, api))
        };
        let (info, api) = connected.await.map_err(|error| {
            anyhow::anyhow!(
                "cannot reach Docker at {}: {error:#}. Start Docker, set DOCKER_HOST, or use --runtime simulated, \
                 which needs none",
                crate::connection::host()
            )
        })?;
        let version = format!("docker://{}", info.server_version.as_deref().unwrap_or_default());
        let features = Features::new(info, &api.client_version());
        Ok(Self { api, cluster: short_digest(authority.trim().as_bytes()), version, features })
    }

    /// The name of the cluster's network, and how the names of its containers and volumes begin.
    pub(crate) fn prefix(&self) -> String {
        format!("coracle-{}", self.cluster)
    }

    pub(crate) fn labels(&self, more: &[(&str, &str)]) -> Labels {
        let all = more.iter().copied().chain([(CLUSTER, self.cluster.as_str()), FORMAT]);
        all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// Selects what this cluster made, and nothing else.
    pub(crate) fn filter(&self, more: &[(&str, &str)]) -> Option<HashMap<String, Vec<String>>> {
        let wanted = self.labels(more).into_iter().filter(|(key, _)| key != FORMAT.0);
        let labels = wanted.map(|(key, value)| format!("{key}={value}"));
        Some([("label".to_owned(), labels.collect())].into())
    }

    pub(crate) async fn containers(&self, labels: &[(&str, &str)]) -> anyhow::Result<Vec<ContainerSummary>> {
        let options = ListContainersOptions { all: true, filters: self.filter(labels), ..Default::default() };
        self.api.list_containers(Some(options)).await.map_err(plain)
    }

    /// Creates a container and starts it. Returns its id.
    pub(crate) async fn launch(&self, name: String, mut body: ContainerCreateBody) -> anyhow::Result<String> {
        body.healthcheck = Some(HealthConfig { test: Some(vec!["NONE".to_owned()]), ..Default::default() });
        // An image that Compose built would otherwise make its containers look like Compose's.
        let inherited = ["com.docker.compose.project", "com.docker.compose.service"];
        body.labels.get_or_insert_default().extend(inherited.map(|key| (key.to_owned(), String::new())));
        let options = CreateContainerOptions { name: Some(name), ..Default::default() };
        let id = self.api.create_container(Some(options), body).await.map_err(plain)?.id;
        self.api.start_container(&id, None).await.map_err(plain).map_err(isolation::with_field)?;
        Ok(id)
    }

    /// Kills the container, and returns once it is gone.
    pub(crate) async fn remove(&self, id: &str) -> anyhow::Result<()> {
        let (options, mut backoff) = (RemoveContainerOptions { v: true, force: true, link: false }, Backoff::default());
        for _ in 0..30 {
            match self.api.remove_container(id, Some(options.clone())).await {
                // Another removal is under way.
                Err(error) if has_code(&error, 409) => backoff.wait().await,
                outcome => return found(outcome).map(drop),
            }
        }
        anyhow::bail!("Docker does not finish removing the container {id}")
    }

    /// A container that has ended meanwhile is no error.
    pub(crate) async fn signal(&self, id: &str, signal: &str) -> anyhow::Result<()> {
        match self.api.kill_container(id, Some(KillContainerOptions { signal: signal.to_owned() })).await {
            Err(error) if has_code(&error, 409) => Ok(()),
            outcome => found(outcome).map(drop),
        }
    }
}
