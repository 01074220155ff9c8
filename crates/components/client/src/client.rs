//! The API server's methods, in terms of keys, JSON and the API's own error.

use std::collections::HashMap;

use std::sync::Arc;

use coracle_api::{ObjectKey, Profile, ResourceId, Result, Revision, Status};
use coracle_metrics::Metrics;
use coracle_objects::{Resource, View};

use coracle_proto::v1::node_stream_client::NodeStreamClient;
use coracle_proto::v1::{self, DeleteOptions, ResourceInfo, Selection};
use futures::FutureExt;

use futures::stream::BoxStream;
use serde::Serialize;
use serde_json::Value;
use tonic::Streaming;

use crate::pacer::Pacer;
use crate::patch::Patch;
use crate::rest;
use crate::rpc::{self, Call, ResponseStream};
use crate::transport::Transport;

/// An object as the server sent it, not yet parsed.
#[derive(Clone, Debug)]
pub struct RawObject {
    /// The object's namespace and name.
    pub key: ObjectKey,
    /// Its `metadata.uid`.
    pub uid: String,
    /// Its `metadata.resourceVersion`.
    pub revision: Revision,
    /// The whole object, or only its metadata if that was asked for.
    pub json: String,
}

impl RawObject {
    /// Parses the fields that the view `T` has.
    pub fn parse<T: View>(&self) -> Result<T> {
        T::parse(&self.json).map_err(|error| self.parse_error(&error))
    }

    /// Parses the whole object.
    pub fn value(&self) -> Result<Value> {
        serde_json::from_str(&self.json).map_err(|error| self.parse_error(&error))
    }

    fn parse_error(&self, error: &serde_json::Error) -> Status {
        Status::internal(format_args!("cannot read {}: {error}", self.key))
    }
}

impl From<Option<v1::Object>> for RawObject {
    fn from(object: Option<v1::Object>) -> Self {
        let v1::Object { metadata, json } = object.unwrap_or_default();
        let metadata = metadata.unwrap_or_default();
        let key = ObjectKey::new(metadata.namespace, metadata.name);
        Self { key, uid: metadata.uid, revision: Revision(metadata.revision), json }
    }
}

/// A client of the API server. Clones share the connection.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
    field_manager: Arc<str>,
    metrics: Metrics,
    pacer: Pacer,
}

fn to_proto(resource: &ResourceId) -> Option<v1::Resource> {
    let [group, version, plural] = [&resource.group, &resource.version, &resource.plural].map(ToString::to_string);
    Some(v1::Resource { group, version, plural })
}

impl Client {
    /// Creates a client. `field_manager` names the writer in `metadata.managedFields`.
    pub fn new(transport: Transport, field_manager: &str) -> Self {
        Self { transport, field_manager: field_manager.into(), metrics: Metrics::default(), pacer: Pacer::default() }
    }

    /// Makes the component that uses this client record its metrics in `metrics`, which others may share.
    pub fn with_metrics(self, metrics: Metrics) -> Self {
        Self { metrics, ..self }
    }

    /// Returns the name under which this client writes.
    pub fn field_manager(&self) -> &str {
        &self.field_manager
    }

    /// Returns the registry in which this client's component records its metrics.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Makes this client's component rest on `pacer`, so that its owner can end those rests.
    pub fn with_pacer(self, pacer: &Pacer) -> Self {
        Self { pacer: pacer.clone(), ..self }
    }

    /// Returns the pacer on which this client's component rests.
    pub fn pacer(&self) -> &Pacer {
        &self.pacer
    }

    /// Trades this client's bootstrap token for a token of the node's own.
    pub fn join(&self, node: &str) -> Call<String> {
        let request = v1::JoinRequest { node: node.to_owned() };
        rpc::unary(&self.transport, "/coracle.v1.Membership/Join", &request, |response: v1::JoinResponse| {
            response.token
        })
    }

    /// Asks for the token of a Secret of type `kubernetes.io/service-account-token`.
    pub fn sign_token(&self, secret: &ObjectKey) -> Call<String> {
        let ObjectKey { namespace, name } = secret.clone();
        let token = |response: v1::SignTokenResponse| response.token;
        rpc::unary(&self.transport, "/coracle.v1.Signing/SignToken", &v1::SignTokenRequest { namespace, name }, token)
    }

    /// Asks for the certificate of an approved CertificateSigningRequest, in PEM.
    pub fn sign_certificate(&self, name: &str, max_lifetime_seconds: u64) -> Call<String> {
        let request = v1::SignCertificateRequest { name: name.to_owned(), max_lifetime_seconds };
        let certificate = |response: v1::SignCertificateResponse| response.certificate;
        rpc::unary(&self.transport, "/coracle.v1.Signing/SignCertificate", &request, certificate)
    }

    fn options(&self) -> Option<v1::WriteOptions> {
        Some(v1::WriteOptions { field_manager: self.field_manager.to_string(), ..Default::default() })
    }

    /// Lists the resources that the server serves.
    pub fn discover(&self) -> Call<Vec<ResourceInfo>> {
        let resources = |response: v1::DiscoverResponse| response.resources;
        rpc::unary(&self.transport, "/coracle.v1.Api/Discover", &v1::DiscoverRequest {}, resources)
    }

    /// Like [`Self::discover`], but also returns the group versions whose extension servers have not told their
    /// resources.
    pub fn discover_with_failures(&self) -> Call<(Vec<ResourceInfo>, Vec<String>)> {
        let parts = |response: v1::DiscoverResponse| (response.resources, response.stale_group_versions);
        rpc::unary(&self.transport, "/coracle.v1.Api/Discover", &v1::DiscoverRequest {}, parts)
    }

    /// Asks for the server's version of Kubernetes, its feature gates and its runtime config. The inner error says
    /// that this program does not know them, as when the server is a later release of Coracle.
    pub fn profile(&self) -> Call<Result<Profile, String>> {
        let parse = |response: v1::DiscoverResponse| {
            Profile::parse(response.kubernetes_version.parse()?, &response.feature_gates, &response.runtime_config)
        };
        rpc::unary(&self.transport, "/coracle.v1.Api/Discover", &v1::DiscoverRequest {}, parse)
    }

    /// Reads a JSON document over REST, for an API whose paths are not those of objects. `path` may have a query.
    pub fn get_path(&self, path: &str) -> Call<Value> {
        Box::pin(rest::get(self.transport.clone(), path.to_owned()))
    }

    /// Reads one object.
    pub fn get(&self, resource: &ResourceId, key: &ObjectKey) -> Call<RawObject> {
        self.get_subresource(resource, key, "")
    }

    /// Reads a subresource of one object, such as `scale`.
    pub fn get_subresource(&self, resource: &ResourceId, key: &ObjectKey, subresource: &str) -> Call<RawObject> {
        let ObjectKey { namespace, name } = key.clone();
        let request = v1::GetRequest {
            resource: to_proto(resource),
            namespace,
            name,
            subresource: subresource.to_owned(),
            metadata_only: false,
        };
        rpc::unary(&self.transport, "/coracle.v1.Api/Get", &request, |response: v1::GetResponse| response.object.into())
    }

    /// Reads an object from the server, for a caller that cannot trust its informer. Returns `None` if it does not
    /// exist.
    pub async fn get_uncached<T: Resource>(&self, key: &ObjectKey) -> Result<Option<T>> {
        match self.get(&T::RESOURCE, key).await {
            Err(error) if error.is_not_found() => Ok(None),
            found => found?.parse().map(Some),
        }
    }

    /// Lists the selected objects.
    pub fn list(&self, resource: &ResourceId, selection: Selection) -> Call<Vec<RawObject>> {
        let request =
            v1::ListRequest { resource: to_proto(resource), selection: Some(selection), ..Default::default() };
        self.collect_list(&request, |object| object)
    }

    /// Returns the revision of every object of a resource, by its uid.
    pub fn revisions(&self, resource: &ResourceId) -> Call<HashMap<String, Revision>> {
        let request = v1::ListRequest { resource: to_proto(resource), metadata_only: true, ..Default::default() };
        self.collect_list(&request, |object| (object.uid, object.revision))
    }

    /// Lists only the metadata of the selected objects.
    pub fn list_metadata(&self, resource: &ResourceId, selection: Selection) -> Call<Vec<RawObject>> {
        let request = v1::ListRequest {
            resource: to_proto(resource),
            selection: Some(selection),
            metadata_only: true,
            ..Default::default()
        };
        self.collect_list(&request, |object| object)
    }

    /// Returns the revision that an informer of the whole resource must reach in order to be up to date, or zero if the
    /// server cannot tell.
    pub fn changed_revision(&self, resource: &ResourceId, namespace: &str) -> Call<Revision> {
        // No object has this name, and the server has an index of names.
        let field_selector = "metadata.name=..".to_owned();
        let selection = Some(Selection { namespace: namespace.to_owned(), field_selector, ..Selection::default() });
        let request = v1::ListRequest { resource: to_proto(resource), selection, ..Default::default() };
        let chunks = rpc::server_streaming::<v1::ListResponse>(&self.transport, "/coracle.v1.Api/List", &request);
        Box::pin(async move { Ok(Revision(chunks.await?.next().await?.map_or(0, |chunk| chunk.changed_revision))) })
    }

    /// Converts each object as its chunk arrives, so that JSON which the caller does not need is never all in memory.
    fn collect_list<T: 'static, C: Default + Extend<T> + Send>(
        &self,
        request: &v1::ListRequest,
        convert: fn(RawObject) -> T,
    ) -> Call<C> {
        let chunks = rpc::server_streaming::<v1::ListResponse>(&self.transport, "/coracle.v1.Api/List", request);
        Box::pin(async move {
            let mut chunks = chunks.await?;
            let mut collected = C::default();
            while let Some(chunk) = chunks.next().await? {
                collected.extend(chunk.objects.into_iter().map(|object| convert(Some(object).into())));
            }
            Ok(collected)
        })
    }

    pub(crate) fn watch(
        &self,
        resource: &ResourceId,
        request: v1::WatchRequest,
    ) -> Call<ResponseStream<v1::WatchResponse>> {
        let request = v1::WatchRequest { resource: to_proto(resource), ..request };
        rpc::server_streaming(&self.transport, "/coracle.v1.Api/Watch", &request)
    }

    /// Creates an object. `namespace` is empty for a cluster-scoped resource.
    pub fn create(&self, resource: &ResourceId, namespace: &str, object: &Value) -> Call<RawObject> {
        self.create_subresource(resource, &ObjectKey::new(namespace, ""), "", object)
    }

    /// Posts to a subresource of one object, such as `eviction` or `token`.
    pub fn create_subresource(
        &self,
        resource: &ResourceId,
        key: &ObjectKey,
        subresource: &str,
        object: &Value,
    ) -> Call<RawObject> {
        self.create_from_json(resource, key.clone(), subresource, to_json(object))
    }

    pub(crate) fn create_from_json(
        &self,
        resource: &ResourceId,
        key: ObjectKey,
        subresource: &str,
        json: String,
    ) -> Call<RawObject> {
        let ObjectKey { namespace, name } = key;
        let request = v1::CreateRequest {
            resource: to_proto(resource),
            namespace,
            name,
            subresource: subresource.to_owned(),
            json,
            options: self.options(),
        };
        rpc::unary(&self.transport, "/coracle.v1.Api/Create", &request, |response: v1::CreateResponse| {
            response.object.into()
        })
    }

    /// Replaces an object, or its `subresource` if that is not empty.
    pub fn update(&self, resource: &ResourceId, key: &ObjectKey, subresource: &str, object: &Value) -> Call<RawObject> {
        let ObjectKey { namespace, name } = key.clone();
        let request = v1::UpdateRequest {
            resource: to_proto(resource),
            namespace,
            name,
            subresource: subresource.to_owned(),
            json: to_json(object),
            options: self.options(),
        };
        rpc::unary(&self.transport, "/coracle.v1.Api/Update", &request, |response: v1::UpdateResponse| {
            response.object.into()
        })
    }

    /// Patches one object.
    pub fn patch(&self, resource: &ResourceId, key: &ObjectKey, patch: Patch) -> Call<RawObject> {
        let request = v1::PatchRequest {
            resource: to_proto(resource),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            subresource: patch.subresource.to_owned(),
            r#type: patch.r#type.into(),
            json: to_json(&patch.body),
            options: self.options(),
            force: false,
        };
        rpc::unary(&self.transport, "/coracle.v1.Api/Patch", &request, |response: v1::PatchResponse| {
            response.object.into()
        })
    }

    /// Deletes an object. Returns its last state, or `None` if there was no such object.
    pub fn delete(&self, resource: &ResourceId, key: &ObjectKey, options: DeleteOptions) -> Call<Option<RawObject>> {
        let ObjectKey { namespace, name } = key.clone();
        let request = v1::DeleteRequest { resource: to_proto(resource), namespace, name, options: Some(options) };
        let deleted =
            rpc::unary(&self.transport, "/coracle.v1.Api/Delete", &request, |response: v1::DeleteResponse| {
                Some(response.object.into())
            });
        Box::pin(
            deleted.map(|outcome| outcome.or_else(|error| if error.is_not_found() { Ok(None) } else { Err(error) })),
        )
    }

    /// Deletes the selected objects, and returns how many there were.
    pub fn delete_collection(&self, resource: &ResourceId, selection: Selection, options: DeleteOptions) -> Call<u64> {
        let request = v1::DeleteCollectionRequest {
            resource: to_proto(resource),
            selection: Some(selection),
            options: Some(options),
        };
        let matched = |response: v1::DeleteCollectionResponse| response.matched;
        rpc::unary(&self.transport, "/coracle.v1.Api/DeleteCollection", &request, matched)
    }

    /// Opens an agent's stream for logs, exec and port forwarding. Sends `frames`, and returns the server's frames.
    pub fn serve_node(&self, frames: BoxStream<'static, v1::NodeFrame>) -> Call<Streaming<v1::NodeFrame>> {
        let mut streams = NodeStreamClient::new(self.transport.clone());
        Box::pin(rpc::with_timeout(async move { streams.serve(frames).boxed().await }))
    }

    /// Binds the pod with this uid to a node, and returns the revision of that write.
    pub fn bind(&self, pod: &ObjectKey, uid: &str, node: &str) -> Call<Revision> {
        let ObjectKey { namespace, name } = pod.clone();
        let request =
            v1::BindRequest { namespace, name, node: node.to_owned(), if_uid: uid.to_owned(), dry_run: false };
        rpc::unary(&self.transport, "/coracle.v1.Api/Bind", &request, |response: v1::BindResponse| {
            Revision(response.revision)
        })
    }
}

/// Serializes a value. This is quicker than `Value::to_string`, which goes through a formatter.
pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}
