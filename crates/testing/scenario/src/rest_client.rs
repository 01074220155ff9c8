//! Reads, writes and waits for objects over REST.

use std::path::Path;
use std::time::Instant;

use coracle_client::Transport;
use coracle_kubeconfig::Kubeconfig;
use coracle_proto::v1::AdvanceClockRequest;
use coracle_proto::v1::cluster_control_client::ClusterControlClient;
use serde_json::{Value, json};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tower::ServiceExt;

use crate::objects::{EVENTS, NODES, PODS, items, pod};
use crate::polling::{WAIT_TIMEOUT, eventually};
use crate::request::{HttpService, RestRequest};

/// An administrator's REST client. Except for [`request`](Self::request), each method panics if the server refuses it.
pub struct RestClient {
    service: HttpService,
    token: String,
    /// Present for a whole cluster, where each write waits for the built-in components.
    cluster_control: Option<ClusterControlClient<Transport>>,
}

impl RestClient {
    pub(crate) fn new(service: HttpService, token: String) -> Self {
        Self { service, token, cluster_control: None }
    }

    /// Connects to a whole cluster, such as one that the kit started.
    ///
    /// Each create, patch and delete then returns only once the built-in components have reacted to it.
    pub fn connect(kubeconfig: &Path) -> Self {
        let Kubeconfig { server, authority, token, .. } = Kubeconfig::read(kubeconfig).unwrap();
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority));
        let channel = Endpoint::from_shared(server).unwrap().tls_config(tls).unwrap().connect_lazy();
        let cluster_control = Some(ClusterControlClient::new(Transport::direct(channel.clone(), &token).unwrap()));
        Self { service: HttpService::new(channel.map_err(Into::into)), token, cluster_control }
    }

    /// Starts any request. The test checks the response itself.
    pub fn request(&self, method: &str, path: &str) -> RestRequest {
        RestRequest::new(self.service.clone(), method, path).token(&self.token)
    }

    /// Returns the object or list at `path`, or null if there is none.
    pub async fn get(&self, path: &str) -> Value {
        let response = self.request("GET", path).send().await;
        if response.code == 404 { Value::Null } else { response.success() }
    }

    /// Returns the items of a collection.
    pub async fn list(&self, collection: &str) -> Vec<Value> {
        items(&self.get(collection).await["items"]).to_vec()
    }

    /// Returns a pod of the namespace `default`, or null.
    pub async fn get_pod(&self, name: &str) -> Value {
        self.get(&format!("{PODS}/{name}")).await
    }

    /// Returns a node, or null.
    pub async fn get_node(&self, name: &str) -> Value {
        self.get(&format!("{NODES}/{name}")).await
    }

    /// Creates an object, and returns it as it was stored.
    pub async fn create(&self, collection: &str, object: Value) -> Value {
        self.write(self.request("POST", collection).json(&object)).await
    }

    /// Creates a [`pod`] in the namespace `default`, with the label `app=NAME`.
    pub async fn create_pod(&self, name: &str, spec: Value) -> Value {
        let mut pod = pod(name, spec);
        pod["metadata"]["labels"] = json!({"app": name});
        self.create(PODS, pod).await
    }

    /// Applies a JSON merge patch, and returns the patched object.
    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.write(self.request("PATCH", path).body("application/merge-patch+json", patch.to_string())).await
    }

    /// Deletes an object, or a whole collection. Options such as `propagationPolicy` go in the path's query.
    pub async fn delete(&self, path: &str) -> Value {
        self.write(self.request("DELETE", path)).await
    }

    async fn write(&self, request: RestRequest) -> Value {
        let body = request.send().await.success();
        if let Some(mut cluster_control) = self.cluster_control.clone() {
            // An advance by zero returns once the built-in components have nothing left to do.
            cluster_control.advance_clock(AdvanceClockRequest { milliseconds: 0 }).await.unwrap();
        }
        body
    }

    /// Waits until what [`get`](Self::get) returns meets the condition, and returns it. The condition is shown null too.
    pub async fn wait_for(&self, path: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let started = Instant::now();
        eventually(path, async || {
            let state = self.get(path).await;
            let is_met = condition(&state);
            // This deadline comes before that of `eventually`, so that the failure shows the last state.
            assert!(is_met || started.elapsed() < WAIT_TIMEOUT / 2, "timed out waiting for {path}: {state:#}");
            is_met.then_some(state)
        })
        .await
    }

    /// Waits until the named object exists and meets the condition, and returns it.
    pub async fn wait_for_object(&self, collection: &str, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
        self.wait_for(&format!("{collection}/{name}"), |object| !object.is_null() && condition(object)).await
    }

    /// Waits until the named object does not exist.
    pub async fn wait_for_deletion(&self, collection: &str, name: &str) {
        self.wait_for(&format!("{collection}/{name}"), Value::is_null).await;
    }

    /// Waits until the collection is served and its items meet the condition, and returns them.
    pub async fn wait_for_list(&self, collection: &str, condition: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        let list = self.wait_for(collection, |list| !list.is_null() && condition(items(&list["items"]))).await;
        items(&list["items"]).to_vec()
    }

    /// [`wait_for_object`](Self::wait_for_object), for a pod of the namespace `default`.
    pub async fn wait_for_pod(&self, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
        self.wait_for_object(PODS, name, condition).await
    }

    /// [`wait_for_object`](Self::wait_for_object), for a node.
    pub async fn wait_for_node(&self, name: &str, condition: impl Fn(&Value) -> bool) -> Value {
        self.wait_for_object(NODES, name, condition).await
    }

    /// Waits for an Event with this reason about the named object, and returns all of that object's Events.
    pub async fn wait_for_event(&self, name: &str, reason: &str) -> Vec<Value> {
        let selected = format!("{EVENTS}?fieldSelector=involvedObject.name%3D{name}");
        self.wait_for_list(&selected, |events| events.iter().any(|event| event["reason"] == reason)).await
    }
}
