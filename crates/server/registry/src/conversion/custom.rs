//! Converts custom objects between versions, with a conversion webhook if the definition has one.

use std::time::Duration;

use coracle_api::{Cause, Reason, ResourceId, Result, Status};
use coracle_custom::{Definition, normalise_unpruned};
use coracle_json::{Map, Value, json};
use coracle_kinds::{Kind, ValueExt, Write, WriteTarget, validate_metadata};

use crate::catalog::ResourceInfo;
use crate::conversion::Converter;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Applies the defaults of the version in which each object is stored, and then converts the objects to `kind`.
pub(super) async fn to_served(
    converter: &Converter,
    definition: &Definition,
    kind: &Kind,
    objects: &mut [Value],
) -> Result<()> {
    let mut others = Vec::new();
    for object in objects {
        let stored = kind_for_version(definition, object.text("apiVersion"), "from")?;
        stored.strategy.to_served(object);
        others.extend((stored.resource != kind.resource).then_some(object));
    }
    convert(converter, definition, kind, &mut others).await?;
    others.into_iter().for_each(|object| kind.strategy.to_stored(object));
    Ok(())
}

/// Converts an object to its storage version, and prunes it.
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
        // The defaults are applied here, because an object that is read in its storage version is served without being
        // parsed.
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
    let kind = kind_for_version(definition, api_version, "to")?;
    // The empty object from which a create starts has nothing to convert, and a webhook would reject it for having no
    // name.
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

/// Returns the definition's kind for an `apiVersion`. The wording of the error must stay, because Cluster API matches
/// on it.
fn kind_for_version<'a>(definition: &'a Definition, api_version: &str, direction: &str) -> Result<&'a Kind> {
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
        let outcome = convert_with_webhook(converter, webhook, kind, objects).await;
        return outcome.map_err(|why| Status::new(Reason::Unknown, format_args!("{subject} failed: {why}")));
    }
    let desired_version = kind.resource.api_version();
    objects.iter_mut().for_each(|object| object["apiVersion"] = desired_version.as_str().into());
    Ok(())
}

async fn convert_with_webhook(
    converter: &Converter,
    webhook: &Value,
    kind: &Kind,
    objects: &mut [&mut Value],
) -> Result<(), String> {
    let version =
        webhook.texts("conversionReviewVersions").find(|version| matches!(*version, "v1" | "v1beta1")).unwrap_or("v1");
    let uid = uuid::Uuid::new_v4().to_string();
    let desired_version = kind.resource.api_version();
    let review = json!({
        "apiVersion": format!("apiextensions.k8s.io/{version}"),
        "kind": "ConversionReview",
        "request": {"uid": uid, "desiredAPIVersion": desired_version, "objects": objects},
    });
    let mut response = converter.webhook_client.call(&webhook["clientConfig"], TIMEOUT, &review).await?;
    let matches_request = !response.differs("apiVersion", &review)
        && !response.differs("kind", &review)
        && response.text("response.uid") == uid;
    if version == "v1" && !matches_request {
        return Err("the answer does not have the apiVersion, kind and uid of the request".to_owned());
    }
    match (response.text("response.result.status"), response.text("response.result.message")) {
        ("Success", _) => {}
        (status, "") => return Err(format!("response.result.status was {status:?}, not \"Success\"")),
        (_, message) => return Err(message.to_owned()),
    }
    let converted = response.list_mut("response.convertedObjects");
    if converted.len() != objects.len() {
        return Err(format!("it returned {} objects, expected {}", converted.len(), objects.len()));
    }
    for (index, (object, converted)) in objects.iter_mut().zip(converted).enumerate() {
        **object = validate_converted_object(converter, object, converted.take(), kind)
            .map_err(|why| format!("invalid object at index {index}: {why}"))?;
    }
    Ok(())
}

/// Checks an object that a webhook has converted, and restores its metadata. A webhook may change only the labels and
/// the annotations.
fn validate_converted_object(
    converter: &Converter,
    original: &Value,
    mut converted: Value,
    kind: &Kind,
) -> Result<Value, String> {
    if converted.text("apiVersion") != kind.resource.api_version() {
        return Err(format!("its apiVersion is not {}", kind.resource.api_version()));
    }
    let immutable = ["kind", "metadata.name", "metadata.namespace", "metadata.uid"];
    if let Some(changed) = immutable.iter().find(|path| converted.text(path) != original.text(path)) {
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
    // Only changed labels and annotations are checked. The rest may still be invalid, because conversions for admission
    // webhooks and for managed fields happen before validation.
    let write = Write::new(None, WriteTarget::Main, converter.clock.now());
    let causes = validate_metadata(&converted, write, kind.namespaced, coracle_api::names::path_segment);
    let is_new = |cause: &&Cause| {
        let paths = ["metadata.labels", "metadata.annotations"];
        paths.iter().any(|path| cause.field.starts_with(path) && converted.differs(path, original))
    };
    match causes.iter().find(is_new) {
        Some(cause) => Err(cause.to_string()),
        None => Ok(converted),
    }
}
