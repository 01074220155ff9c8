//! Measures server-side apply of a custom resource. Each request changes the object.

use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::context::RowContext;
use crate::connection::{Connection, check_response, ignore_status};
use crate::figures::Figures;
use crate::progress::Progress;

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const APPLY: &str = "application/apply-patch+yaml";
/// With this many objects, two connections seldom write to the same object.
const OBJECTS_PER_CONNECTION: usize = 4;
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The fields of a response that show that the server applied, tracked and defaulted the object.
#[derive(Deserialize)]
struct Widget<'a> {
    #[serde(borrow)]
    metadata: WidgetMetadata<'a>,
    spec: WidgetSpec<'a>,
}

#[derive(Deserialize)]
struct WidgetMetadata<'a> {
    #[serde(borrow, default, rename = "managedFields")]
    managed_fields: Vec<ManagedFieldsEntry<'a>>,
}

#[derive(Deserialize)]
struct ManagedFieldsEntry<'a> {
    operation: &'a str,
}

#[derive(Deserialize)]
struct WidgetSpec<'a> {
    image: &'a str,
    ports: Vec<Port<'a>>,
}

#[derive(Deserialize)]
struct Port<'a> {
    protocol: Option<&'a str>,
}

fn group(context: &RowContext<'_>) -> String {
    format!("{}.example.com", context.pods.namespace)
}

fn definition(group: &str) -> String {
    let text = json!({"type": "string"});
    let number = json!({"type": "integer", "minimum": 0});
    let port = json!({
        "type": "object",
        "required": ["name"],
        "properties": {"name": text, "port": number, "protocol": {"type": "string", "default": "TCP"}},
    });
    let spec = json!({"type": "object", "properties": {
        "image": text,
        "replicas": number,
        "settings": {"type": "object", "additionalProperties": text},
        "ports": {"type": "array", "items": port, "x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]},
    }});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    json!({"metadata": {"name": format!("widgets.{group}")}, "spec": spec}).to_string()
}

pub(super) async fn measure(context: &RowContext<'_>, figures: &mut Figures) -> Result<()> {
    let group = group(context);
    let mut connection = context.connection().await?;
    let widgets = format!("/apis/{group}/v1/namespaces/{}/widgets", context.pods.namespace);
    connection.post(DEFINITIONS, definition(&group)).await?;
    let served = async {
        while ignore_status(StatusCode::NOT_FOUND, connection.get(&widgets).await)?.is_none() {
            tokio::time::sleep_until(tokio::time::Instant::now() + POLL_INTERVAL).await;
        }
        Ok(())
    };
    Progress::new("definitions served", 1).during(served).await?;

    let objects = context.flags.connections.get() * OBJECTS_PER_CONNECTION;
    let apply = async |connection: &mut Connection, number: usize| {
        let name = number % objects;
        let image = format!("app:{number}");
        let widget = format!(
            r#"{{"apiVersion":"{group}/v1","kind":"Widget","metadata":{{"name":"w-{name}","labels":{{"app":"a"}}}},"spec":{{"image":"{image}","replicas":3,"settings":{{"a":"1","b":"2"}},"ports":[{{"name":"http","port":80}},{{"name":"metrics","port":9090}}]}}}}"#
        );
        let response = connection.patch(&format!("{widgets}/w-{name}?fieldManager=bench"), APPLY, widget).await?;
        let Widget { metadata, spec } = serde_json::from_slice(&response)?;
        check_response(&response, spec.image == image, "the applied image")?;
        check_response(
            &response,
            metadata.managed_fields.iter().any(|entry| entry.operation == "Apply"),
            "managedFields",
        )?;
        check_response(&response, spec.ports.iter().any(|port| port.protocol == Some("TCP")), "the default protocol")
    };
    let mut load = context.load().await?;
    load.run("widgets made", 0..objects, &apply).await?;
    for numbers in context.batches(context.pods_divided_by(2)) {
        let changes = load.run("widgets applied", numbers.start + objects..numbers.end + objects, &apply);
        figures.add_rate("apply", numbers.len(), context.meter.time(changes).await?.0);
    }
    Ok(())
}

pub(super) async fn clean_up(context: &RowContext<'_>) -> Result<()> {
    context.connection().await?.delete(&format!("{DEFINITIONS}/widgets.{}", group(context))).await.map(drop)
}
