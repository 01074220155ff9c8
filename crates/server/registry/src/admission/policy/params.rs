//! Finds the objects that a binding passes to its policy as `params`.

use std::sync::Arc;

use coracle_api::selector::LabelSelector;
use coracle_api::{ObjectKey, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use serde::Deserialize;

use crate::admission::ClusterView;
use crate::catalog::ResourceInfo;

/// Returns the resource that a `paramKind` names, or `None` if the policy has no `paramKind`.
pub(super) fn find_resource(cluster: &ClusterView, param_kind: &Value) -> Result<Option<Arc<ResourceInfo>>, String> {
    if param_kind.is_null() {
        return Ok(None);
    }
    let api_version = param_kind.text("apiVersion");
    let kind = param_kind.text("kind");
    let found = cluster.catalog.snapshot().find_kind(api_version, kind).cloned();
    found
        .map(Some)
        .ok_or_else(|| format!("failed to find resource referenced by paramKind: '{api_version}, Kind={kind}'"))
}

/// Returns the parameter objects, for each of which the policy is evaluated once. Without a `paramKind` or a
/// `paramRef`, the result is a single null.
pub(super) async fn collect(
    cluster: &ClusterView,
    source: Option<&ResourceInfo>,
    reference: &Value,
    request_namespace: &str,
) -> Result<Vec<Value>, String> {
    let Some(served) = source.filter(|_| !reference.is_null()) else { return Ok(vec![Value::Null]) };
    let namespace = match (served.kind.namespaced, reference.text("namespace"), request_namespace) {
        (false, "", _) => None,
        (false, ..) => return Err("paramRef.namespace must not be provided for a cluster-scoped paramKind".into()),
        (true, "", "") => return Err("paramRef needs a namespace, since the object of this request has none".into()),
        (true, "", namespace) | (true, namespace, _) => Some(namespace),
    };
    let records = match reference.text("name") {
        "" => {
            let selector = LabelSelector::deserialize(&reference["selector"]).unwrap_or_default();
            let mut all = cluster.reader.all(&served.collection, namespace);
            all.retain(|record| selector.matches(&record.summary.labels));
            all
        }
        name => Vec::from_iter(cluster.reader.get(&served.collection, &ObjectKey::new(namespace.unwrap_or(""), name))),
    };
    if records.is_empty() && reference["parameterNotFoundAction"] == "Deny" {
        return Err("no params found for policy binding with `Deny` parameterNotFoundAction".into());
    }
    let mut all = Vec::new();
    for record in records {
        all.push(
            cluster
                .converter
                .serve(served, record)
                .await
                .and_then(|object| object.value())
                .map_err(|error| error.message)?,
        );
    }
    Ok(all)
}
