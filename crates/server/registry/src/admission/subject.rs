//! A write as a webhook or a policy sees it: an AdmissionRequest, in the version that its rule names.

use std::borrow::Cow;
use std::sync::Arc;

use coracle_api::{ResourceId, Result};
use coracle_cel::{AccessCheck, Bindings};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;

use crate::admission::{ClusterView, Operation, Review};
use crate::attributes::{FieldValidation, WriteOptions};
use crate::catalog::ResourceInfo;
use crate::object::META_V1;
use crate::resources::NAMESPACES;

pub(super) struct Subject<'a> {
    pub(super) cluster: &'a ClusterView,
    pub(super) review: &'a Review<'a>,
    pub(super) served: Arc<ResourceInfo>,
    /// The AdmissionRequest, but for its uid and its objects.
    pub(super) request: Value,
    /// Null where there is none.
    pub(super) object: Cow<'a, Value>,
    pub(super) old: Cow<'a, Value>,
}

impl<'a> Subject<'a> {
    pub(super) async fn new(
        cluster: &'a ClusterView,
        review: &'a Review<'a>,
        served: Arc<ResourceInfo>,
        object: Option<&'a Value>,
    ) -> Result<Self> {
        let request = describe(review, &served, object);
        let object = shown(cluster, review, &served, object).await?;
        let old = shown(cluster, review, &served, review.old).await?;
        Ok(Self { cluster, review, served, request, object, old })
    }

    /// Lends the variables that every expression has.
    pub(super) fn with_bindings<T>(&self, evaluate: impl FnOnce(Bindings) -> T) -> T {
        let authorize = |check: &AccessCheck| self.cluster.authorizer.decide(&self.review.request.context.user, check);
        let objects = Bindings::default().with("object", &self.object).with("oldObject", &self.old);
        evaluate(objects.with("request", &self.request).authorizer(&authorize))
    }
}

async fn shown<'a>(
    cluster: &ClusterView,
    review: &Review<'_>,
    served: &ResourceInfo,
    object: Option<&'a Value>,
) -> Result<Cow<'a, Value>> {
    let request = review.request;
    Ok(match object {
        None => Cow::Owned(Value::Null),
        Some(object) if served.kind.resource == *request.resource() || !request.carries_object() => {
            Cow::Borrowed(object)
        }
        Some(object) => Cow::Owned(cluster.converter.convert(object, served).await?),
    })
}

fn describe(review: &Review, served: &ResourceInfo, object: Option<&Value>) -> Value {
    let request = review.request;
    let kind = |served: &ResourceInfo| {
        let body = served.body_type(request.subresource.as_ref());
        let (group, version) = ResourceId::split_api_version(body.api_version);
        json!({"group": group, "version": version, "kind": body.kind})
    };
    let resource = |id: &ResourceId| json!({"group": id.group, "version": id.version, "resource": id.plural});
    let mut described = json!({
        "kind": kind(served),
        "resource": resource(&served.kind.resource),
        "requestKind": kind(&request.served),
        "requestResource": resource(request.resource()),
        "operation": review.operation.name(),
        "userInfo": *request.context.user,
        "dryRun": review.is_dry_run(),
        "options": options(review.operation),
    });
    let (name, subresource) = (review.name(object), request.subresource_name());
    let namespace = if *request.resource() == NAMESPACES { name } else { review.namespace() };
    let texts =
        [("name", name), ("namespace", namespace), ("subResource", subresource), ("requestSubResource", subresource)];
    texts.into_iter().filter(|(_, text)| !text.is_empty()).for_each(|(field, text)| described.put(field, text));
    described
}

/// A patch shows as the create or the update that it comes to.
fn options(operation: Operation) -> Value {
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
    let mut shown = json!({});
    if options.dry_run {
        shown.put("dryRun", vec!["All"]);
    }
    if !options.field_manager.is_empty() {
        shown.put("fieldManager", &*options.field_manager);
    }
    match options.field_validation {
        FieldValidation::Ignore => shown.put("fieldValidation", "Ignore"),
        FieldValidation::Strict => shown.put("fieldValidation", "Strict"),
        FieldValidation::Warn => shown.put("fieldValidation", "Warn"),
        FieldValidation::Unstated => {}
    }
    shown
}
