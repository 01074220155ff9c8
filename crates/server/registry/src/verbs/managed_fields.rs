//! Records which manager owns which fields of an object.

use coracle_api::Result;
use coracle_json::Value;
use coracle_merge::{Converted, Manager};
use futures::future::BoxFuture;

use crate::attributes::WriteOptions;
use crate::request::Request;
use crate::verbs::Pipeline;

/// The versions of the kind that a request is about.
pub(super) struct Versions<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub(super) request: &'a Request,
}

impl coracle_merge::Converter for Versions<'_> {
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
            // The object from which a create starts has no type.
            object["apiVersion"] = from.into();
            object["kind"] = (&*request.kind().name).into();
            let Some(kind) = pipeline.converter.convert_in_place(&request.served, &mut object, to).await? else {
                return Ok(None);
            };
            // Kubernetes knows what a custom kind resets only in the version of the request.
            let knows_reset_fields = !kind.custom || kind.resource == *request.resource();
            let reset_fields = if knows_reset_fields { kind.strategy.reset_fields(request.part()) } else { &[] };
            Ok(Some(Converted { object, api_version: to, schema: &kind.schema, reset_fields }))
        })
    }
}

/// Gives the caller the fields in which `object` differs from `old`, in its `managedFields`.
pub(super) async fn track(
    pipeline: &Pipeline,
    request: &Request,
    old: Option<&Value>,
    object: &mut Value,
    options: &WriteOptions,
) {
    let versions = Versions { pipeline, request };
    coracle_merge::track_update(request.body_type().schema, old, object, &manager(&versions, options)).await;
}

/// The caller of a write, as field ownership sees them.
pub(super) fn manager<'a>(versions: &'a Versions, options: &'a WriteOptions) -> Manager<'a> {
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
