//! Records which manager owns which fields of an object.

use coracle_api::Result;
use coracle_json::Value;
use coracle_merge::{Converted, Manager};
use futures::future::BoxFuture;

use crate::attributes::WriteOptions;
use crate::request::Request;
use crate::verbs::Pipeline;

/// Converts objects between the versions of the request's kind, for field managers that used different versions.
pub(super) struct VersionConverter<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub(super) request: &'a Request,
}

impl coracle_merge::Converter for VersionConverter<'_> {
    fn convert<'a>(
        &'a self,
        mut object: Value,
        from: &'a str,
        to: &'a str,
    ) -> BoxFuture<'a, Result<Option<Converted<'a>>>> {
        Box::pin(async move {
            let Self { pipeline, request } = *self;
            if !request.carries_object() {
                return Ok(None);
            }
            // The empty object from which a create starts has no `apiVersion` or `kind`.
            object["apiVersion"] = from.into();
            object["kind"] = (&*request.kind().name).into();
            let Some(kind) = pipeline.converter.convert_in_place(&request.served, &mut object, to).await? else {
                return Ok(None);
            };
            // For a custom kind, Kubernetes knows the reset fields only for the version of the request.
            let knows_reset_fields = !kind.custom || kind.resource == *request.resource();
            let reset_fields = if knows_reset_fields { kind.strategy.reset_fields(request.part()) } else { &[] };
            Ok(Some(Converted { object, api_version: to, schema: &kind.schema, reset_fields }))
        })
    }
}

/// Updates `managedFields`, so that the request's manager owns the fields in which `object` differs from `old`.
pub(super) async fn track(
    pipeline: &Pipeline,
    request: &Request,
    old: Option<&Value>,
    object: &mut Value,
    options: &WriteOptions,
) {
    let versions = VersionConverter { pipeline, request };
    coracle_merge::track_update(request.body_type().schema, old, object, &manager(&versions, options)).await;
}

/// Returns the field manager of a write.
pub(super) fn manager<'a>(versions: &'a VersionConverter, options: &'a WriteOptions) -> Manager<'a> {
    let request = versions.request;
    let reset_fields =
        if request.carries_object() { request.kind().strategy.reset_fields(request.part()) } else { &[] };
    Manager {
        name: options.manager(),
        api_version: request.body_type().api_version,
        subresource: request.subresource_name(),
        reset_fields,
        converter: versions,
        now: versions.pipeline.clock.now(),
    }
}
