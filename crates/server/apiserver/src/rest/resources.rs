//! Handles the REST verbs on resources.

use std::pin::pin;

use coracle_api::{Details, Result, Status, names};
use coracle_json::json;
use coracle_registry::attributes::{Selection, Verb};
use coracle_registry::errors::{method_not_allowed, timed_out};
use coracle_registry::object::Object;
use coracle_registry::request::Request;
use coracle_registry::subresources::Created;
use http::Method;
use http::header::USER_AGENT;
use tonic::body::Body;

use super::render::Renderer;
use super::route::ResourceRoute;
use super::{Reply, RestRequest, body, streams, watch};
use crate::context::CallContext;

/// Determines the verb of a resource request, authorizes it, and executes it within the client's timeout.
pub(super) async fn handle(
    call: &RestRequest<'_>,
    context: &CallContext,
    route: ResourceRoute,
    body: Body,
) -> Result<Reply> {
    let ResourceRoute { mut target, watch } = route;
    let has_name = !target.key.name.is_empty();
    let mut selection = call.query.selection();
    let verb = match call.head.method {
        Method::GET if watch || (!has_name && call.query.flag("watch") == Some(true)) => Verb::Watch,
        _ if watch => return Err(method_not_allowed()),
        Method::GET if has_name => Verb::Get,
        Method::GET => Verb::List,
        Method::POST if !has_name || !target.subresource.is_empty() => Verb::Create,
        Method::PUT if has_name => Verb::Update,
        Method::PATCH if has_name => Verb::Patch,
        Method::DELETE if has_name => Verb::Delete,
        Method::DELETE => Verb::DeleteCollection,
        _ => return Err(method_not_allowed()),
    };
    if let Some(problem) = names::path_segment(&target.key.name).first() {
        return Err(Status::bad_request(format_args!("the name {:?} {problem}", target.key.name)));
    }
    match verb {
        Verb::Watch if has_name => selection.fields = format!("metadata.name={},{}", target.key.name, selection.fields),
        Verb::List | Verb::Watch => (target.key.name, target.node) = (selection.pinned_name(), selection.pinned_node()),
        _ => {}
    }

    let group = target.resource.group.clone();
    let request = match context.authorize(call.state, verb, target).await {
        Err(error)
            if error.is_not_found()
                && !call.registry.catalog().snapshot().has_builtin_group(&group)
                && is_unknown_resource(&error) =>
        {
            return Ok(Reply::page_not_found());
        }
        request => request?,
    };
    let timeout = if verb == Verb::Watch || request.is_stream() { None } else { call.query.timeout()? };
    let execution = pin!(execute(call, &request, verb, &selection, body));
    let outcome = match timeout {
        None => execution.await,
        Some(limit) => tokio::time::timeout(limit, execution).await.unwrap_or_else(|_| Err(timed_out(limit))),
    };
    let reply = context.request.finish(outcome).unwrap_or_else(Reply::from);
    Ok(reply.with_warnings(&request.take_warnings()))
}

/// Returns whether a 404 means that the resource type is unknown, rather than that a named object is missing.
fn is_unknown_resource(error: &Status) -> bool {
    error.details.as_ref().is_none_or(|details| details.name.is_empty())
}

/// Carries out an authorized request, and renders its result.
async fn execute(
    call: &RestRequest<'_>,
    request: &Request,
    verb: Verb,
    selection: &Selection,
    body: Body,
) -> Result<Reply> {
    if request.is_stream() {
        // The future is boxed, so that other requests do not allocate room for its state.
        return Box::pin(streams::handle(call, request)).await;
    }
    let RestRequest { registry, query, .. } = call;
    let mut renderer = Renderer::new(call, request)?;
    let accepted = renderer.accepted;
    let options = |name| query.write_options(name, call.header(USER_AGENT));
    let (object, code): (Object, u16) = match verb {
        Verb::Watch => return watch::handle(call, request, selection, renderer),
        Verb::List => {
            let listing = registry.list(request, selection, query.list_version()?, query.limit()?).await?;
            return renderer.list(listing);
        }
        Verb::DeleteCollection => {
            let limit = query.limit()?;
            let options = body::delete_options(call, body).await?;
            let listing = registry.delete_collection(request, selection, limit, &options).await?;
            return renderer.list(listing);
        }
        Verb::Get => {
            registry.require_reached(query.revision()?.unwrap_or_default())?;
            (registry.get(request).await?, 200)
        }
        Verb::Create => {
            let document = body::object(call, request, body).await?;
            match registry.create(request, document, &options("CreateOptions")?).await? {
                Created::Object(object) => (object, 201),
                Created::Done(_) => return Ok(Reply::success("code", json!(201), accepted).with_code(201)),
            }
        }
        Verb::Update | Verb::Patch => {
            let updated = if verb == Verb::Update {
                let document = body::object(call, request, body).await?;
                registry.update(request, document, &options("UpdateOptions")?).await?
            } else {
                let (patch_type, patch) = body::patch(call, body).await?;
                registry.patch(request, patch_type, patch, &options("PatchOptions")?).await?
            };
            (updated.object, if updated.created { 201 } else { 200 })
        }
        Verb::Delete => {
            let options = body::delete_options(call, body).await?;
            let deleted = registry.delete(request, &options).await?;
            if deleted.gone && !request.kind().returns_deleted {
                let resource = request.resource();
                let uid = deleted.object.0.summary.uid.clone();
                let details = Details { uid, ..Details::about(&resource.group, &resource.plural, &request.key.name) };
                return Ok(Reply::success("details", json!(details), accepted));
            }
            (deleted.object, if !deleted.gone && options.orphan_dependents == Some(false) { 202 } else { 200 })
        }
    };
    let mut bytes = Vec::new();
    renderer.object(&object, &mut bytes)?;
    Ok(Reply::document(bytes, accepted).with_code(code))
}
