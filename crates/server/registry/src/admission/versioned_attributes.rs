//! Builds the AdmissionRequest that a webhook or a policy sees, in the API version that its rule matched.

use std::borrow::Cow;
use std::sync::Arc;

use coracle_api::{Cause, ResourceId, Result};
use coracle_cel::{AccessCheck, Bindings};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;

use crate::admission::{Attributes, ClusterView, Operation};
use crate::attributes::{FieldValidation, WriteOptions};
use crate::catalog::ResourceInfo;
use crate::object::{META_V1, Metadata};
use crate::request::decode;
use crate::resources::NAMESPACES;

/// A request's attributes, with its objects converted to the version of `served`.
pub(super) struct VersionedAttributes<'a> {
    pub(super) cluster: &'a ClusterView,
    pub(super) attributes: &'a Attributes<'a>,
    pub(super) served: Arc<ResourceInfo>,
    /// The AdmissionRequest without its `uid`, `object` and `oldObject`.
    pub(super) request: Value,
    /// The new object, which is null for a deletion. Likewise, `old` is null for a create.
    pub(super) object: Cow<'a, Value>,
    pub(super) old: Cow<'a, Value>,
}

impl<'a> VersionedAttributes<'a> {
    pub(super) async fn new(
        cluster: &'a ClusterView,
        attributes: &'a Attributes<'a>,
        served: Arc<ResourceInfo>,
        object: Option<&'a Value>,
    ) -> Result<Self> {
        let request = build_admission_request(attributes, &served, object);
        let object = convert_object(cluster, attributes, &served, object).await?;
        let old = convert_object(cluster, attributes, &served, attributes.old).await?;
        Ok(Self { cluster, attributes, served, request, object, old })
    }

    /// Calls `evaluate` with the CEL variables that every admission expression can use.
    pub(super) fn with_bindings<T>(&self, evaluate: impl FnOnce(Bindings) -> T) -> T {
        let authorize =
            |check: &AccessCheck| self.cluster.authorizer.decide(&self.attributes.request.context.user, check);
        let objects = Bindings::default().with("object", &self.object).with("oldObject", &self.old);
        evaluate(objects.with("request", &self.request).authorizer(&authorize))
    }

    /// Returns a mutated copy of `self.object` normalised, defaulted and in the version of the request.
    pub(super) async fn decode_mutated(&self, object: Value, field_validation: FieldValidation) -> Result<Value> {
        let request = self.attributes.request;
        let before = &*self.object;
        if self.attributes.old.is_some() && object.is_object() && object.name() != before.name() {
            return Err(request.invalid(object.name(), vec![Cause::immutable("metadata.name", object.name())]));
        }
        let mut object = decode::mutated(request, &self.served, object, field_validation)?;
        if !coracle_merge::has_valid_managed_fields(&object) {
            request.warn(
                "a mutating webhook or policy left .metadata.managedFields in an invalid state, so its change to them was undone",
            );
            object.set_meta("managedFields", before.meta("managedFields").clone());
        }
        if self.served.kind.resource == *request.resource() || !request.carries_object() {
            return Ok(object);
        }
        self.cluster.converter.convert(&object, &request.served).await
    }
}

async fn convert_object<'a>(
    cluster: &ClusterView,
    attributes: &Attributes<'_>,
    served: &ResourceInfo,
    object: Option<&'a Value>,
) -> Result<Cow<'a, Value>> {
    let request = attributes.request;
    Ok(match object {
        None => Cow::Owned(Value::Null),
        Some(object) if served.kind.resource == *request.resource() || !request.carries_object() => {
            Cow::Borrowed(object)
        }
        Some(object) => Cow::Owned(cluster.converter.convert(object, served).await?),
    })
}

fn build_admission_request(attributes: &Attributes, served: &ResourceInfo, object: Option<&Value>) -> Value {
    let request = attributes.request;
    let kind = |served: &ResourceInfo| {
        let body = served.body_type(request.subresource.as_ref());
        let (group, version) = ResourceId::split_api_version(body.api_version);
        json!({"group": group, "version": version, "kind": body.kind})
    };
    let resource = |id: &ResourceId| json!({"group": id.group, "version": id.version, "resource": id.plural});
    let mut admission_request = json!({
        "kind": kind(served),
        "resource": resource(&served.kind.resource),
        "requestKind": kind(&request.served),
        "requestResource": resource(request.resource()),
        "operation": attributes.operation.name(),
        "userInfo": *request.context.user,
        "dryRun": attributes.is_dry_run(),
        "options": operation_options(attributes.operation),
    });
    let name = attributes.name(object);
    let subresource = request.subresource_name();
    let namespace = if *request.resource() == NAMESPACES { name } else { attributes.namespace() };
    let texts =
        [("name", name), ("namespace", namespace), ("subResource", subresource), ("requestSubResource", subresource)];
    texts.into_iter().filter(|(_, text)| !text.is_empty()).for_each(|(field, text)| admission_request.put(field, text));
    admission_request
}

/// Builds the `options` of an AdmissionRequest. A patch appears as the create or the update that it results in.
fn operation_options(operation: Operation) -> Value {
    let (kind, mut options) = match operation {
        Operation::Create(options) => ("CreateOptions", write_options(options)),
        Operation::Update(options) => ("UpdateOptions", write_options(options)),
        Operation::Delete(options) => ("DeleteOptions", json!(options)),
        Operation::Connect => return Value::Null,
    };
    options.put("kind", kind);
    options.put("apiVersion", META_V1);
    options
}

fn write_options(options: &WriteOptions) -> Value {
    let mut encoded = json!({});
    if options.dry_run {
        encoded.put("dryRun", vec!["All"]);
    }
    if !options.field_manager.is_empty() {
        encoded.put("fieldManager", &*options.field_manager);
    }
    match options.field_validation {
        FieldValidation::Ignore => encoded.put("fieldValidation", "Ignore"),
        FieldValidation::Strict => encoded.put("fieldValidation", "Strict"),
        FieldValidation::Warn => encoded.put("fieldValidation", "Warn"),
        FieldValidation::Unstated => {}
    }
    encoded
}
