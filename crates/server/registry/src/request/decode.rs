//! Decodes a request body into a normalised, defaulted object of the type that the route expects.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::{Cause, ResourceId, Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;

use crate::attributes::{FieldValidation, WriteOptions};
use crate::catalog::{BodyType, ResourceInfo};
use crate::object::Metadata;
use crate::request::Request;

/// The maximum nesting of an object. Parsers allow 128 levels, and lists, watch events and managed fields add some
/// around it.
const MAX_DEPTH: usize = 100;
/// The maximum number of objects in a body's lists. An empty object or a null takes a few bytes to send, but can take a
/// kilobyte after defaulting.
const MAX_LISTED_OBJECTS: usize = 100_000;

/// A parsed body.
#[derive(Clone)]
pub struct Document {
    /// The body as JSON.
    pub value: Value,
    /// The paths of the keys that appeared more than once.
    pub duplicates: Vec<String>,
}

impl From<Value> for Document {
    fn from(value: Value) -> Self {
        Self { value, duplicates: Vec::new() }
    }
}

impl From<coracle_schema::text::Parsed> for Document {
    fn from(parsed: coracle_schema::text::Parsed) -> Self {
        Self { value: parsed.value, duplicates: parsed.duplicates }
    }
}

/// Whether a custom object loses its unknown fields and nulls now, or only when it is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pruning {
    Now,
    WhenStored,
}

/// Decodes the body of a create or an update.
pub(crate) fn body(request: &Request, document: Document, options: &WriteOptions) -> Result<Value> {
    decode_object(request, document, options, Pruning::Now)
}

/// Decodes the result of a server-side apply.
pub(crate) fn applied(request: &Request, merged: Value, options: &WriteOptions) -> Result<Value> {
    decode_object(request, merged.into(), options, Pruning::WhenStored)
}

fn decode_object(request: &Request, document: Document, options: &WriteOptions, pruning: Pruning) -> Result<Value> {
    check_custom_kind(request, &document.value)?;
    let expected = request.body_type();
    let sent_kind = document.value["kind"].as_str().filter(|kind| !kind.is_empty()).unwrap_or(expected.kind).to_owned();
    let object = decode(request, document, options, pruning).map_err(|problem| {
        let (_, version) = ResourceId::split_api_version(expected.api_version);
        Status::bad_request(format_args!(
            "{sent_kind} in version {version:?} cannot be handled as a {}: {problem}",
            expected.kind
        ))
    })?;
    let mut object = ensure_key_matches_request(request, object)?;
    dedup_owner_references(request, &mut object);
    Ok(object)
}

/// Decodes the result of a patch.
pub(crate) fn patched(request: &Request, document: Document, options: &WriteOptions) -> Result<Value> {
    check_custom_kind(request, &document.value)?;
    let object = decode(request, document, options, Pruning::Now).map_err(|problem| {
        Status::invalid("", "", "", vec![Cause::new("FieldValueInvalid", "patch", format!("Invalid value: {problem}"))])
    })?;
    ensure_key_matches_request(request, object)
}

/// Decodes an object that a webhook or a policy has mutated in the version of `served`. Unknown fields are dropped
/// without a warning, unless `field_validation` is strict.
pub(crate) fn mutated(
    original: &Request,
    served: &Arc<ResourceInfo>,
    object: Value,
    field_validation: FieldValidation,
) -> Result<Value> {
    let request =
        Request::new(original.context.clone(), served.clone(), original.key.clone(), original.subresource.clone());
    let options = WriteOptions { field_validation, ..WriteOptions::default() };
    let object = decode(&request, object.into(), &options, Pruning::WhenStored);
    std::mem::swap(&mut *original.empty_fields.lock(), &mut *request.empty_fields.lock());
    let object = object.map_err(Status::internal)?;
    // The options of an exec, a port-forward or a proxy have no metadata, and so no name to compare.
    if !request.carries_object() && request.body_type().schema.field("metadata").is_none() {
        return Ok(object);
    }
    ensure_key_matches_request(&request, object)
}

fn decode(request: &Request, document: Document, options: &WriteOptions, pruning: Pruning) -> Result<Value, String> {
    let expected = request.body_type();
    let Document { value: mut object, duplicates } = document;
    if !object.is_object() {
        return Err("the body is not an object".to_owned());
    }
    check_size_limits(&object, MAX_DEPTH, &mut 0)?;
    set_type(request, expected, &mut object)?;
    let strategy = request.carries_object().then_some(&request.kind().strategy);
    if !request.kind().custom {
        *request.empty_fields.lock() = coracle_schema::empty_fields(expected.schema, &object);
    }
    if !request.kind().custom && object.meta("managedFields").as_array().is_some_and(Vec::is_empty) {
        // An empty list clears the managed fields, but normalising would drop it. `[{}]` has the same meaning and is
        // kept.
        object.set_meta("managedFields", json!([{}]));
    }
    let unknown = match strategy {
        Some(_) if request.kind().custom && pruning == Pruning::WhenStored => {
            coracle_custom::normalise_unpruned(&mut object).map(|()| Vec::new())
        }
        Some(strategy) => strategy.normalise(expected.schema, &mut object),
        None => coracle_schema::normalise(expected.schema, &mut object),
    };
    apply_field_validation(request, options, &duplicates, &unknown.map_err(|error| error.to_string())?)?;
    if let Some(strategy) = strategy {
        strategy.default(expected.schema, &mut object);
    }
    Ok(object)
}

/// Checks that a custom object has an `apiVersion` and the right `kind`. A wrong kind is reported as an invalid field.
fn check_custom_kind(request: &Request, object: &Value) -> Result<()> {
    if !request.kind().custom || !request.carries_object() || !object.is_object() {
        return Ok(());
    }
    let kind = &object["kind"];
    let expected_value = &*request.kind().name;
    if [kind, &object["apiVersion"]].iter().any(|sent| sent.as_str().is_none_or(str::is_empty)) {
        return Err(Status::bad_request(format_args!(
            "Object 'Kind' is missing: a {expected_value} must give its apiVersion and kind"
        )));
    }
    if kind != expected_value {
        let cause = Cause::invalid("kind", kind, &format!("must be {expected_value}"));
        return Err(Status::invalid(
            &request.resource().group,
            kind.as_str().unwrap_or(expected_value),
            object.name(),
            vec![cause],
        ));
    }
    Ok(())
}

/// Enforces `MAX_DEPTH` and `MAX_LISTED_OBJECTS`. `listed_objects` counts the objects that have been found in lists so
/// far.
fn check_size_limits(value: &Value, remaining_depth: usize, listed_objects: &mut usize) -> Result<(), String> {
    if let Value::Array(items) = value {
        *listed_objects += items.iter().filter(|item| item.is_object() || item.is_null()).count();
        if *listed_objects > MAX_LISTED_OBJECTS {
            return Err(format!("it has more than {MAX_LISTED_OBJECTS} objects in its lists"));
        }
    }
    let check = |inner| match remaining_depth.checked_sub(1) {
        Some(remaining_depth) => check_size_limits(inner, remaining_depth, listed_objects),
        None => Err(format!("it is nested more than {MAX_DEPTH} levels deep")),
    };
    match value {
        Value::Array(items) => items.iter().try_for_each(check),
        Value::Object(entries) => entries.values().try_for_each(check),
        _ => Ok(()),
    }
}

/// Fills in a missing `apiVersion` and `kind`, and rejects values other than the expected ones.
fn set_type(request: &Request, expected: BodyType, object: &mut Value) -> Result<(), String> {
    for (field, expected_value) in [("kind", expected.kind), ("apiVersion", expected.api_version)] {
        let sent = &object[field];
        if sent == expected_value {
            continue;
        }
        let older_eviction = request.subresource_name() == "eviction" && sent == "policy/v1beta1";
        if !(sent.is_null() || sent == "" || older_eviction) {
            return Err(format!("its {field} is {sent}, and this route takes {expected_value:?}"));
        }
        object[field] = expected_value.into();
    }
    Ok(())
}

/// Ignores, warns about or rejects duplicate and unknown fields, according to the `fieldValidation` option.
pub(crate) fn apply_field_validation(
    request: &Request,
    options: &WriteOptions,
    duplicates: &[String],
    unknown: &[String],
) -> Result<(), String> {
    const MAX_LISTED: usize = 100;
    let duplicates = duplicates.iter().map(|path| format!("duplicate field {path:?}"));
    let field_errors: Vec<_> =
        duplicates.chain(unknown.iter().map(|path| format!("unknown field {path:?}"))).take(MAX_LISTED).collect();
    match options.field_validation {
        FieldValidation::Strict if !field_errors.is_empty() => {
            return Err(format!("strict decoding error: {}", field_errors.join(", ")));
        }
        FieldValidation::Warn | FieldValidation::Unstated => {
            field_errors.iter().for_each(|field_error| request.warn(field_error))
        }
        _ => {}
    }
    Ok(())
}

/// Sets the object's namespace from the request, and rejects an object whose namespace or name differs from the
/// request's.
fn ensure_key_matches_request(request: &Request, mut object: Value) -> Result<Value> {
    let route = &request.key;
    let given = object.key();
    if !route.namespace.is_empty() && !given.namespace.is_empty() && given.namespace != route.namespace {
        return Err(Status::bad_request(
            "the namespace of the provided object does not match the namespace sent on the request",
        ));
    }
    let may_be_nameless = request.subresource_name() == "token" && given.name.is_empty();
    if !route.name.is_empty() && given.name != route.name && !may_be_nameless {
        let given = &given.name;
        let route = &route.name;
        if request.subresource_name() == "token" {
            let cause = Cause::invalid("metadata.name", given, "must match the service account name if specified");
            return Err(Status::invalid("authentication.k8s.io", "TokenRequest", route, vec![cause]));
        }
        return Err(Status::bad_request(format_args!(
            "the name of the object ({given}) does not match the name on the URL ({route})"
        )));
    }
    object.set_meta("namespace", Some(route.namespace.as_str()).filter(|namespace| !namespace.is_empty()));
    Ok(object)
}

/// Removes duplicate owner references with a warning. Like Kubernetes, it keeps the first of each.
pub(crate) fn dedup_owner_references(request: &Request, object: &mut Value) {
    let Some(Value::Array(owners)) = object.at_mut("metadata.ownerReferences") else { return };
    let before = owners.len();
    let mut seen = HashSet::new();
    if before > 1 {
        owners.retain(|owner| seen.insert(owner.clone()));
    }
    if owners.len() < before {
        request.warn(".metadata.ownerReferences contains duplicate entries, which were dropped");
    }
}
