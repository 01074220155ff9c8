//! The Endpoints and the EndpointSlice of the `kubernetes` Service, which say where this server listens.

use std::net::SocketAddr;

use coracle_api::{ResourceId, Result};
use coracle_json::{Value, json};

use crate::attributes::{Target, Verb, WriteOptions};
use crate::dispatch::Registry;
use crate::object::Metadata;

const ENDPOINTS: ResourceId = ResourceId::of("", "v1", "endpoints");
const SLICES: ResourceId = ResourceId::of("discovery.k8s.io", "v1", "endpointslices");

/// Creates or replaces both objects. A failure is only logged, since the server works without them.
pub async fn publish(registry: &Registry, listening: SocketAddr) {
    let ip = listening.ip();
    let ports = json!([{"name": "https", "port": listening.port(), "protocol": "TCP"}]);
    let metadata =
        |label: &str, value: &str| json!({"name": "kubernetes", "namespace": "default", "labels": {label: value}});
    let endpoints = json!({
        "metadata": metadata("endpointslice.kubernetes.io/skip-mirror", "true"),
        "subsets": [{"addresses": [{"ip": ip}], "ports": ports}],
    });
    let slice = json!({
        "metadata": metadata("kubernetes.io/service-name", "kubernetes"),
        "addressType": "IPv4",
        "endpoints": [{"addresses": [ip], "conditions": {"ready": true}}],
        "ports": ports,
    });
    if let Err(error) =
        tokio::try_join!(create_or_update(registry, ENDPOINTS, endpoints), create_or_update(registry, SLICES, slice))
    {
        tracing::warn!(error = error.to_string(), "cannot publish the endpoints of the kubernetes Service");
    }
}

async fn create_or_update(registry: &Registry, resource: ResourceId, object: Value) -> Result<()> {
    let key = object.key();
    let options = WriteOptions::own();
    if registry.reader().get_value(&resource.to_string(), &key)?.is_some() {
        let request = registry.internal_request(Verb::Update, Target::object(resource, key))?;
        registry.update(&request, object.into(), &options).await.map(drop)
    } else {
        let request = registry.internal_request(Verb::Create, Target::collection(resource, &key.namespace))?;
        registry.create(&request, object.into(), &options).await.map(drop)
    }
}
