//! Lets gRPC callers reach aggregated resources, by turning their calls into REST requests to this server.
//!
//! The garbage collector, namespace deletion and the autoscaler can then treat such a resource like any other. The REST
//! request is authorized as the caller's, and passes through the leader if there are several servers.

mod rest_call;

use coracle_api::{Reason, ResourceId, Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;
use coracle_proto::v1;
use coracle_proto::v1::api_server::Api;
use coracle_registry::api_services::ApiService as Registration;
use coracle_registry::object::{META_V1, Metadata, PARTIAL_KIND};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::Method;
use tonic::{Request, Response};

pub(crate) use self::rest_call::RestService;
use self::rest_call::{RestCall, RestClient};
use super::convert;
use super::service::ApiService;
use crate::aggregation::{AGGREGATED_DISCOVERY, has_simulated_server, version_in};
use crate::context::CallContext;
use crate::error::to_grpc;

type GrpcResult<T> = tonic::Result<Response<T>>;
type MessageStream<T> = BoxStream<'static, tonic::Result<T>>;

/// Implements `coracle.v1.Api`. A call for a resource that is not aggregated goes to the service inside.
pub(super) struct AggregatingService(pub(super) ApiService);

impl AggregatingService {
    /// Returns a client that acts as the caller. The router provides for one only while an APIService names a Service.
    fn client<M>(&self, call: &Request<M>) -> Option<RestClient> {
        let service = call.extensions().get::<RestService>()?.clone();
        let context = CallContext::from_grpc(call).ok()?;
        let token = self.0.0.registry.authenticator().token_for(context.user());
        let impersonation =
            context.pending_impersonation.as_ref().map(|pending| pending.headers.clone()).unwrap_or_default();
        let user_agent = call.metadata().get("user-agent").and_then(|value| value.to_str().ok()).unwrap_or_default();
        Some(RestClient { service, token, impersonation, user_agent: user_agent.to_owned() })
    }

    /// Begins the REST request for a call, if its resource is aggregated.
    fn rest<M>(&self, call: &Request<M>, resource: &Option<v1::Resource>) -> Option<RestCall> {
        call.extensions().get::<RestService>()?;
        let resource = resource.as_ref()?;
        self.0.0.aggregator.destination(&resource.group, &resource.version)?;
        Some(RestCall::new(self.client(call)?, resource.clone()))
    }
}

fn respond<T>(outcome: Result<T>) -> GrpcResult<T> {
    outcome.map(Response::new).map_err(to_grpc)
}

/// An extension server's resourceVersion may be any text. One that is no number counts as 1, since 0 means none.
fn revision(object: &Value) -> u64 {
    object.meta_text("resourceVersion").parse::<u64>().unwrap_or_default().max(1)
}

fn to_message(mut object: Value, metadata_only: bool) -> v1::Object {
    let revision = revision(&object);
    if metadata_only {
        object = json!({"kind": PARTIAL_KIND, "apiVersion": META_V1, "metadata": object["metadata"]});
        object.set_meta("resourceVersion", revision.to_string());
    }
    let metadata = v1::Metadata {
        api_version: object.text("apiVersion").to_owned(),
        kind: object.text("kind").to_owned(),
        namespace: object.meta_text("namespace").to_owned(),
        name: object.name().to_owned(),
        uid: object.uid().to_owned(),
        revision,
        labels: object.labels().into_iter().collect(),
    };
    v1::Object { metadata: Some(metadata), json: object.to_string() }
}

/// Returns the objects of a list, each with the kind that the list implies.
fn items(list: &Value, metadata_only: bool) -> Vec<v1::Object> {
    let complete = |item: &Value| {
        let mut item = item.clone();
        item.set_default("kind", list.text("kind").strip_suffix("List").unwrap_or_default());
        item.set_default("apiVersion", list.text("apiVersion"));
        to_message(item, metadata_only)
    };
    list.list("items").iter().filter(|item| item.is_object()).map(complete).collect()
}

fn to_event(mut event: Value, metadata_only: bool) -> Result<v1::WatchResponse> {
    let object = event.remove_field("object");
    let r#type = match event.text("type") {
        "ADDED" => v1::EventType::Added,
        "MODIFIED" => v1::EventType::Modified,
        "DELETED" => v1::EventType::Deleted,
        "BOOKMARK" => v1::EventType::Bookmark,
        _ => {
            let code = object.int("code").try_into().unwrap_or(500);
            return Err(Status::from_response(code, object.to_string().as_bytes()));
        }
    };
    let revision = revision(&object);
    let object = (r#type != v1::EventType::Bookmark).then(|| to_message(object, metadata_only));
    Ok(v1::WatchResponse { r#type: r#type.into(), revision, object })
}

/// Lists the objects, and then follows their changes.
async fn list_and_watch(rest: RestCall, watch: &v1::WatchRequest) -> Result<MessageStream<v1::WatchResponse>> {
    if watch.after_revision != 0 {
        return Err(Status::new(Reason::Expired, "a watch of an aggregated resource cannot be resumed: list again"));
    }
    let metadata_only = watch.metadata_only;
    let rest = rest.selection(&watch.selection);
    let list = rest.clone().send(Method::GET).await?.body;
    let event = |r#type: v1::EventType, revision, object| v1::WatchResponse { r#type: r#type.into(), revision, object };
    let existing = items(&list, metadata_only).into_iter().map(|object| event(v1::EventType::Added, 0, Some(object)));
    let initial: Vec<_> = existing.chain([event(v1::EventType::Synced, revision(&list), None)]).map(Ok).collect();
    let changes = rest.parameter("resourceVersion", list.meta_text("resourceVersion")).watch().await?;
    let changes = changes.map(move |event| to_event(event?, metadata_only));
    Ok(stream::iter(initial).chain(changes).map_err(to_grpc).boxed())
}

/// Puts the resources of these APIServices, as aggregated discovery lists them, in place of any local ones.
fn add_discovered(response: &mut v1::DiscoverResponse, remote: &[std::sync::Arc<Registration>], groups: &Value) {
    let mut remote = remote.to_vec();
    remote.sort_by_key(|api| (std::cmp::Reverse(api.priority.version), coracle_custom::version_priority(&api.version)));
    for api in remote.iter().filter(|api| !api.group.is_empty()) {
        let is_in_group = |info: &v1::ResourceInfo| info.resource.clone().filter(|it| it.group == api.group);
        response.resources.retain(|info| is_in_group(info).is_none_or(|it| it.version != api.version));
        let version = version_in(groups, api);
        // A simulated pod stores no objects, so a namespace's deletion has nothing to wait for.
        if version["freshness"] != "Current" && !has_simulated_server(api) {
            response.stale_group_versions.push(ResourceId::new(&api.group, &api.version, "").api_version());
        }
        for resource in version.list("resources") {
            let plural = resource.text("resource").to_owned();
            let texts = |path| resource.texts(path).map(str::to_owned).collect();
            let subresources = resource.list("subresources").iter().map(|each| each.text("subresource").to_owned());
            let preferred = response.resources.iter().filter_map(is_in_group).all(|other| other.plural != plural);
            response.resources.push(v1::ResourceInfo {
                resource: Some(v1::Resource { group: api.group.clone(), version: api.version.clone(), plural }),
                kind: resource.text("responseKind.kind").to_owned(),
                namespaced: resource["scope"] == "Namespaced",
                verbs: texts("verbs"),
                subresources: subresources.collect(),
                short_names: texts("shortNames"),
                preferred,
            });
        }
    }
}

#[tonic::async_trait]
impl Api for AggregatingService {
    type ListStream = MessageStream<v1::ListResponse>;
    type WatchStream = MessageStream<v1::WatchResponse>;

    async fn discover(&self, call: Request<v1::DiscoverRequest>) -> GrpcResult<v1::DiscoverResponse> {
        let client = self.client(&call);
        let mut response = self.0.discover(call).await?;
        if let Some(client) = client {
            let services = self.0.0.aggregator.api_services();
            let groups = client.document("/apis", AGGREGATED_DISCOVERY).await.map_err(to_grpc)?;
            add_discovered(response.get_mut(), &services.remote, &groups);
        }
        Ok(response)
    }

    async fn get(&self, call: Request<v1::GetRequest>) -> GrpcResult<v1::GetResponse> {
        let Some(rest) = self.rest(&call, &call.get_ref().resource) else { return self.0.get(call).await };
        let get = call.into_inner();
        let answer = rest.object(&get.namespace, &get.name, &get.subresource).map_err(to_grpc)?.send(Method::GET).await;
        respond(answer.map(|answer| v1::GetResponse { object: Some(to_message(answer.body, get.metadata_only)) }))
    }

    async fn list(&self, call: Request<v1::ListRequest>) -> GrpcResult<Self::ListStream> {
        let Some(rest) = self.rest(&call, &call.get_ref().resource) else { return self.0.list(call).await };
        let list = call.into_inner();
        let mut rest = rest.selection(&list.selection);
        if list.at_revision != 0 {
            rest = rest.parameter("resourceVersion", &list.at_revision.to_string());
            rest = rest.parameter("resourceVersionMatch", "Exact");
        }
        let body = rest.send(Method::GET).await.map_err(to_grpc)?.body;
        let chunk = |objects| Ok(v1::ListResponse { objects, revision: revision(&body), changed_revision: 0 });
        let mut chunks: Vec<_> = items(&body, list.metadata_only).into_iter().map(|one| chunk(vec![one])).collect();
        if chunks.is_empty() {
            chunks.push(chunk(Vec::new()));
        }
        Ok(Response::new(stream::iter(chunks).boxed()))
    }

    async fn watch(&self, call: Request<v1::WatchRequest>) -> GrpcResult<Self::WatchStream> {
        let Some(rest) = self.rest(&call, &call.get_ref().resource) else { return self.0.watch(call).await };
        respond(list_and_watch(rest, &call.into_inner()).await)
    }

    async fn create(&self, call: Request<v1::CreateRequest>) -> GrpcResult<v1::CreateResponse> {
        let Some(rest) = self.rest(&call, &call.get_ref().resource) else { return self.0.create(call).await };
        let v1::CreateRequest { mut namespace, name, subresource, json, options, .. } = call.into_inner();
        if namespace.is_empty() {
            namespace = convert::document(&json).map_err(to_grpc)?.value.meta_text("namespace").to_owned();
        }
        let rest = match &*subresource {
            "" => rest.selection(&Some(v1::Selection { namespace, ..Default::default() })),
            _ => rest.object(&namespace, &name, &subresource).map_err(to_grpc)?,
        };
        let answer = rest.write(options, "application/json", json).send(Method::POST).await;
        respond(answer.map(|it| v1::CreateResponse { object: Some(to_message(it.body, false)), warnings: it.warnings }))
    }

    async fn update(&self, call: Request<v1::UpdateRequest>) -> GrpcResult<v1::UpdateResponse> {
        let Some(rest) = self.rest(&call, &call.get_ref().resource) else { return self.0.update(call).await };
        let v1::UpdateRequest { namespace, name, subresource, json, options, .. } = call.into_inner();
        let rest = rest.object(&namespace, &name, &subresource).map_err(to_grpc)?;
        let answer = rest.write(options, "application/json", json).send(Method::PUT).await.map_err(to_grpc)?;
        let object = Some(to_message(answer.body, false));
        Ok(Response::new(v1::UpdateResponse { object, warnings: answer.warnings, created: answer.code == 201 }))
    }

    async fn patch(&self, call: Request<v1::PatchRequest>) -> GrpcResult<v1::PatchResponse> {
        let Some(rest) = self.rest(&call, &call.get_ref().resource) else { return self.0.patch(call).await };
        let patch = call.into_inner();
        let content_type = match patch.r#type() {
            v1::PatchType::Unspecified => return respond(Err(Status::bad_request("type is required"))),
            v1::PatchType::Json => "application/json-patch+json",
            v1::PatchType::Merge => "application/merge-patch+json",
            v1::PatchType::Strategic => "application/strategic-merge-patch+json",
            v1::PatchType::Apply => "application/apply-patch+yaml",
        };
        let rest = rest.object(&patch.namespace, &patch.name, &patch.subresource).map_err(to_grpc)?;
        let rest = rest.parameter("force", if patch.force { "true" } else { "" });
        let answer = rest.write(patch.options, content_type, patch.json).send(Method::PATCH).await.map_err(to_grpc)?;
        let object = Some(to_message(answer.body, false));
        Ok(Response::new(v1::PatchResponse { object, warnings: answer.warnings, created: answer.code == 201 }))
    }

    async fn delete(&self, call: Request<v1::DeleteRequest>) -> GrpcResult<v1::DeleteResponse> {
        let Some(rest) = self.rest(&call, &call.get_ref().resource) else { return self.0.delete(call).await };
        let delete = call.into_inner();
        let answer = rest.object(&delete.namespace, &delete.name, "").map_err(to_grpc)?.delete(delete.options).await;
        let answer = answer.map_err(to_grpc)?;
        let gone = answer.body.deletion_time().is_none();
        let object = (answer.body["kind"] != "Status").then(|| to_message(answer.body, false));
        Ok(Response::new(v1::DeleteResponse { object, warnings: answer.warnings, gone }))
    }

    async fn delete_collection(
        &self,
        call: Request<v1::DeleteCollectionRequest>,
    ) -> GrpcResult<v1::DeleteCollectionResponse> {
        let Some(rest) = self.rest(&call, &call.get_ref().resource) else {
            return self.0.delete_collection(call).await;
        };
        let delete = call.into_inner();
        let answer = rest.selection(&delete.selection).delete(delete.options).await.map_err(to_grpc)?;
        let matched = answer.body.list("items").len() as u64;
        Ok(Response::new(v1::DeleteCollectionResponse { matched, warnings: answer.warnings }))
    }

    async fn bind(&self, call: Request<v1::BindRequest>) -> GrpcResult<v1::BindResponse> {
        self.0.bind(call).await
    }

    async fn evict(&self, call: Request<v1::EvictRequest>) -> GrpcResult<v1::EvictResponse> {
        self.0.evict(call).await
    }
}
