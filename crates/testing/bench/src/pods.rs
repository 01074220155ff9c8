//! The benchmark's pods, `p-0`, `p-1` and so on, and the namespaces that hold them.

use std::ops::Range;

use anyhow::Result;
use http::StatusCode;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::connection::{Connection, check_response, ignore_status};
use crate::identity::Identity;
use crate::load::Load;

/// A field of a pod's spec that makes every scheduler ignore the pod.
pub(crate) const NO_SCHEDULER: &str = r#""schedulerName":"nobody","#;
const CONTAINER: &str = r#"{"name":"app","image":"pause","resources":{"requests":{"cpu":"10m","memory":"16Mi"}}}"#;

#[derive(Deserialize)]
pub(crate) struct List {
    pub(crate) items: Vec<Pod>,
}

#[derive(Deserialize)]
pub(crate) struct Pod {
    pub(crate) metadata: Metadata,
    pub(crate) spec: Spec,
}

#[derive(Deserialize)]
pub(crate) struct Metadata {
    pub(crate) name: String,
    #[serde(default, rename = "managedFields")]
    managed_fields: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
pub(crate) struct Spec {
    #[serde(default, rename = "nodeName")]
    pub(crate) node: String,
}

/// Returns N for the name `p-N`.
pub(crate) fn number(name: &str) -> Option<usize> {
    name.strip_prefix("p-")?.parse().ok()
}

/// The pods of one namespace.
pub(crate) struct PodNamespace {
    pub(crate) namespace: String,
    pub(crate) path: String,
}

impl PodNamespace {
    pub(crate) fn of(namespace: String) -> Self {
        Self { path: format!("/api/v1/namespaces/{namespace}/pods"), namespace }
    }

    /// Creates the namespace and its default ServiceAccount, unless they exist.
    pub(crate) async fn prepare(&self, connection: &mut Connection) -> Result<()> {
        let accounts = format!("/api/v1/namespaces/{}/serviceaccounts", self.namespace);
        for (path, name) in [("/api/v1/namespaces", &*self.namespace), (&accounts, "default")] {
            let object = json!({"metadata": {"name": name}}).to_string();
            ignore_status(StatusCode::CONFLICT, connection.post(path, object).await)?;
        }
        Ok(())
    }

    /// Creates one pod. `spec` is JSON text of further fields of its spec, each followed by a comma.
    pub(crate) async fn create(&self, connection: &mut Connection, number: usize, app: &str, spec: &str) -> Result<()> {
        let pod = format!(
            r#"{{"apiVersion":"v1","kind":"Pod","metadata":{{"name":"p-{number}","labels":{{"app":"{app}"}}}},"spec":{{{spec}"containers":[{CONTAINER}]}}}}"#
        );
        let response = connection.post(&self.path, pod).await?;
        let Pod { metadata, .. } = serde_json::from_slice(&response)?;
        check_response(&response, !metadata.managed_fields.is_empty(), "managedFields")?;
        check_response(&response, self::number(&metadata.name) == Some(number), "the pod's name")
    }

    pub(crate) async fn create_all(&self, load: &mut Load, numbers: Range<usize>) -> Result<()> {
        let create =
            async |connection: &mut Connection, number| self.create(connection, number, "a", NO_SCHEDULER).await;
        load.run("pods created", numbers, create).await.map(drop)
    }

    pub(crate) async fn get(&self, connection: &mut Connection, number: usize) -> Result<()> {
        let response = connection.get(&format!("{}/p-{number}", self.path)).await?;
        let name = Identity::of_object(&response)?.name;
        check_response(&response, name.and_then(self::number) == Some(number), "the pod's name")
    }

    /// Deletes these pods without a grace period. Those that do not exist are skipped.
    pub(crate) async fn delete_all(&self, load: &mut Load, numbers: Range<usize>) -> Result<()> {
        let remove = async |connection: &mut Connection, number| {
            let response = connection.delete(&format!("{}/p-{number}?gracePeriodSeconds=0", self.path)).await;
            ignore_status(StatusCode::NOT_FOUND, response).map(drop)
        };
        load.run("pods removed", numbers, remove).await.map(drop)
    }
}
