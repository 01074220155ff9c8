//! The API's calls, in the project's own types.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{ObjectKey, ResourceId, Result, Revision, Status};
use coracle_objects::{Resource, View};
use coracle_program::Metrics;
use coracle_proto::v1::api_client::ApiClient;
use coracle_proto::v1::membership_client::MembershipClient;
use coracle_proto::v1::node_stream_client::NodeStreamClient;
use coracle_proto::v1::{self, DeleteOptions, ResourceInfo, Selection};
use futures::FutureExt;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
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

async fn answer<T>(call: BoxFuture<'_, tonic::Result<tonic::Response<T>>>) -> Result<T> {
    let timely = tokio::time::timeout(CALL_TIMEOUT, call).await;
    timely
        .unwrap_or_else(|_| Err(tonic::Status::deadline_exceeded("timed out")))
        .map(tonic::Response::into_inner)
        .map_err(status)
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

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Returns the node's own token.
    pub async fn join(&self, node: &str) -> Result<String> {
        let request = v1::JoinRequest { node: node.to_owned() };
        Ok(answer(MembershipClient::new(self.transport.clone()).join(request).boxed()).await?.token)
    }

    fn options(&self) -> Option<v1::WriteOptions> {
        Some(v1::WriteOptions { field_manager: self.field_manager.to_string(), ..Default::default() })
    }

    pub async fn discover(&self) -> Result<Vec<ResourceInfo>> {
        Ok(answer(self.api.clone().discover(v1::DiscoverRequest {}).boxed()).await?.resources)
    }

    pub async fn get(&self, resource: &ResourceId, key: &ObjectKey) -> Result<Object> {
        self.get_sub(resource, key, "").await
    }

    pub async fn get_sub(&self, resource: &ResourceId, key: &ObjectKey, subresource: &str) -> Result<Object> {
        let ObjectKey { namespace, name } = key.clone();
        let (resource, subresource) = (wire(resource), subresource.to_owned());
        let request = v1::GetRequest { resource, namespace, name, subresource, metadata_only: false };
        Ok(answer(self.api.clone().get(request).boxed()).await?.object.into())
    }

    /// Reads past the caches: the object as it is now, if there is one.
    pub async fn fetch<T: Resource>(&self, key: &ObjectKey) -> Result<Option<T>> {
        match self.get(&T::RESOURCE, key).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found?.parse().map(Some),
        }
    }

    pub async fn list(&self, resource: &ResourceId, selection: Selection) -> Result<Vec<Object>> {
        let request = v1::ListRequest { resource: wire(resource), selection: Some(selection), ..Default::default() };
        self.list_as(request, |object| object).await
    }

    /// The revision of every object, by its uid.
    pub async fn revisions(&self, resource: &ResourceId) -> Result<HashMap<String, Revision>> {
        let request = v1::ListRequest { resource: wire(resource), metadata_only: true, ..Default::default() };
        self.list_as(request, |object| (object.uid, object.revision)).await
    }

    async fn list_as<T, All: Default + Extend<T>>(
        &self,
        request: v1::ListRequest,
        keep: fn(Object) -> T,
    ) -> Result<All> {
        let mut chunks = answer(self.api.clone().list(request).boxed()).await?;
        let mut all = All::default();
        while let Some(chunk) = chunks.message().await.map_err(status)? {
            all.extend(chunk.objects.into_iter().map(|object| keep(Some(object).into())));
        }
        Ok(all)
    }

    /// The metadata of those objects in whose metadata `text` occurs.
    pub async fn metadata_mentioning(
        &self,
        resource: &ResourceId,
        selection: Selection,
        text: &str,
    ) -> Result<Vec<Object>> {
        let (resource, selection) = (wire(resource), Some(selection));
        let request = v1::ListRequest { resource, selection, metadata_only: true, ..Default::default() };
        let mut chunks = answer(self.api.clone().list(request).boxed()).await?;
        let mut objects = Vec::new();
        while let Some(chunk) = chunks.message().await.map_err(status)? {
            objects.extend(
                chunk.objects.into_iter().filter(|each| each.json.contains(text)).map(|each| Some(each).into()),
            );
        }
        Ok(objects)
    }

    pub(crate) async fn watch(
        &self,
        resource: &ResourceId,
        request: v1::WatchRequest,
    ) -> Result<Streaming<v1::WatchResponse>> {
        answer(self.api.clone().watch(v1::WatchRequest { resource: wire(resource), ..request }).boxed()).await
    }

    pub async fn create(&self, resource: &ResourceId, namespace: &str, object: &Value) -> Result<Object> {
        let request = v1::CreateRequest {
            resource: wire(resource),
            namespace: namespace.to_owned(),
            json: object.to_string(),
            options: self.options(),
            ..Default::default()
        };
        Ok(answer(self.api.clone().create(request).boxed()).await?.object.into())
    }

    pub async fn create_sub(
        &self,
        resource: &ResourceId,
        key: &ObjectKey,
        subresource: &str,
        object: &Value,
    ) -> Result<Object> {
        let ObjectKey { namespace, name } = key.clone();
        let (resource, subresource, json) = (wire(resource), subresource.to_owned(), object.to_string());
        let request = v1::CreateRequest { resource, namespace, name, subresource, json, options: self.options() };
        Ok(answer(self.api.clone().create(request).boxed()).await?.object.into())
    }

    /// `subresource` is empty for the object itself.
    pub async fn update(
        &self,
        resource: &ResourceId,
        key: &ObjectKey,
        subresource: &str,
        object: &Value,
    ) -> Result<Object> {
        let ObjectKey { namespace, name } = key.clone();
        let (resource, subresource, json) = (wire(resource), subresource.to_owned(), object.to_string());
        let request = v1::UpdateRequest { resource, namespace, name, subresource, json, options: self.options() };
        Ok(answer(self.api.clone().update(request).boxed()).await?.object.into())
    }

    pub async fn patch(&self, resource: &ResourceId, key: &ObjectKey, patch: Patch) -> Result<Object> {
        let request = v1::PatchRequest {
            resource: wire(resource),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            subresource: patch.subresource.to_owned(),
            r#type: patch.r#type.into(),
            json: patch.body.to_string(),
            options: self.options(),
            force: false,
        };
        Ok(answer(self.api.clone().patch(request).boxed()).await?.object.into())
    }

    /// Returns the object's last state, or `None` if there was no such object.
    pub async fn delete(
        &self,
        resource: &ResourceId,
        key: &ObjectKey,
        options: DeleteOptions,
    ) -> Result<Option<Object>> {
        let ObjectKey { namespace, name } = key.clone();
        let request = v1::DeleteRequest { resource: wire(resource), namespace, name, options: Some(options) };
        match answer(self.api.clone().delete(request).boxed()).await {
            Err(error) if error.is_not_found() => Ok(None),
            deleted => Ok(Some(deleted?.object.into())),
        }
    }

    /// Returns how many objects matched.
    pub async fn delete_collection(
        &self,
        resource: &ResourceId,
        selection: Selection,
        options: DeleteOptions,
    ) -> Result<u64> {
        let request = v1::DeleteCollectionRequest {
            resource: wire(resource),
            selection: Some(selection),
            options: Some(options),
        };
        Ok(answer(self.api.clone().delete_collection(request).boxed()).await?.matched)
    }

    /// Opens an agent's stream, and gives the server's frames.
    pub async fn serve_node(&self, frames: BoxStream<'static, v1::NodeFrame>) -> Result<Streaming<v1::NodeFrame>> {
        answer(NodeStreamClient::new(self.transport.clone()).serve(frames).boxed()).await
    }

    pub async fn bind(&self, pod: &ObjectKey, uid: &str, node: &str) -> Result<Revision> {
        let ObjectKey { namespace, name } = pod.clone();
        let request =
            v1::BindRequest { namespace, name, node: node.to_owned(), if_uid: uid.to_owned(), dry_run: false };
        Ok(Revision(answer(self.api.clone().bind(request).boxed()).await?.revision))
    }
}
