//! The Endpoints and the EndpointSlice of the `kubernetes` Service, which say where this server listens.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use coracle_api::{ResourceId, Result};
use coracle_json::{Value, json};

use crate::metadata::Metadata;
use crate::registry::{Registry, Target, Verb, WriteOptions};

const ENDPOINTS: ResourceId = ResourceId::of("", "v1", "endpoints");
const SLICES: ResourceId = ResourceId::of("discovery.k8s.io", "v1", "endpointslices");

/// The API refuses a loopback endpoint, so a server with no other address publishes nothing.
pub(crate) async fn publish(registry: Arc<Registry>, listening: SocketAddr) {
    let Some(ip) = address(listening.ip()).await else { return };
    let ports = json!([{"name": "https", "port": listening.port(), "protocol": "TCP"}]);
    let named =
        |label: &str, value: &str| json!({"name": "kubernetes", "namespace": "default", "labels": {label: value}});
    let endpoints = json!({
        "metadata": named("endpointslice.kubernetes.io/skip-mirror", "true"),
        "subsets": [{"addresses": [{"ip": ip}], "ports": ports}],
    });
    let slice = json!({
        "metadata": named("kubernetes.io/service-name", "kubernetes"),
        "addressType": "IPv4",
        "endpoints": [{"addresses": [ip], "conditions": {"ready": true}}],
        "ports": ports,
    });
    if let Err(error) = tokio::try_join!(put(&registry, ENDPOINTS, endpoints), put(&registry, SLICES, slice)) {
        tracing::warn!(error = error.to_string(), "cannot publish the endpoints of the kubernetes Service");
    }
}

/// A server that listens on every address is at that of its host's name.
async fn address(bound: IpAddr) -> Option<IpAddr> {
    let is_usable = |ip: &IpAddr| ip.is_ipv4() && !ip.is_loopback();
    if !bound.is_unspecified() {
        return Some(bound).filter(is_usable);
    }
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    tokio::net::lookup_host((host, 0)).await.ok()?.map(|socket| socket.ip()).find(is_usable)
}

async fn put(registry: &Registry, resource: ResourceId, object: Value) -> Result<()> {
    let (key, options) = (object.key(), WriteOptions::own());
    if registry.peek(&resource.to_string(), &key)?.is_some() {
        let request = registry.own_request(Verb::Update, Target::object(resource, key))?;
        registry.update(&request, object.into(), &options).await.map(drop)
    } else {
        let request = registry.own_request(Verb::Create, Target::collection(resource, &key.namespace))?;
        registry.create(&request, object.into(), &options).await.map(drop)
    }
}
