//! Converts between gRPC messages and the registry's types.

use coracle_api::{ObjectKey, ResourceId, Result, Status};
use coracle_proto::v1;
use coracle_registry::attributes::{
    DeleteOptions, FieldValidation, PatchType, Preconditions, Selection, Target, WriteOptions,
};
use coracle_registry::catalog::{Kinds, ResourceInfo};
use coracle_registry::errors::{MAX_BODY_BYTES, too_large};
use coracle_registry::object::{Form, META_V1, Object, PARTIAL_KIND};
use coracle_registry::request::{Document, Request, WatchEvent};
use coracle_store::EventKind;

fn missing_field(field: &str) -> Status {
    Status::bad_request(format_args!("{field} is required"))
}

/// Converts a resource reference, which must have a version and a plural.
pub(super) fn resource(resource: Option<v1::Resource>) -> Result<ResourceId> {
    let resource = resource.filter(|resource| !resource.version.is_empty() && !resource.plural.is_empty());
    resource
        .map(|resource| ResourceId::new(resource.group, resource.version, resource.plural))
        .ok_or_else(|| missing_field("resource, with a version and a plural,"))
}

/// Returns the target of a call about one object, which must have a name.
pub(super) fn object_target(resource: ResourceId, namespace: String, name: String) -> Result<Target> {
    if name.is_empty() {
        Err(missing_field("name"))
    } else {
        Ok(Target::object(resource, ObjectKey { namespace, name }))
    }
}

/// Returns the target and the selectors of a call about a collection. A field selector that pins a name or a node
/// narrows the target, so that the authorizers can take it into account.
pub(super) fn collection_target(
    reference: Option<v1::Resource>,
    selection: Option<v1::Selection>,
) -> Result<(Target, Selection)> {
    let v1::Selection { namespace, label_selector, field_selector } = selection.unwrap_or_default();
    let selection = Selection { labels: label_selector, fields: field_selector };
    let target = Target::object(resource(reference)?, ObjectKey::new(namespace, selection.pinned_name()));
    Ok((Target { node: selection.pinned_node(), ..target }, selection))
}

/// Parses the JSON of an object or a patch, within the same size limit as a REST body.
pub(super) fn document(json: &str) -> Result<Document> {
    if json.len() > MAX_BODY_BYTES {
        return Err(too_large());
    }
    let parsed = coracle_schema::text::from_json(json.as_bytes());
    parsed.map(Into::into).map_err(|error| Status::bad_request(format_args!("cannot parse json: {error}")))
}

/// Fills in a missing `apiVersion` and `kind`. A gRPC call names its resource, so the object may omit them even where
/// REST requires them.
pub(super) fn with_type_meta(mut document: Document, request: &Request) -> Document {
    if let Some(object) = document.value.as_object_mut() {
        let expected = request.body_type();
        object.fill("apiVersion", || expected.api_version.into());
        object.fill("kind", || expected.kind.into());
    }
    document
}

/// Converts the options of a create, an update or a patch.
pub(super) fn write_options(options: Option<v1::WriteOptions>, user_agent: String) -> WriteOptions {
    let options = options.unwrap_or_default();
    let field_validation = match options.field_validation() {
        v1::FieldValidation::Ignore => FieldValidation::Ignore,
        v1::FieldValidation::Unspecified => FieldValidation::Unstated,
        v1::FieldValidation::Warn => FieldValidation::Warn,
        v1::FieldValidation::Strict => FieldValidation::Strict,
    };
    WriteOptions {
        dry_run: options.dry_run,
        field_manager: options.field_manager,
        user_agent,
        field_validation,
        force: None,
    }
}

/// Converts the options of a delete or an eviction.
pub(super) fn delete_options(options: Option<v1::DeleteOptions>) -> Result<DeleteOptions> {
    let options = options.unwrap_or_default();
    let policy =
        match options.propagation.try_into().map_err(|_| Status::bad_request("propagation has an unknown value"))? {
            v1::Propagation::Unspecified => None,
            v1::Propagation::Background => Some("Background"),
            v1::Propagation::Foreground => Some("Foreground"),
            v1::Propagation::Orphan => Some("Orphan"),
        };
    let uid = Some(options.if_uid).filter(|uid| !uid.is_empty());
    let resource_version = (options.if_revision > 0).then(|| options.if_revision.to_string());
    Ok(DeleteOptions {
        grace_period_seconds: options.grace_period_seconds,
        preconditions: (uid.is_some() || resource_version.is_some()).then_some(Preconditions { uid, resource_version }),
        orphan_dependents: None,
        propagation_policy: policy.map(str::to_owned),
        dry_run: options.dry_run.then(|| "All".to_owned()).into_iter().collect(),
    })
}

/// Converts a patch type, which must be specified.
pub(super) fn patch_type(r#type: v1::PatchType) -> Result<PatchType> {
    match r#type {
        v1::PatchType::Unspecified => Err(missing_field("type")),
        v1::PatchType::Json => Ok(PatchType::Json),
        v1::PatchType::Merge => Ok(PatchType::Merge),
        v1::PatchType::Strategic => Ok(PatchType::Strategic),
        v1::PatchType::Apply => Ok(PatchType::Apply),
    }
}

/// Encodes a stored object, or only its metadata, as a message.
pub(super) fn object(object: &Object, metadata_only: bool) -> v1::Object {
    encode_object(object, metadata_only, Object::to_bytes)
}

fn encode_object(object: &Object, metadata_only: bool, write: fn(&Object, Form) -> Vec<u8>) -> v1::Object {
    let (form, (kind, api_version)) = if metadata_only {
        (Form::Partial, (PARTIAL_KIND.to_owned(), META_V1.to_owned()))
    } else {
        (Form::Whole, object.type_names())
    };
    let record = &object.0;
    let metadata = v1::Metadata {
        api_version,
        kind,
        namespace: record.key.namespace.clone(),
        name: record.key.name.clone(),
        uid: record.summary.uid.clone(),
        revision: record.revision.0,
        labels: record.summary.labels.clone().into_iter().collect(),
    };
    v1::Object { metadata: Some(metadata), json: String::from_utf8(write(object, form)).unwrap_or_default() }
}

/// Encodes a watch event as a message.
pub(super) fn event(event: WatchEvent, metadata_only: bool, omit_managed_fields: bool) -> v1::WatchResponse {
    let (r#type, revision, object) = match event {
        WatchEvent::Existing(object) => (v1::EventType::Added, 0, Some(object)),
        WatchEvent::Synced(revision) => (v1::EventType::Synced, revision.0, None),
        WatchEvent::Bookmark(revision) => (v1::EventType::Bookmark, revision.0, None),
        WatchEvent::Change(EventKind::Added, object) => (v1::EventType::Added, object.revision().0, Some(object)),
        WatchEvent::Change(EventKind::Modified, object) => (v1::EventType::Modified, object.revision().0, Some(object)),
        WatchEvent::Change(EventKind::Deleted, object) => (v1::EventType::Deleted, object.revision().0, Some(object)),
    };
    let write = if omit_managed_fields { Object::to_bytes_without_managers } else { Object::to_bytes };
    v1::WatchResponse {
        r#type: r#type.into(),
        revision,
        object: object.map(|object| encode_object(&object, metadata_only, write)),
    }
}

/// Describes a resource for the `Discover` call.
pub(super) fn resource_info(kinds: &Kinds, info: &std::sync::Arc<ResourceInfo>) -> v1::ResourceInfo {
    let kind = &info.kind;
    let [group, version, plural] =
        [&kind.resource.group, &kind.resource.version, &kind.resource.plural].map(ToString::to_string);
    v1::ResourceInfo {
        resource: Some(v1::Resource { group, version, plural }),
        kind: kind.name.to_string(),
        namespaced: kind.namespaced,
        verbs: info.verbs(None).iter().map(|verb| verb.name().to_owned()).collect(),
        subresources: kind.subresources.iter().map(|subresource| subresource.name().to_owned()).collect(),
        short_names: kind.short_names.iter().map(ToString::to_string).collect(),
        preferred: kinds.is_preferred(info),
    }
}
