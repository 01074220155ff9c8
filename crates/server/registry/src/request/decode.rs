//! From what a caller sent to a normal, defaulted object of the route's type.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::{Cause, ResourceId, Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;

use crate::attributes::{FieldValidation, WriteOptions};
use crate::catalog::{BodyType, ResourceInfo};
use crate::object::Metadata;
use crate::request::Request;

/// Leaves room, within the 128 levels that parsers allow, for the lists, events and managed fields around a value.
const MAX_DEPTH: usize = 100;
/// An empty object or a null takes a few bytes to send, and a kilobyte once it has its defaults.
const MAX_LISTED_OBJECTS: usize = 100_000;

/// A parsed body.
#[derive(Clone)]
pub struct Document {
    pub value: Value,
    /// The paths of keys that it had twice.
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

/// The body of a create or an update.
pub(crate) fn body(request: &Request, document: Document, options: &WriteOptions) -> Result<Value> {
    whole_object(request, document, options, Pruning::Now)
}

/// What an apply made of an object.
pub(crate) fn applied(request: &Request, merged: Value, options: &WriteOptions) -> Result<Value> {
    whole_object(request, merged.into(), options, Pruning::WhenStored)
}

fn whole_object(request: &Request, document: Document, options: &WriteOptions, pruning: Pruning) -> Result<Value> {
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
    let mut object = at_its_route(request, object)?;
    drop_repeated_owners(request, &mut object);
    Ok(object)
}

/// What a patch made of an object.
pub(crate) fn patched(request: &Request, document: Document, options: &WriteOptions) -> Result<Value> {
    check_custom_kind(request, &document.value)?;
    let object = decode(request, document, options, Pruning::Now).map_err(|problem| {
        Status::invalid("", "", "", vec![Cause::new("FieldValueInvalid", "patch", format!("Invalid value: {problem}"))])
    })?;
    at_its_route(request, object)
}

/// What a webhook made of an object that it was shown as `served`. Unknown fields go without a warning.
pub(crate) fn mutated(original: &Request, served: &Arc<ResourceInfo>, object: Value) -> Result<Value> {
    let request =
        Request::new(original.context.clone(), served.clone(), original.key.clone(), original.subresource.clone());
    let object = decode(&request, object.into(), &WriteOptions::default(), Pruning::WhenStored);
    std::mem::swap(&mut *original.empty_fields.lock(), &mut *request.empty_fields.lock());
    at_its_route(&request, object.map_err(Status::internal)?)
}

fn decode(request: &Request, document: Document, options: &WriteOptions, pruning: Pruning) -> Result<Value, String> {
    let expected = request.body_type();
    let Document { value: mut object, duplicates } = document;
    if !object.is_object() {
        return Err("the body is not an object".to_owned());
    }
    check_extent(&object, MAX_DEPTH, &mut 0)?;
    set_type(request, expected, &mut object)?;
    let strategy = request.carries_object().then_some(&request.kind().strategy);
    if !request.kind().custom {
        *request.empty_fields.lock() = coracle_schema::empty_fields(expected.schema, &object);
    }
    if !request.kind().custom && object.meta("managedFields").as_array().is_some_and(Vec::is_empty) {
        // Normalising would drop the empty list, which clears the record just as this does.
        object.set_meta("managedFields", json!([{}]));
    }
    let unknown = match strategy {
        Some(_) if request.kind().custom && pruning == Pruning::WhenStored => {
            coracle_custom::normalise_unpruned(&mut object).map(|()| Vec::new())
        }
        Some(strategy) => strategy.normalise(expected.schema, &mut object),
        None => coracle_schema::normalise(expected.schema, &mut object),
    };
    report_strays(request, options, &duplicates, &unknown.map_err(|error| error.to_string())?)?;
    if let Some(strategy) = strategy {
        strategy.default(expected.schema, &mut object);
    }
    Ok(object)
}

/// A custom resource has to name its own type, and the wrong kind counts as an invalid field.
fn check_custom_kind(request: &Request, object: &Value) -> Result<()> {
    if !request.kind().custom || !request.carries_object() || !object.is_object() {
        return Ok(());
    }
    let (kind, wanted) = (&object["kind"], &*request.kind().name);
    if [kind, &object["apiVersion"]].iter().any(|sent| sent.as_str().is_none_or(str::is_empty)) {
        return Err(Status::bad_request(format_args!(
            "Object 'Kind' is missing: a {wanted} must give its apiVersion and kind"
        )));
    }
    if kind != wanted {
        let cause = Cause::invalid("kind", kind, &format!("must be {wanted}"));
        return Err(Status::invalid(
            &request.resource().group,
            kind.as_str().unwrap_or(wanted),
            object.name(),
            vec![cause],
        ));
    }
    Ok(())
}

/// `levels` is how many more may open, and `listed` counts the objects met in lists.
fn check_extent(value: &Value, levels: usize, listed: &mut usize) -> Result<(), String> {
    if let Value::Array(items) = value {
        *listed += items.iter().filter(|item| item.is_object() || item.is_null()).count();
        if *listed > MAX_LISTED_OBJECTS {
            return Err(format!("it has more than {MAX_LISTED_OBJECTS} objects in its lists"));
        }
    }
    let check = |inner| match levels.checked_sub(1) {
        Some(levels) => check_extent(inner, levels, listed),
        None => Err(format!("it is nested more than {MAX_DEPTH} levels deep")),
    };
    match value {
        Value::Array(items) => items.iter().try_for_each(check),
        Value::Object(entries) => entries.values().try_for_each(check),
        _ => Ok(()),
    }
}

/// Fills in `apiVersion` and `kind`, and refuses other ones.
fn set_type(request: &Request, expected: BodyType, object: &mut Value) -> Result<(), String> {
    for (field, wanted) in [("kind", expected.kind), ("apiVersion", expected.api_version)] {
        let sent = &object[field];
        if sent == wanted {
            continue;
        }
        let older_eviction = request.subresource_name() == "eviction" && sent == "policy/v1beta1";
        if !(sent.is_null() || sent == "" || older_eviction) {
            return Err(format!("its {field} is {sent}, and this route takes {wanted:?}"));
        }
        object[field] = wanted.into();
    }
    Ok(())
}

/// Deals with repeated and unknown fields as the caller asked.
pub(crate) fn report_strays(
    request: &Request,
    options: &WriteOptions,
    duplicates: &[String],
    unknown: &[String],
) -> Result<(), String> {
    const MAX_LISTED: usize = 100;
    let duplicates = duplicates.iter().map(|path| format!("duplicate field {path:?}"));
    let strays: Vec<_> =
        duplicates.chain(unknown.iter().map(|path| format!("unknown field {path:?}"))).take(MAX_LISTED).collect();
    match options.field_validation {
        FieldValidation::Strict if !strays.is_empty() => {
            return Err(format!("strict decoding error: {}", strays.join(", ")));
        }
        FieldValidation::Warn | FieldValidation::Unstated => strays.iter().for_each(|stray| request.warn(stray)),
        _ => {}
    }
    Ok(())
}

/// Gives the object its route's namespace, and refuses one that names another place.
fn at_its_route(request: &Request, mut object: Value) -> Result<Value> {
    let (route, given) = (&request.key, object.key());
    if !route.namespace.is_empty() && !given.namespace.is_empty() && given.namespace != route.namespace {
        return Err(Status::bad_request(
            "the namespace of the provided object does not match the namespace sent on the request",
        ));
    }
    let may_be_nameless = request.subresource_name() == "token" && given.name.is_empty();
    if !route.name.is_empty() && given.name != route.name && !may_be_nameless {
        let (given, route) = (&given.name, &route.name);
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

/// Kubernetes keeps the first of several equal owner references, and warns.
pub(crate) fn drop_repeated_owners(request: &Request, object: &mut Value) {
    let Some(Value::Array(owners)) = object.at_mut("metadata.ownerReferences") else { return };
    let (before, mut seen) = (owners.len(), HashSet::new());
    if before > 1 {
        owners.retain(|owner| seen.insert(owner.clone()));
    }
    if owners.len() < before {
        request.warn(".metadata.ownerReferences contains duplicate entries, which were dropped");
    }
}
