//! From one version of a custom kind to another.

use std::time::Duration;

use coracle_api::{Reason, ResourceId, Result, Status};
use coracle_custom::Definition;
use coracle_json::{Value, json};
use coracle_kinds::{Json, Kind, Part, Write, validate_metadata};

use crate::registry::Registry;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Stored objects get the defaults of the version that they are stored in, and then take the form of `kind`.
pub(crate) async fn to_served(
    registry: &Registry,
    definition: &Definition,
    kind: &Kind,
    objects: &mut [Value],
) -> Result<()> {
    for object in objects.iter_mut() {
        let (_, version) = ResourceId::split_api_version(object.text("apiVersion"));
        definition.kind(version).unwrap_or(kind).strategy.to_served(object);
    }
    convert(registry, definition, kind, objects).await
}

pub(crate) async fn to_stored(
    registry: &Registry,
    definition: &Definition,
    stored: &Kind,
    object: &mut Value,
) -> Result<()> {
    convert(registry, definition, stored, std::slice::from_mut(object)).await?;
    // A read would add these, and what is read in the storage version is not looked at again.
    stored.strategy.to_served(object);
    Ok(())
}

async fn convert(registry: &Registry, definition: &Definition, kind: &Kind, objects: &mut [Value]) -> Result<()> {
    let wanted = kind.resource.api_version();
    let mut others: Vec<&mut Value> = objects.iter_mut().filter(|object| object.text("apiVersion") != wanted).collect();
    if let (Some(webhook), Some(first)) = (definition.conversion_webhook(), others.first()) {
        let subject = format!("conversion webhook for {}, Kind={}", first.text("apiVersion"), kind.name);
        let outcome = by_webhook(registry, webhook, kind, &mut others).await;
        outcome.map_err(|why| Status::new(Reason::Unknown, format_args!("{subject} failed: {why}")))?;
    }
    for object in others {
        object["apiVersion"] = wanted.as_str().into();
        kind.strategy.to_stored(object);
    }
    Ok(())
}

async fn by_webhook(
    registry: &Registry,
    webhook: &Value,
    kind: &Kind,
    objects: &mut [&mut Value],
) -> Result<(), String> {
    let version =
        webhook.texts("conversionReviewVersions").find(|version| matches!(*version, "v1" | "v1beta1")).unwrap_or("v1");
    let (uid, wanted) = (uuid::Uuid::new_v4().to_string(), kind.resource.api_version());
    let review = json!({
        "apiVersion": format!("apiextensions.k8s.io/{version}"),
        "kind": "ConversionReview",
        "request": {"uid": uid, "desiredAPIVersion": wanted, "objects": objects},
    });
    let mut answer = registry.webhooks.call(&webhook["clientConfig"], TIMEOUT, &review).await?;
    let is_ours = !answer.differs("apiVersion", &review)
        && !answer.differs("kind", &review)
        && answer.text("response.uid") == uid;
    if version == "v1" && !is_ours {
        return Err("the answer does not have the apiVersion, kind and uid of the request".to_owned());
    }
    match (answer.text("response.result.status"), answer.text("response.result.message")) {
        ("Success", _) => {}
        (status, "") => return Err(format!("response.result.status was {status:?}, not \"Success\"")),
        (_, message) => return Err(message.to_owned()),
    }
    let converted = answer.list_mut("response.convertedObjects");
    if converted.len() != objects.len() {
        return Err(format!("it returned {} objects, expected {}", converted.len(), objects.len()));
    }
    for (index, (object, converted)) in objects.iter_mut().zip(converted).enumerate() {
        **object = accepted(registry, object, converted.take(), kind)
            .map_err(|why| format!("invalid object at index {index}: {why}"))?;
    }
    Ok(())
}

/// Of the metadata, a webhook may change only labels and annotations.
fn accepted(registry: &Registry, original: &Value, mut converted: Value, kind: &Kind) -> Result<Value, String> {
    if converted.text("apiVersion") != kind.resource.api_version() {
        return Err(format!("its apiVersion is not {}", kind.resource.api_version()));
    }
    let fixed = ["kind", "metadata.name", "metadata.namespace", "metadata.uid"];
    if let Some(changed) = fixed.iter().find(|path| converted.text(path) != original.text(path)) {
        return Err(format!("it must have the same {changed}"));
    }
    let given = json!({"metadata": converted.cut("metadata")});
    converted.restore("metadata", original);
    converted.restore("metadata.labels", &given);
    converted.restore("metadata.annotations", &given);
    kind.strategy.normalise(&kind.schema, &mut converted).map_err(|error| error.to_string())?;
    let write = Write { old: None, part: Part::Main, now: registry.clock.now() };
    let faults = validate_metadata(&converted, write, kind.namespaced, coracle_api::names::path_segment);
    faults.first().map_or(Ok(converted), |fault| Err(fault.to_string()))
}
