//! Builds the report of a wait that timed out: the objects, their Events, and why their pods are not ready.

use std::collections::{HashMap, HashSet};

use coracle_api::ResourceId;
use coracle_client::Client;
use coracle_escape::escape_line;
use coracle_objects::PartialObjectMetadata;
use coracle_schema::text::to_yaml;
use serde_json::Value;

use super::fields::{condition, items, text};
use super::reference::{Reference, resource_of};
use crate::error::Result;

const EVENTS: ResourceId = ResourceId::of("", "v1", "events");
const PODS: ResourceId = ResourceId::of("", "v1", "pods");
const MAX_OBJECTS: usize = 3;
const MAX_LINES: usize = 15;

pub(super) async fn explain(client: &Client, reference: &Reference) -> Result<String> {
    let objects = reference.read(client).await?;
    let namespace = &reference.selection.namespace;
    if objects.is_empty() {
        let others = Reference::of(reference.resource.clone(), "", None).read(client).await?;
        let others = section(&format!("The cluster's {}", reference.resource), others.iter().map(title).collect());
        return Ok(format!("There is no such object.\n\n{others}"));
    }
    let uids = uids_with_dependents(client, namespace, &objects).await?;
    let mut events = Reference::of(EVENTS, namespace, None).read(client).await?;
    events.retain(|event| uids.contains(text(event, "/involvedObject/uid")));
    events.sort_by_key(|event| std::cmp::Reverse(text(event, "/metadata/resourceVersion").parse::<u64>().ok()));
    let mut pods = Reference::of(PODS, namespace, None).read(client).await?;
    pods.retain(|pod| uids.contains(text(pod, "/metadata/uid")));

    let mut parts: Vec<String> = objects.iter().take(MAX_OBJECTS).map(to_redacted_yaml).collect();
    if objects.len() > MAX_OBJECTS {
        parts.push(section("Also selected", objects.iter().skip(MAX_OBJECTS).map(title).collect()));
    }
    parts.push(section("Events, newest first", events.iter().map(event_line).collect()));
    if !pods.is_empty() {
        let reasons = pods.iter().filter_map(|pod| Some(format!("{}: {}", title(pod), not_ready_reason(pod)?)));
        parts.push(section("Pods that are not ready", reasons.collect()));
    }
    Ok(parts.join("\n\n"))
}

/// Returns the uids of `roots` and of all their direct and indirect dependents.
async fn uids_with_dependents(client: &Client, namespace: &str, roots: &[Value]) -> Result<HashSet<String>> {
    let mut children: HashMap<String, Vec<String>> = HashMap::new();
    for kind in client.discover().await? {
        if !kind.preferred || !(kind.namespaced || namespace.is_empty()) {
            continue;
        }
        let all = Reference::of(resource_of(&kind), namespace, None);
        // Skip a kind that cannot be listed, so that the rest of the report is still shown.
        for object in client.list(&all.resource, all.selection).await.unwrap_or_default() {
            for owner in object.parse::<PartialObjectMetadata>()?.metadata.owner_references {
                children.entry(owner.uid).or_default().push(object.uid.clone());
            }
        }
    }
    let mut unvisited: Vec<String> = roots.iter().map(|root| text(root, "/metadata/uid").to_owned()).collect();
    let mut uids = HashSet::new();
    while let Some(uid) = unvisited.pop() {
        unvisited.extend(children.remove(&uid).unwrap_or_default());
        uids.insert(uid);
    }
    Ok(uids)
}

fn to_redacted_yaml(object: &Value) -> String {
    let mut object = object.clone();
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    if object["kind"] == "Secret" {
        // Tools such as kubectl keep a copy of the data in an annotation.
        for pointer in ["/data", "/stringData", "/metadata/annotations"] {
            let values = object.pointer_mut(pointer).and_then(Value::as_object_mut).into_iter().flatten();
            values.for_each(|(_, value)| *value = "(hidden)".into());
        }
    }
    to_yaml(&object.into()).trim_end().to_owned()
}

fn title(object: &Value) -> String {
    match (text(object, "/metadata/namespace"), text(object, "/metadata/name")) {
        ("" | "default", name) => name.to_owned(),
        (namespace, name) => format!("{name} -n {namespace}"),
    }
}

fn section(heading: &str, lines: Vec<String>) -> String {
    let mut lines = Vec::from_iter(lines.iter().map(escape_line));
    if lines.len() > MAX_LINES {
        let more = lines.split_off(MAX_LINES).len();
        lines.push(format!("and {more} more"));
    }
    if lines.is_empty() { format!("{heading}: none") } else { format!("{heading}:\n  {}", lines.join("\n  ")) }
}

fn event_line(event: &Value) -> String {
    let [severity, reason, kind, name, message] =
        ["/type", "/reason", "/involvedObject/kind", "/involvedObject/name", "/message"].map(|at| text(event, at));
    format!("{severity} {reason} {}/{name}: {message}", kind.to_lowercase())
}

/// Says why a pod is not ready. Returns `None` if it is ready or has succeeded.
fn not_ready_reason(pod: &Value) -> Option<String> {
    let phase = text(pod, "/status/phase");
    if phase == "Succeeded" || condition(pod, "Ready")["status"] == "True" {
        return None;
    }
    let cause = |of: &Value| format!("{} {}", text(of, "/reason"), text(of, "/message")).trim().to_owned();
    let why = if text(pod, "/spec/nodeName").is_empty() {
        let scheduled = condition(pod, "PodScheduled");
        if scheduled.is_null() { "no scheduler has looked at it".to_owned() } else { cause(scheduled) }
    } else {
        let statuses = ["initContainerStatuses", "containerStatuses"].map(|list| items(&pod["status"][list]));
        let waiting = statuses.into_iter().flatten().find(|status| status["state"]["waiting"].is_object());
        match (waiting, condition(pod, "Ready")) {
            (Some(status), _) => format!("container {}: {}", status["name"], cause(&status["state"]["waiting"])),
            (None, Value::Null) => format!("node {} has not started it", pod["spec"]["nodeName"]),
            (None, ready) => cause(ready),
        }
    };
    Some(format!("{phase}: {why}"))
}
