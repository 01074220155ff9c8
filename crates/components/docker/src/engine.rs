//! A client of the Docker engine that sees only what one cluster has created there.

use std::collections::HashMap;

use bollard::errors::Error;
use bollard::models::{ContainerCreateBody, ContainerSummary, HealthConfig};
use bollard::query_parameters::{
    CreateContainerOptions, KillContainerOptions, ListContainersOptions, RemoveContainerOptions,
};
use coracle_client::Backoff;

use crate::features::EngineFeatures;
use crate::isolation;
use crate::labels::{CLUSTER, FORMAT, Labels};

/// How often a removal is tried while Docker says that another removal of the container is in progress.
const MAX_REMOVE_ATTEMPTS: usize = 30;

/// A connection to Docker on behalf of one cluster.
#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) api: bollard::Docker,
    /// The cluster's ID. It is derived from the cluster's CA certificate, which no other cluster has.
    pub(crate) cluster: String,
    /// The Node's `containerRuntimeVersion`.
    pub(crate) version: String,
    /// What the engine could do when the agent started.
    pub(crate) features: EngineFeatures,
}

pub(crate) fn has_status_code(error: &Error, code: u16) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code, .. } if *status_code == code)
}

/// Turns a 404 response into `None`.
pub(crate) fn ignore_not_found<T>(result: Result<T, Error>) -> anyhow::Result<Option<T>> {
    match result {
        Err(error) if has_status_code(&error, 404) => Ok(None),
        result => result.map(Some).map_err(error_message),
    }
}

/// Keeps only Docker's own message, because the status code means nothing in a pod's status or events.
pub(crate) fn error_message(error: Error) -> anyhow::Error {
    match error {
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            anyhow::anyhow!(message)
        }
        other => other.into(),
    }
}

/// Returns the first 12 hexadecimal digits of the SHA-256 digest.
pub(crate) fn short_digest(bytes: &[u8]) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
    digest.as_ref().iter().take(6).map(|byte| format!("{byte:02x}")).collect()
}

impl Engine {
    /// Connects for the cluster whose CA certificate is `authority`. The error says what the user can do.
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
        let features = EngineFeatures::new(info, &api.client_version());
        Ok(Self { api, cluster: short_digest(authority.trim().as_bytes()), version, features })
    }

    /// Returns the name of the cluster's network, which is also how the names of its containers and volumes begin.
    pub(crate) fn prefix(&self) -> String {
        format!("coracle-{}", self.cluster)
    }

    /// Returns the labels for a new object: those of the cluster, and `extra`.
    pub(crate) fn labels(&self, extra: &[(&str, &str)]) -> Labels {
        let all = extra.iter().copied().chain([(CLUSTER, self.cluster.as_str()), FORMAT]);
        all.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    /// Returns a filter for this cluster's objects that also have the `extra` labels, in any version of the format.
    pub(crate) fn filter(&self, extra: &[(&str, &str)]) -> Option<HashMap<String, Vec<String>>> {
        let required = self.labels(extra).into_iter().filter(|(key, _)| key != FORMAT.0);
        let labels = required.map(|(key, value)| format!("{key}={value}"));
        Some([("label".to_owned(), labels.collect())].into())
    }

    /// Lists this cluster's containers that have these labels, whether they run or not.
    pub(crate) async fn list_containers(&self, labels: &[(&str, &str)]) -> anyhow::Result<Vec<ContainerSummary>> {
        let options = ListContainersOptions { all: true, filters: self.filter(labels), ..Default::default() };
        self.api.list_containers(Some(options)).await.map_err(error_message)
    }

    /// Creates and starts a container, and returns its ID.
    pub(crate) async fn create_and_start(&self, name: String, body: ContainerCreateBody) -> anyhow::Result<String> {
        let id = self.create(name, body).await?;
        self.start(&id).await?;
        Ok(id)
    }

    /// Creates a container without starting it, and returns its ID.
    pub(crate) async fn create(&self, name: String, mut body: ContainerCreateBody) -> anyhow::Result<String> {
        // Kubernetes ignores an image's HEALTHCHECK.
        body.healthcheck = Some(HealthConfig { test: Some(vec!["NONE".to_owned()]), ..Default::default() });
        // An image that Compose built has these labels. Compose would treat a container that inherited them as its own.
        let inherited = ["com.docker.compose.project", "com.docker.compose.service"];
        body.labels.get_or_insert_default().extend(inherited.map(|key| (key.to_owned(), String::new())));
        let options = CreateContainerOptions { name: Some(name), ..Default::default() };
        Ok(self.api.create_container(Some(options), body).await.map_err(error_message)?.id)
    }

    pub(crate) async fn start(&self, id: &str) -> anyhow::Result<()> {
        self.api.start_container(id, None).await.map_err(error_message).map_err(isolation::name_failed_field)
    }

    /// Kills and removes the container, and returns once it is gone.
    pub(crate) async fn remove(&self, id: &str) -> anyhow::Result<()> {
        let options = RemoveContainerOptions { v: true, force: true, link: false };
        let mut backoff = Backoff::default();
        for _ in 0..MAX_REMOVE_ATTEMPTS {
            match self.api.remove_container(id, Some(options.clone())).await {
                // Another removal is in progress.
                Err(error) if has_status_code(&error, 409) => backoff.wait().await,
                result => return ignore_not_found(result).map(drop),
            }
        }
        anyhow::bail!("Docker does not finish removing the container {id}")
    }

    /// Sends a signal to the container. It is not an error if the container has already exited.
    pub(crate) async fn signal(&self, id: &str, signal: &str) -> anyhow::Result<()> {
        match self.api.kill_container(id, Some(KillContainerOptions { signal: signal.to_owned() })).await {
            Err(error) if has_status_code(&error, 409) => Ok(()),
            result => ignore_not_found(result).map(drop),
        }
    }
}
