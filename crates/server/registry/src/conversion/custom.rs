//! From one version of a custom kind to another.

use std::time::Duration;

use coracle_api::{Cause, Reason, ResourceId, Result, Status};
use coracle_custom::{Definition, normalise_unpruned};
use coracle_json::{Map, Value, json};
use coracle_kinds::{Kind, ValueExt, Write, WriteTarget, validate_metadata};

use crate::catalog::ResourceInfo;
use crate::conversion::Converter;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Stored objects get the defaults of the version that they are stored in, and then take the form of `kind`.
pub(super) async fn to_served(
    converter: &Converter,
    definition: &Definition,
    kind: &Kind,
    objects: &mut [Value],
) -> Result<()> {
    let mut others = Vec::new();
    for object in objects {
        let stored = kind_in(definition, object.text("apiVersion"), "from")?;
        stored.strategy.to_served(object);
        others.extend((stored.resource != kind.resource).then_some(object));
    }
    convert(converter, definition, kind, &mut others).await?;
    others.into_iter().for_each(|object| kind.strategy.to_stored(object));
    Ok(())
}

pub(super) async fn to_stored(
    converter: &Converter,
    definition: &Definition,
    served: &ResourceInfo,
    object: &mut Value,
) -> Result<()> {
    if served.kind.resource == served.stored.resource {
        // An apply or a webhook may have left fields that the schema does not have.
        served.stored.strategy.to_stored(object);
    } else {
        convert(converter, definition, &served.stored, &mut [object]).await?;
        // A read would add the defaults, and what is read in the storage version is not looked at again.
        served.stored.strategy.to_served(object);
    }
    Ok(())
}

/// Converts as Kubernetes does for webhooks and for field ownership: without pruning and without defaults.
pub(super) async fn convert_unpruned<'a>(
    converter: &Converter,
    definition: &'a Definition,
    object: &mut Value,
    api_version: &str,
) -> Result<&'a Kind> {
    let kind = kind_in(definition, api_version, "to")?;
    // What a create starts from has nothing to convert, and a webhook would refuse it for having no name.
    let is_blank = |name: &str, value: &Value| match name {
        "metadata" => value.as_object().is_some_and(Map::is_empty),
        _ => matches!(name, "apiVersion" | "kind"),
    };
    if object.fields().all(|(name, value)| is_blank(name, value)) {
        object["apiVersion"] = api_version.into();
    } else if object.text("apiVersion") != api_version {
        convert(converter, definition, kind, &mut [object]).await?;
    }
    Ok(kind)
}

/// Cluster API matches on the wording of the error.
fn kind_in<'a>(definition: &'a Definition, api_version: &str, direction: &str) -> Result<&'a Kind> {
    let (group, version) = ResourceId::split_api_version(api_version);
    definition.kind(version).filter(|kind| kind.resource.group == group).ok_or_else(|| {
        let message = format!("request to convert CR {direction} an invalid group/version: {api_version}");
        Status::new(Reason::Unknown, message)
    })
}

async fn convert(
    converter: &Converter,
    definition: &Definition,
    kind: &Kind,
    objects: &mut [&mut Value],
) -> Result<()> {
    if let (Some(webhook), Some(first)) = (definition.conversion_webhook(), objects.first()) {
        let subject = format!("conversion webhook for {}, Kind={}", first.text("apiVersion"), kind.name);
        let outcome = by_webhook(converter, webhook, kind, objects).await;
        return outcome.map_err(|why| Status::new(Reason::Unknown, format_args!("{subject} failed: {why}")));
    }
    let wanted = kind.resource.api_version();
    objects.iter_mut().for_each(|object| object["apiVersion"] = wanted.as_str().into());
    Ok(())
}

async fn by_webhook(
    converter: &Converter,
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
    let mut answer = converter.webhook_client.call(&webhook["clientConfig"], TIMEOUT, &review).await?;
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
        **object = accepted(converter, object, converted.take(), kind)
            .map_err(|why| format!("invalid object at index {index}: {why}"))?;
    }
    Ok(())
}

/// Of the metadata, a webhook may change only labels and annotations.
fn accepted(converter: &Converter, original: &Value, mut converted: Value, kind: &Kind) -> Result<Value, String> {
    if converted.text("apiVersion") != kind.resource.api_version() {
        return Err(format!("its apiVersion is not {}", kind.resource.api_version()));
    }
    let fixed = ["kind", "metadata.name", "metadata.namespace", "metadata.uid"];
    if let Some(changed) = fixed.iter().find(|path| converted.text(path) != original.text(path)) {
        return Err(format!("it must have the same {changed}"));
    }
    if !converted["metadata"].is_object() {
        return Err("missing metadata in converted object".to_owned());
    }
    let given = json!({"metadata": converted.remove_field("metadata")});
    converted.restore("metadata", original);
    converted.restore("metadata.labels", &given);
    converted.restore("metadata.annotations", &given);
    normalise_unpruned(&mut converted).map_err(|error| error.to_string())?;
    kind.strategy.canonicalize(&mut converted);
    // The rest may still be invalid: validation comes after a conversion for a webhook or for field ownership.
    let write = Write::new(None, WriteTarget::Main, converter.clock.now());
    let faults = validate_metadata(&converted, write, kind.namespaced, coracle_api::names::path_segment);
    let is_new = |fault: &&Cause| {
        let paths = ["metadata.labels", "metadata.annotations"];
        paths.iter().any(|path| fault.field.starts_with(path) && converted.differs(path, original))
    };
    match faults.iter().find(is_new) {
        Some(fault) => Err(fault.to_string()),
        None => Ok(converted),
    }
}
