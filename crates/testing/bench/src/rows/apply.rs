//! Server-side apply of a custom resource, with a change each time.

use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use serde_json::json;

use super::Trial;
use crate::connection::{Connection, allowing, expect};
use crate::figures::Figures;
use crate::progress::Progress;

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const APPLY: &str = "application/apply-patch+yaml";
/// Enough that two connections seldom write to the same one.
const OBJECTS_FOR_A_CONNECTION: usize = 4;
const POLL: Duration = Duration::from_millis(50);

fn group(trial: &Trial<'_>) -> String {
    format!("{}.example.com", trial.pods.namespace)
}

fn definition(group: &str) -> String {
    let (text, number) = (json!({"type": "string"}), json!({"type": "integer", "minimum": 0}));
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

pub(super) async fn measure(trial: &Trial<'_>, figures: &mut Figures) -> Result<()> {
    let (group, mut connection) = (group(trial), trial.connection().await?);
    let widgets = format!("/apis/{group}/v1/namespaces/{}/widgets", trial.pods.namespace);
    connection.post(DEFINITIONS, definition(&group)).await?;
    let served = async {
        while allowing(StatusCode::NOT_FOUND, connection.get(&widgets).await)?.is_none() {
            tokio::time::sleep_until(tokio::time::Instant::now() + POLL).await;
        }
        Ok(())
    };
    Progress::new("definitions served", 1).during(served).await?;

    let objects = trial.plan.connections.get() * OBJECTS_FOR_A_CONNECTION;
    let apply = async |connection: &mut Connection, number: usize| {
        let (name, image) = (number % objects, format!(r#""image":"app:{number}""#));
        let widget = format!(
            r#"{{"apiVersion":"{group}/v1","kind":"Widget","metadata":{{"name":"w-{name}","labels":{{"app":"a"}}}},"spec":{{{image},"replicas":3,"settings":{{"a":"1","b":"2"}},"ports":[{{"name":"http","port":80}},{{"name":"metrics","port":9090}}]}}}}"#
        );
        let answer = connection.patch(&format!("{widgets}/w-{name}?fieldManager=bench"), APPLY, widget).await?;
        [&*image, r#""operation":"Apply""#, r#""protocol":"TCP""#].iter().try_for_each(|text| expect(&answer, text))
    };
    let mut load = trial.load().await?;
    load.run("widgets made", 0..objects, &apply).await?;
    for numbers in trial.batches(trial.share_of_pods(2)) {
        let changes = load.run("widgets applied", numbers.start + objects..numbers.end + objects, &apply);
        figures.rate("apply", numbers.len(), trial.meter.time(changes).await?.0);
    }
    Ok(())
}

pub(super) async fn clear(trial: &Trial<'_>) -> Result<()> {
    trial.connection().await?.delete(&format!("{DEFINITIONS}/widgets.{}", group(trial))).await.map(drop)
}
