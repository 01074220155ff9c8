//! The API's calls, in the project's own types.

use std::collections::HashMap;
use std::convert::identity;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{ObjectKey, ResourceId, Result, Revision, Status};
use coracle_metrics::Metrics;
use coracle_objects::{Resource, View};
use coracle_proto::v1::api_client::ApiClient;
use coracle_proto::v1::membership_client::MembershipClient;
use coracle_proto::v1::node_stream_client::NodeStreamClient;
use coracle_proto::v1::{self, DeleteOptions, ResourceInfo, Selection};
use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use serde::Serialize;
use serde_json::Value;
use tonic::Streaming;

use crate::error::status;
use crate::{Patch, Transport};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Room for the largest object, with its labels repeated in the typed metadata.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// An object as the server sent it, not yet parsed.
#[derive(Clone, Debug)]
pub struct Object {
    pub key: ObjectKey,
    pub uid: String,
    pub revision: Revision,
    pub json: String,
}

impl Object {
    pub fn parse<T: View>(&self) -> Result<T> {
        T::parse(&self.json).map_err(|error| self.unreadable(&error))
    }

    pub fn value(&self) -> Result<Value> {
        serde_json::from_str(&self.json).map_err(|error| self.unreadable(&error))
    }

    fn unreadable(&self, error: &serde_json::Error) -> Status {
        Status::internal(format_args!("cannot read {}: {error}", self.key))
    }
}

impl From<Option<v1::Object>> for Object {
    fn from(object: Option<v1::Object>) -> Self {
        let v1::Object { metadata, json } = object.unwrap_or_default();
        let metadata = metadata.unwrap_or_default();
        let key = ObjectKey::new(metadata.namespace, metadata.name);
        Self { key, uid: metadata.uid, revision: Revision(metadata.revision), json }
    }
}

#[derive(Clone)]
pub struct Client {
    api: ApiClient<Transport>,
    transport: Transport,
    field_manager: Arc<str>,
    metrics: Metrics,
}

fn wire(resource: &ResourceId) -> Option<v1::Resource> {
    let [group, version, plural] = [&resource.group, &resource.version, &resource.plural].map(ToString::to_string);
    Some(v1::Resource { group, version, plural })
}

/// Not an `async fn`, whose code every calling crate would compile again.
type Call<T> = BoxFuture<'static, Result<T>>;

fn answer<R, T>(
    call: impl Future<Output = tonic::Result<tonic::Response<R>>> + Send + 'static,
    take: fn(R) -> T,
) -> Call<T>
where
    R: 'static,
    T: 'static,
{
    Box::pin(async move {
        let timely = tokio::time::timeout(CALL_TIMEOUT, call).await;
        let response = timely.unwrap_or_else(|_| Err(tonic::Status::deadline_exceeded("timed out")));
        response.map(|response| take(response.into_inner())).map_err(status)
    })
}

/// Makes one call of the `Api` service.
macro_rules! call {
    ($client:ident.$method:ident($request:expr), $take:expr) => {{
        let (mut api, request) = ($client.api.clone(), $request);
        answer(async move { api.$method(request).await }, $take)
    }};
}

impl Client {
    /// `field_manager` names the writer in `metadata.managedFields`.
    pub fn new(transport: Transport, field_manager: &str) -> Self {
        let api = ApiClient::new(transport.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Self { api, transport, field_manager: field_manager.into(), metrics: Metrics::default() }
    }

    /// Has the component that uses this client record its metrics beside those of others.
    pub fn with_metrics(self, metrics: Metrics) -> Self {
        Self { metrics, ..self }
    }

    pub fn field_manager(&self) -> &str {
        &self.field_manager
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Returns the node's own token.
    pub fn join(&self, node: &str) -> Call<String> {
        let (mut membership, node) = (MembershipClient::new(self.transport.clone()), node.to_owned());
        answer(async move { membership.join(v1::JoinRequest { node }).await }, |joined| joined.token)
    }

    fn options(&self) -> Option<v1::WriteOptions> {
        Some(v1::WriteOptions { field_manager: self.field_manager.to_string(), ..Default::default() })
    }

    pub fn discover(&self) -> Call<Vec<ResourceInfo>> {
        call!(self.discover(v1::DiscoverRequest {}), |found| found.resources)
    }

    pub fn get(&self, resource: &ResourceId, key: &ObjectKey) -> Call<Object> {
        self.get_sub(resource, key, "")
    }

    pub fn get_sub(&self, resource: &ResourceId, key: &ObjectKey, subresource: &str) -> Call<Object> {
        let ObjectKey { namespace, name } = key.clone();
        let (resource, subresource) = (wire(resource), subresource.to_owned());
        let request = v1::GetRequest { resource, namespace, name, subresource, metadata_only: false };
        call!(self.get(request), |got| got.object.into())
    }

    /// Reads past the caches: the object as it is now, if there is one.
    pub async fn fetch<T: Resource>(&self, key: &ObjectKey) -> Result<Option<T>> {
        match self.get(&T::RESOURCE, key).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found?.parse().map(Some),
        }
    }

    pub fn list(&self, resource: &ResourceId, selection: Selection) -> Call<Vec<Object>> {
        let request = v1::ListRequest { resource: wire(resource), selection: Some(selection), ..Default::default() };
        self.list_as(request, Some)
    }

    /// The revision of every object, by its uid.
    pub fn revisions(&self, resource: &ResourceId) -> Call<HashMap<String, Revision>> {
        let request = v1::ListRequest { resource: wire(resource), metadata_only: true, ..Default::default() };
        self.list_as(request, |object| Some((object.uid, object.revision)))
    }

    /// The metadata of those objects in whose metadata `text` may occur.
    pub fn metadata_mentioning(&self, resource: &ResourceId, selection: Selection, text: &str) -> Call<Vec<Object>> {
        let (resource, selection, text) = (wire(resource), Some(selection), text.to_owned());
        let request = v1::ListRequest { resource, selection, metadata_only: true, ..Default::default() };
        // JSON may spell other characters in several ways, so a search of the text could miss them.
        let is_searchable = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        self.list_as(request, move |object| (!is_searchable || object.json.contains(&text)).then_some(object))
    }

    fn list_as<T, All: Default + Extend<T> + Send>(
        &self,
        request: v1::ListRequest,
        keep: impl Fn(Object) -> Option<T> + Send + 'static,
    ) -> Call<All> {
        let chunks = call!(self.list(request), identity);
        Box::pin(async move {
            let (mut chunks, mut all) = (chunks.await?, All::default());
            while let Some(chunk) = chunks.message().await.map_err(status)? {
                all.extend(chunk.objects.into_iter().filter_map(|object| keep(Some(object).into())));
            }
            Ok(all)
        })
    }

    pub(crate) fn watch(&self, resource: &ResourceId, request: v1::WatchRequest) -> Call<Streaming<v1::WatchResponse>> {
        call!(self.watch(v1::WatchRequest { resource: wire(resource), ..request }), identity)
    }

    pub fn create(&self, resource: &ResourceId, namespace: &str, object: &Value) -> Call<Object> {
        self.create_sub(resource, &ObjectKey::new(namespace, ""), "", object)
    }

    pub fn create_sub(
        &self,
        resource: &ResourceId,
        key: &ObjectKey,
        subresource: &str,
        object: &Value,
    ) -> Call<Object> {
        self.post(resource, key.clone(), subresource, text(object))
    }

    pub(crate) fn post(&self, resource: &ResourceId, key: ObjectKey, subresource: &str, json: String) -> Call<Object> {
        let (ObjectKey { namespace, name }, resource, subresource) = (key, wire(resource), subresource.to_owned());
        let request = v1::CreateRequest { resource, namespace, name, subresource, json, options: self.options() };
        call!(self.create(request), |created| created.object.into())
    }

    /// `subresource` is empty for the object itself.
    pub fn update(&self, resource: &ResourceId, key: &ObjectKey, subresource: &str, object: &Value) -> Call<Object> {
        let ObjectKey { namespace, name } = key.clone();
        let (resource, subresource, json) = (wire(resource), subresource.to_owned(), text(object));
        let request = v1::UpdateRequest { resource, namespace, name, subresource, json, options: self.options() };
        call!(self.update(request), |updated| updated.object.into())
    }

    pub fn patch(&self, resource: &ResourceId, key: &ObjectKey, patch: Patch) -> Call<Object> {
        let request = v1::PatchRequest {
            resource: wire(resource),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            subresource: patch.subresource.to_owned(),
            r#type: patch.r#type.into(),
            json: text(&patch.body),
            options: self.options(),
            force: false,
        };
        call!(self.patch(request), |patched| patched.object.into())
    }

    /// Returns the object's last state, or `None` if there was no such object.
    pub fn delete(&self, resource: &ResourceId, key: &ObjectKey, options: DeleteOptions) -> Call<Option<Object>> {
        let ObjectKey { namespace, name } = key.clone();
        let request = v1::DeleteRequest { resource: wire(resource), namespace, name, options: Some(options) };
        let deleted = call!(self.delete(request), |deleted| Some(deleted.object.into()));
        Box::pin(
            deleted.map(|outcome| outcome.or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })),
        )
    }

    /// Returns how many objects matched.
    pub fn delete_collection(&self, resource: &ResourceId, selection: Selection, options: DeleteOptions) -> Call<u64> {
        let (resource, selection, options) = (wire(resource), Some(selection), Some(options));
        call!(self.delete_collection(v1::DeleteCollectionRequest { resource, selection, options }), |all| all.matched)
    }

    /// Opens an agent's stream, and gives the server's frames.
    pub fn serve_node(&self, frames: BoxStream<'static, v1::NodeFrame>) -> Call<Streaming<v1::NodeFrame>> {
        let mut streams = NodeStreamClient::new(self.transport.clone());
        answer(async move { streams.serve(frames).boxed().await }, identity)
    }

    pub fn bind(&self, pod: &ObjectKey, uid: &str, node: &str) -> Call<Revision> {
        let ObjectKey { namespace, name } = pod.clone();
        let request =
            v1::BindRequest { namespace, name, node: node.to_owned(), if_uid: uid.to_owned(), dry_run: false };
        call!(self.bind(request), |bound| Revision(bound.revision))
    }
}

/// Spares the formatter that `to_string` goes through.
pub(crate) fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
