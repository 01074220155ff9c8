//! The Database kind, as `crd.yaml` defines it.

use kube::CustomResource;
use serde::{Deserialize, Serialize};

/// What the user asks for.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize)]
#[kube(group = "examples.coracle.dev", version = "v1", kind = "Database", namespaced)]
#[kube(status = "DatabaseStatus", schema = "disabled")]
#[serde(rename_all = "camelCase")]
pub(crate) struct DatabaseSpec {
    pub(crate) replicas: i32,
    pub(crate) cache_size: String,
    pub(crate) log_level: String,
    #[serde(default)]
    pub(crate) metrics: bool,
}

impl DatabaseSpec {
    /// Returns the cache size, or `None` if it is not of the form `64MB`.
    pub(crate) fn cache_megabytes(&self) -> Option<u32> {
        self.cache_size.strip_suffix("MB")?.parse().ok()
    }
}

/// What the operator reports.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct DatabaseStatus {
    pub(crate) observed_generation: Option<i64>,
    pub(crate) phase: Phase,
    pub(crate) conditions: Vec<Condition>,
}

/// How far the operator has come with the observed generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) enum Phase {
    #[default]
    Progressing,
    /// Every child matches the spec. The pods may still be starting.
    Ready,
    /// The spec is invalid.
    Failed,
}

/// A status condition, with the fields that Kubernetes' own have.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Condition {
    pub(crate) r#type: String,
    pub(crate) status: String,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) last_transition_time: String,
}
