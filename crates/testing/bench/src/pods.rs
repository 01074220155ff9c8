//! The benchmark's pods, `p-0`, `p-1` and so on, and the namespaces that hold them.

use std::ops::Range;
use std::sync::LazyLock;

use anyhow::Result;
use http::StatusCode;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::json;

use crate::connection::{Connection, allowing, expect};
use crate::load::Load;
use crate::watch::number_after;

/// Part of a spec that keeps every scheduler away from the pod.
pub(crate) const UNSCHEDULED: &str = r#""schedulerName":"nobody","#;
const CONTAINER: &str = r#"{"name":"app","image":"pause","resources":{"requests":{"cpu":"10m","memory":"16Mi"}}}"#;

static NAME: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""name":"p-"#));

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
}

#[derive(Deserialize)]
pub(crate) struct Spec {
    #[serde(default, rename = "nodeName")]
    pub(crate) node: String,
}

/// The number of the pod in some JSON.
pub(crate) fn number(json: &[u8]) -> Option<usize> {
    number_after(&NAME, json)?.try_into().ok()
}

/// The pods of one namespace.
pub(crate) struct Pods {
    pub(crate) namespace: String,
    pub(crate) path: String,
}

impl Pods {
    pub(crate) fn of(namespace: String) -> Self {
        Self { path: format!("/api/v1/namespaces/{namespace}/pods"), namespace }
    }

    /// Makes the namespace and its service account, unless they are there.
    pub(crate) async fn prepare(&self, connection: &mut Connection) -> Result<()> {
        let accounts = format!("/api/v1/namespaces/{}/serviceaccounts", self.namespace);
        for (path, name) in [("/api/v1/namespaces", &*self.namespace), (&accounts, "default")] {
            let object = json!({"metadata": {"name": name}}).to_string();
            allowing(StatusCode::CONFLICT, connection.post(path, object).await)?;
        }
        Ok(())
    }

    /// `spec` is more fields, each followed by a comma.
    pub(crate) async fn create(&self, connection: &mut Connection, number: usize, app: &str, spec: &str) -> Result<()> {
        let pod = format!(
            r#"{{"apiVersion":"v1","kind":"Pod","metadata":{{"name":"p-{number}","labels":{{"app":"{app}"}}}},"spec":{{{spec}"containers":[{CONTAINER}]}}}}"#
        );
        let answer = connection.post(&self.path, pod).await?;
        expect(&answer, r#""managedFields":[{"#)?;
        expect(&answer, &format!(r#""name":"p-{number}""#))
    }

    pub(crate) async fn fill(&self, load: &mut Load, numbers: Range<usize>) -> Result<()> {
        let create =
            async |connection: &mut Connection, number| self.create(connection, number, "a", UNSCHEDULED).await;
        load.run("pods created", numbers, create).await.map(drop)
    }

    pub(crate) async fn get(&self, connection: &mut Connection, number: usize) -> Result<()> {
        expect(&connection.get(&format!("{}/p-{number}", self.path)).await?, &format!(r#""name":"p-{number}""#))
    }

    /// Removes the pods that there are of these, with no grace.
    pub(crate) async fn remove(&self, load: &mut Load, numbers: Range<usize>) -> Result<()> {
        let remove = async |connection: &mut Connection, number| {
            let answer = connection.delete(&format!("{}/p-{number}?gracePeriodSeconds=0", self.path)).await;
            allowing(StatusCode::NOT_FOUND, answer).map(drop)
        };
        load.run("pods removed", numbers, remove).await.map(drop)
    }
}
