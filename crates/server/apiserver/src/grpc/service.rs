//! The `coracle.v1.Api` service. Each call becomes one request to the registry.

use std::sync::Arc;

use coracle_api::{ObjectKey, Reason, Result, Revision, Status};
use coracle_json::json;
use coracle_proto::v1;
use coracle_registry::attributes::{Target, Verb};
use coracle_registry::authz::RequestInfo;
use coracle_registry::object::Metadata;
use coracle_registry::request::{Request, WatchStart};
use coracle_registry::resources::PODS;
use coracle_registry::subresources::Created;
use coracle_registry::verbs::{Listing, Version, WatchOptions};
use futures::StreamExt;
use futures::stream::BoxStream;
use prost::Message;

use super::convert;
use crate::context::CallContext;
use crate::error::{not_served, to_grpc};
use crate::state::ServerState;

/// The size at which a chunk of a list is sent. Even with the largest object added, a chunk stays under gRPC's default
/// limit of 4 MiB.
const CHUNK_BYTES: usize = 256 << 10;

type GrpcResult<T> = tonic::Result<tonic::Response<T>>;
type MessageStream<T> = BoxStream<'static, tonic::Result<T>>;

/// Implements the verbs on resources.
pub(super) struct ApiService(pub(super) Arc<ServerState>);

struct Caller {
    context: Arc<CallContext>,
    user_agent: String,
}

/// Runs the handler of one call with the caller's context, and converts its result to a gRPC response.
async fn handle_call<M, T, F: Future<Output = Result<T>>>(
    call: tonic::Request<M>,
    handler: impl FnOnce(Caller, M) -> F,
) -> GrpcResult<T> {
    let context = CallContext::from_grpc(&call)?;
    let user_agent =
        call.metadata().get("user-agent").and_then(|value| value.to_str().ok()).unwrap_or_default().to_owned();
    let outcome = handler(Caller { context: context.clone(), user_agent }, call.into_inner()).await;
    context.finish(outcome).map(tonic::Response::new).map_err(to_grpc)
}

impl ApiService {
    /// Validates the target of a call and authorizes it.
    async fn authorize(&self, caller: &Caller, verb: Verb, target: Target) -> Result<Request> {
        let is_namespaced =
            || self.0.registry.catalog().snapshot().find(&target.resource).is_some_and(|info| info.kind.namespaced);
        if target.key.namespace.is_empty() && !matches!(verb, Verb::List | Verb::Watch) && is_namespaced() {
            return Err(Status::bad_request(format_args!(
                "namespace is required, because {} are namespaced",
                target.resource
            )));
        }
        let unserved = self.unserved(&target);
        let authorized = caller.context.authorize(&self.0, verb, target).await;
        // Only a caller who passed authorization learns what is served.
        match authorized.map_err(|error| unserved.filter(|_| error.is_not_found()).unwrap_or(error))? {
            request if request.is_stream() => {
                Err(Status::bad_request("logs, exec, attach and port-forward are served by REST"))
            }
            request => Ok(request),
        }
    }

    /// Says what is wrong with a target that no object could ever be found at. REST gives only a bare 404 for these.
    fn unserved(&self, target: &Target) -> Option<Status> {
        let Target { resource, subresource, key, .. } = target;
        let kinds = self.0.registry.catalog().snapshot();
        let Some(info) = kinds.find(resource) else {
            let message = format!("the server has no resource {:?} in {:?}", resource.plural, resource.api_version());
            return Some(not_served("resource", message));
        };
        if !subresource.is_empty() && info.kind.subresource(subresource).is_none() {
            return Some(not_served("subresource", format!("{resource} have no subresource {subresource:?}")));
        }
        (!info.kind.namespaced && !key.namespace.is_empty()).then(|| {
            Status::bad_request(format_args!("namespace must be empty, because {resource} are not namespaced"))
        })
    }

    /// Creates a Binding or an Eviction for a pod. Returns the resulting revision and any warnings.
    async fn create_pod_subresource(
        &self,
        caller: Caller,
        pod: ObjectKey,
        subresource: &str,
        mut body: coracle_json::Value,
        dry_run: bool,
    ) -> Result<(Revision, Vec<String>)> {
        body.set_meta("name", pod.name.as_str());
        let request = self
            .authorize(
                &caller,
                Verb::Create,
                convert::object_target(PODS, pod.namespace, pod.name)?.with_subresource(subresource),
            )
            .await?;
        let options =
            convert::write_options(Some(v1::WriteOptions { dry_run, ..Default::default() }), caller.user_agent);
        let revision = match self.0.registry.create(&request, body.into(), &options).await? {
            Created::Done(revision) => revision,
            Created::Object(object) => object.revision(),
        };
        Ok((revision, request.take_warnings()))
    }
}

/// Splits a list into messages. An empty list still gives one message, which carries the revision.
fn list_chunks(listing: Listing, changed: Revision, metadata_only: bool) -> impl Iterator<Item = v1::ListResponse> {
    let mut objects = listing.objects.into_iter();
    let mut is_first = true;
    std::iter::from_fn(move || {
        let mut chunk =
            v1::ListResponse { objects: Vec::new(), revision: listing.revision.0, changed_revision: changed.0 };
        let mut bytes = 0;
        while bytes < CHUNK_BYTES {
            let Some(object) = objects.next().map(|object| convert::object(&object, metadata_only)) else { break };
            bytes += object.encoded_len();
            chunk.objects.push(object);
        }
        (std::mem::take(&mut is_first) || bytes > 0).then_some(chunk)
    })
}

#[tonic::async_trait]
impl v1::api_server::Api for ApiService {
    type ListStream = MessageStream<v1::ListResponse>;
    type WatchStream = MessageStream<v1::WatchResponse>;

    async fn discover(&self, call: tonic::Request<v1::DiscoverRequest>) -> GrpcResult<v1::DiscoverResponse> {
        handle_call(call, |caller, _| async move {
            let context =
                caller.context.acting_as(&self.0.registry, || RequestInfo::Path("get".into(), "/apis".into()))?;
            self.0.registry.authorizer().authorize_path(&context.user, "get", "/apis")?;
            let kinds = self.0.registry.catalog().snapshot();
            let resources = kinds.all().map(|info| convert::resource_info(&kinds, info)).collect();
            let profile = self.0.registry.profile();
            Ok(v1::DiscoverResponse {
                resources,
                kubernetes_version: profile.version().release().to_owned(),
                stale_group_versions: Vec::new(),
                feature_gates: profile.feature_gates(),
                runtime_config: profile.runtime_config(),
            })
        })
        .await
    }

    async fn get(&self, call: tonic::Request<v1::GetRequest>) -> GrpcResult<v1::GetResponse> {
        handle_call(call, |caller, get| async move {
            let target = convert::object_target(convert::resource(get.resource)?, get.namespace, get.name)?
                .with_subresource(get.subresource);
            let object = self.0.registry.get(&self.authorize(&caller, Verb::Get, target).await?).await?;
            Ok(v1::GetResponse { object: Some(convert::object(&object, get.metadata_only)) })
        })
        .await
    }

    async fn list(&self, call: tonic::Request<v1::ListRequest>) -> GrpcResult<Self::ListStream> {
        handle_call(call, |caller, list| async move {
            let (target, selection) = convert::collection_target(list.resource, list.selection)?;
            let version =
                if list.at_revision == 0 { Version::Newest } else { Version::Exactly(Revision(list.at_revision)) };
            let request = self.authorize(&caller, Verb::List, target).await?;
            let listing = self.0.registry.list(&request, &selection, version, None).await?;
            let changed = self.0.registry.reader().changed_at(&request.served.collection).max(Revision(1));
            Ok(futures::stream::iter(list_chunks(listing, changed, list.metadata_only).map(Ok)).boxed())
        })
        .await
    }

    async fn watch(&self, call: tonic::Request<v1::WatchRequest>) -> GrpcResult<Self::WatchStream> {
        handle_call(call, |caller, watch| async move {
            let (target, selection) = convert::collection_target(watch.resource, watch.selection)?;
            let request = self.authorize(&caller, Verb::Watch, target).await?;
            let after = Revision(watch.after_revision);
            // A revision that the store has not reached comes from another history, as after the restart of an
            // in-memory server. `Expired` makes the client list again.
            self.0.registry.require_reached(after).map_err(|error| Status::new(Reason::Expired, error))?;
            let start = if after == Revision(0) { WatchStart::Existing } else { WatchStart::After(after) };
            let events = self.0.registry.watch(
                &request,
                &selection,
                &WatchOptions { start, bookmarks: watch.bookmarks, timeout: None },
            )?;
            let events = self.0.metrics.count_watch(request.resource(), events);
            let encode = move |event| convert::event(event, watch.metadata_only, watch.omit_managed_fields);
            Ok(events.map(move |event| event.map(encode).map_err(to_grpc)).boxed())
        })
        .await
    }

    async fn create(&self, call: tonic::Request<v1::CreateRequest>) -> GrpcResult<v1::CreateResponse> {
        handle_call(call, |caller, create| async move {
            let resource = convert::resource(create.resource)?;
            let document = convert::document(&create.json)?;
            let namespace =
                if create.namespace.is_empty() { document.value.meta_text("namespace") } else { &create.namespace };
            let target = match create.subresource.as_str() {
                "" => Target::collection(resource, namespace),
                subresource => {
                    convert::object_target(resource, namespace.to_owned(), create.name)?.with_subresource(subresource)
                }
            };
            let request = self.authorize(&caller, Verb::Create, target).await?;
            let document = convert::with_type_meta(document, &request);
            let object = match self
                .0
                .registry
                .create(&request, document, &convert::write_options(create.options, caller.user_agent))
                .await?
            {
                Created::Object(object) => Some(convert::object(&object, false)),
                Created::Done(_) => None,
            };
            Ok(v1::CreateResponse { object, warnings: request.take_warnings() })
        })
        .await
    }

    async fn update(&self, call: tonic::Request<v1::UpdateRequest>) -> GrpcResult<v1::UpdateResponse> {
        handle_call(call, |caller, update| async move {
            let target = convert::object_target(convert::resource(update.resource)?, update.namespace, update.name)?
                .with_subresource(update.subresource);
            let request = self.authorize(&caller, Verb::Update, target).await?;
            let options = convert::write_options(update.options, caller.user_agent);
            let updated = self
                .0
                .registry
                .update(&request, convert::with_type_meta(convert::document(&update.json)?, &request), &options)
                .await?;
            let object = Some(convert::object(&updated.object, false));
            Ok(v1::UpdateResponse { object, warnings: request.take_warnings(), created: updated.created })
        })
        .await
    }

    async fn patch(&self, call: tonic::Request<v1::PatchRequest>) -> GrpcResult<v1::PatchResponse> {
        handle_call(call, |caller, patch| async move {
            let patch_type = convert::patch_type(patch.r#type())?;
            let target = convert::object_target(convert::resource(patch.resource)?, patch.namespace, patch.name)?
                .with_subresource(patch.subresource);
            let request = self.authorize(&caller, Verb::Patch, target).await?;
            let mut options = convert::write_options(patch.options, caller.user_agent);
            options.force = patch.force.then_some(true);
            let patched =
                self.0.registry.patch(&request, patch_type, convert::document(&patch.json)?, &options).await?;
            let object = Some(convert::object(&patched.object, false));
            Ok(v1::PatchResponse { object, warnings: request.take_warnings(), created: patched.created })
        })
        .await
    }

    async fn delete(&self, call: tonic::Request<v1::DeleteRequest>) -> GrpcResult<v1::DeleteResponse> {
        handle_call(call, |caller, delete| async move {
            let target = convert::object_target(convert::resource(delete.resource)?, delete.namespace, delete.name)?;
            let request = self.authorize(&caller, Verb::Delete, target).await?;
            let deleted = self.0.registry.delete(&request, &convert::delete_options(delete.options)?).await?;
            let object = Some(convert::object(&deleted.object, false));
            Ok(v1::DeleteResponse { object, warnings: request.take_warnings(), gone: deleted.gone })
        })
        .await
    }

    async fn delete_collection(
        &self,
        call: tonic::Request<v1::DeleteCollectionRequest>,
    ) -> GrpcResult<v1::DeleteCollectionResponse> {
        handle_call(call, |caller, delete| async move {
            let (mut target, selection) = convert::collection_target(delete.resource, delete.selection)?;
            target.key.name.clear();
            let request = self.authorize(&caller, Verb::DeleteCollection, target).await?;
            let listing = self
                .0
                .registry
                .delete_collection(&request, &selection, None, &convert::delete_options(delete.options)?)
                .await?;
            Ok(v1::DeleteCollectionResponse {
                matched: listing.objects.len() as u64,
                warnings: request.take_warnings(),
            })
        })
        .await
    }

    async fn bind(&self, call: tonic::Request<v1::BindRequest>) -> GrpcResult<v1::BindResponse> {
        handle_call(call, |caller, bind| async move {
            if bind.node.is_empty() {
                return Err(Status::bad_request("node is required"));
            }
            let binding = json!({"metadata": {"uid": bind.if_uid}, "target": {"kind": "Node", "name": bind.node}});
            let pod = ObjectKey::new(bind.namespace, bind.name);
            let (revision, warnings) =
                self.create_pod_subresource(caller, pod, "binding", binding, bind.dry_run).await?;
            Ok(v1::BindResponse { revision: revision.0, warnings })
        })
        .await
    }

    async fn evict(&self, call: tonic::Request<v1::EvictRequest>) -> GrpcResult<v1::EvictResponse> {
        handle_call(call, |caller, evict| async move {
            let pod = ObjectKey::new(evict.namespace, evict.name);
            let options = convert::delete_options(evict.options)?;
            let (_, warnings) = self
                .create_pod_subresource(
                    caller,
                    pod,
                    "eviction",
                    json!({"deleteOptions": options}),
                    options.is_dry_run(),
                )
                .await?;
            Ok(v1::EvictResponse { warnings })
        })
        .await
    }
}
