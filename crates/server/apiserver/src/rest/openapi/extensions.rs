//! Adds the OpenAPI documents of extension servers to this server's own.

use coracle_json::{Value, json};

use crate::aggregation::Aggregator;

/// An extension server's document, and the path of the group version that it answers for, such as `apis/a.io/v1`.
pub(super) struct RemoteDocument {
    prefix: String,
    document: Value,
}

/// Reads `path` from the server of each available APIService. A server that has no such document is left out.
pub(super) async fn fetch(aggregator: &Aggregator, path: &str) -> Vec<RemoteDocument> {
    let services = aggregator.api_services();
    let mut reads = Vec::new();
    for api in services.remote.iter().filter(|api| api.is_available()) {
        reads.push(async move {
            let document = aggregator.client.document(api.service.as_ref()?, path, "application/json").await.ok()?;
            Some(RemoteDocument { prefix: format!("apis/{}/{}", api.group, api.version), document })
        });
    }
    futures::future::join_all(reads).await.into_iter().flatten().collect()
}

/// Lists each group version that its server has a v3 document for, with the server's own hash.
pub(super) fn add_to_index(index: &mut Value, remote: &[RemoteDocument]) {
    for RemoteDocument { prefix, document } in remote {
        let Some(url) = document["paths"][prefix.as_str()]["serverRelativeURL"].as_str() else { continue };
        let query = url.find('?').map_or("", |start| &url[start..]);
        index["paths"][prefix.as_str()] = json!({"serverRelativeURL": format!("/openapi/v3/{prefix}{query}")});
    }
}

/// Adds each server's paths under its group version, and the definitions whose names are new.
pub(super) fn add_to_v2(merged: &mut Value, remote: &[RemoteDocument]) {
    for RemoteDocument { prefix, document } in remote {
        let prefix = format!("/{prefix}/");
        for (path, item) in document["paths"].fields().filter(|(path, _)| path.starts_with(&prefix)) {
            merged["paths"][path.as_str()] = with_inline_parameters(item, &document["parameters"]);
        }
        for (name, definition) in document["definitions"].fields() {
            if merged["definitions"].get(name).is_none() {
                merged["definitions"][name.as_str()] = definition.clone();
            }
        }
    }
}

/// Replaces each reference to one of the `shared` parameters with that parameter. The merged document has no shared ones.
fn with_inline_parameters(value: &Value, shared: &Value) -> Value {
    let name = value["$ref"].as_str().and_then(|reference| reference.strip_prefix("#/parameters/"));
    match (name, value) {
        (Some(name), _) => shared[name].clone(),
        (None, Value::Array(items)) => items.iter().map(|item| with_inline_parameters(item, shared)).collect(),
        (None, Value::Object(_)) => {
            value.fields().map(|(key, field)| (key.as_str(), with_inline_parameters(field, shared))).collect()
        }
        (None, scalar) => scalar.clone(),
    }
}
