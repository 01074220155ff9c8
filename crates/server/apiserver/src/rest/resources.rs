//! The verbs on resources.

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
use super::{Call, Reply, body, streams, watch};
use crate::context::CallContext;

pub(super) async fn answer(call: &Call<'_>, context: &CallContext, route: ResourceRoute, body: Body) -> Result<Reply> {
    let ResourceRoute { mut target, watch } = route;
    let (named, mut selection) = (!target.key.name.is_empty(), call.query.selection());
    let verb = match call.head.method {
        Method::GET if watch || (!named && call.query.flag("watch") == Some(true)) => Verb::Watch,
        _ if watch => return Err(method_not_allowed()),
        Method::GET if named => Verb::Get,
        Method::GET => Verb::List,
        Method::POST if !named || !target.subresource.is_empty() => Verb::Create,
        Method::PUT if named => Verb::Update,
        Method::PATCH if named => Verb::Patch,
        Method::DELETE if named => Verb::Delete,
        Method::DELETE => Verb::DeleteCollection,
        _ => return Err(method_not_allowed()),
    };
    if let Some(fault) = names::path_segment(&target.key.name).first() {
        return Err(Status::bad_request(format_args!("the name {:?} {fault}", target.key.name)));
    }
    match verb {
        Verb::Watch if named => selection.fields = format!("metadata.name={},{}", target.key.name, selection.fields),
        Verb::List | Verb::Watch => (target.key.name, target.node) = (selection.pinned_name(), selection.pinned_node()),
        _ => {}
    }

    let group = target.resource.group.clone();
    let request = match context.authorize(call.state, verb, target).await {
        Err(error)
            if error.is_not_found()
                && !call.registry.catalog().snapshot().has_builtin_group(&group)
                && is_about_no_object(&error) =>
        {
            return Ok(Reply::no_such_page());
        }
        request => request?,
    };
    let timeout = if verb == Verb::Watch || request.is_stream() { None } else { call.query.timeout()? };
    let performed = pin!(perform(call, &request, verb, &selection, body));
    let outcome = match timeout {
        None => performed.await,
        Some(limit) => tokio::time::timeout(limit, performed).await.unwrap_or_else(|_| Err(timed_out(limit))),
    };
    let reply = context.request.finish(outcome).unwrap_or_else(Reply::from);
    Ok(reply.with_warnings(&request.take_warnings()))
}

fn is_about_no_object(error: &Status) -> bool {
    error.details.as_ref().is_none_or(|details| details.name.is_empty())
}

/// Carries out an authorized request, and renders its result.
async fn perform(call: &Call<'_>, request: &Request, verb: Verb, selection: &Selection, body: Body) -> Result<Reply> {
    if request.is_stream() {
        return streams::answer(call, request).await;
    }
    let Call { registry, query, .. } = call;
    let mut renderer = Renderer::new(call, request)?;
    let accepted = renderer.accepted;
    let options = |name| query.write_options(name, call.header(USER_AGENT));
    let (object, code): (Object, u16) = match verb {
        Verb::Watch => return watch::answer(call, request, selection, renderer),
        Verb::List => {
            let listing = registry.list(request, selection, query.list_version()?, query.limit()?).await?;
            return renderer.list(&listing).map(|json| Reply::document(json, accepted));
        }
        Verb::DeleteCollection => {
            let (limit, options) = (query.limit()?, body::delete_options(call, body).await?);
            let listing = registry.delete_collection(request, selection, limit, &options).await?;
            return renderer.list(&listing).map(|json| Reply::document(json, accepted));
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
                let (how, patch) = body::patch(call, body).await?;
                registry.patch(request, how, patch, &options("PatchOptions")?).await?
            };
            (updated.object, if updated.created { 201 } else { 200 })
        }
        Verb::Delete => {
            let options = body::delete_options(call, body).await?;
            let deleted = registry.delete(request, &options).await?;
            if deleted.gone && !request.kind().returns_deleted {
                let (resource, uid) = (request.resource(), deleted.object.0.summary.uid.clone());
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
