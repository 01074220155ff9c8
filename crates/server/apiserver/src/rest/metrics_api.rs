//! Serves `metrics.k8s.io` as metrics-server does.

use coracle_api::{Quantity, Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;
use coracle_registry::attributes::{Target, Verb};
use coracle_registry::errors::{method_not_allowed, no_such_route};
use coracle_store::Filter;

use super::accept::{Encoding, Shape};
use super::{Reply, RestRequest};
use crate::resource_metrics::{self, API_VERSION};

/// Answers an authorized request for NodeMetrics or PodMetrics.
pub(super) async fn handle(call: &RestRequest<'_>, verb: Verb, target: &Target) -> Result<Reply> {
    let Target { resource, key, subresource, .. } = target;
    let kind = match (&*resource.plural, key.namespace.is_empty()) {
        _ if !subresource.is_empty() => return Err(no_such_route()),
        ("nodes", true) => "NodeMetrics",
        ("pods", is_everywhere) if !(is_everywhere && verb == Verb::Get) => "PodMetrics",
        _ => return Err(no_such_route()),
    };
    let accepted = call.negotiate(|format| {
        format.encoding != Encoding::Protobuf && matches!(format.shape, Shape::Object | Shape::Table)
    })?;
    let reader = call.registry.reader();
    let records = match verb {
        Verb::Get => Vec::from_iter(reader.get(&resource.plural, key)),
        Verb::List => {
            let selection = call.query.selection();
            let filter = Filter {
                labels: selection.labels.parse().map_err(Status::bad_request)?,
                fields: selection.fields.parse().map_err(Status::bad_request)?,
                ..Filter::default()
            };
            if let Some(term) =
                filter.fields.0.iter().find(|term| !matches!(&*term.field, "metadata.name" | "metadata.namespace"))
            {
                return Err(Status::bad_request(format_args!("field label not supported: {}", term.field)));
            }
            let mut records = reader.all(&resource.plural, Some(&*key.namespace).filter(|name| !name.is_empty()));
            records.retain(|record| filter.matches(record));
            records
        }
        _ => return Err(method_not_allowed()),
    };
    let streams = &call.state.node_streams;
    let now = call.registry.clock().now();
    let mut items = match kind {
        "NodeMetrics" => resource_metrics::of_nodes(streams, &records, now).await,
        _ => resource_metrics::of_pods(reader, streams, &records, now).await,
    };
    if verb == Verb::Get && items.is_empty() {
        return Err(Status::not_found(resource, &key.name));
    }
    let document = if accepted.shape == Shape::Table {
        table(&items, accepted.meta_version)
    } else if verb == Verb::Get {
        let mut object = items.pop().unwrap_or_default();
        object["kind"] = kind.into();
        object["apiVersion"] = API_VERSION.into();
        object
    } else {
        json!({"kind": format!("{kind}List"), "apiVersion": API_VERSION, "metadata": {}, "items": items})
    };
    Ok(Reply::value(&document, accepted))
}

fn table(items: &[Value], meta_version: &str) -> Value {
    let columns = [("Name", "name"), ("cpu", "quantity"), ("memory", "quantity"), ("Window", "duration")];
    let columns = columns.map(
        |(name, format)| json!({"name": name, "type": "string", "format": format, "description": "", "priority": 0}),
    );
    let row = |item: &Value| {
        let [cpu, memory] = ["usage.cpu", "usage.memory"].map(|path| {
            let amounts = item.list("containers").iter().map(|container| container.quantity(path));
            amounts.reduce(|sum: Quantity, amount| sum + amount).unwrap_or_else(|| item.quantity(path)).to_string()
        });
        let object = json!({"kind": "PartialObjectMetadata", "apiVersion": meta_version, "metadata": item["metadata"]});
        json!({"cells": [item.text("metadata.name"), cpu, memory, item.text("window")], "object": object})
    };
    let rows: Value = items.iter().map(row).collect();
    json!({"kind": "Table", "apiVersion": meta_version, "metadata": {}, "columnDefinitions": columns.to_vec(), "rows": rows})
}
