//! Keeps the objects by which pods find the API server: the default ServiceCIDR, the `kubernetes` Service, and that
//! Service's Endpoints and EndpointSlice.

use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::{Gate, ObjectKey, ResourceId, Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;
use coracle_objects::Resource;
use coracle_objects::network::{ServiceCIDR, family_of};
use coracle_store::{Filter, Record, WatchEnd};
use futures::future::{select_all, try_join_all, try_join3};

use super::ip_addresses;
use crate::attributes::{Target, Verb, WriteOptions};
use crate::dispatch::Registry;
use crate::object::Metadata;
use crate::resources::SERVICES;

const NAME: &str = "kubernetes";
const NAMESPACE: &str = "default";
pub(super) const ENDPOINTS: ResourceId = ResourceId::of("", "v1", "endpoints");
pub(super) const SLICES: ResourceId = ResourceId::of("discovery.k8s.io", "v1", "endpointslices");
/// Kubernetes repairs the objects at this interval. A test that deletes all Services can rely on seeing none.
const REPAIR_DELAY_SECONDS: i64 = 10;

/// What the Endpoints and the EndpointSlice say about this server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    /// They are not written.
    Unpublished,
    /// The server listens at this address.
    Real(IpAddr),
    /// The server has only a loopback address, which an endpoint may not have. This one stands in for it.
    Simulated(IpAddr),
}

/// Creates the objects that are missing, and corrects the others. The writes are concurrent, so they share a commit.
pub(super) async fn ensure(registry: &Registry, endpoint: Endpoint) -> Result<()> {
    let service = registry.reader().get_value(&SERVICES.plural, &ObjectKey::new(NAMESPACE, NAME))?;
    // Only a real endpoint follows the server to another port, so that a restart on a free port writes nothing.
    let stored_port = service.as_ref().and_then(|service| service["spec"]["ports"][0]["targetPort"].as_i64());
    let port = stored_port.filter(|_| !matches!(endpoint, Endpoint::Real(_))).unwrap_or(registry.config().port.into());
    let service = ensure_service(registry, service, port);
    try_join3(ensure_service_cidr(registry), service, ensure_endpoints(registry, endpoint, port)).await.map(drop)
}

/// Publishes the endpoint, and repairs the objects a while after someone changes them. Runs until the store closes.
pub async fn run(registry: Arc<Registry>, endpoint: Endpoint) {
    let is_ours = |record: &Record| record.key.name == NAME && ["", NAMESPACE].contains(&record.key.namespace.as_str());
    let filter = Filter { extra: Some(Arc::new(is_ours)), ..Filter::default() };
    loop {
        let mut watches = [ServiceCIDR::RESOURCE, SERVICES, ENDPOINTS, SLICES]
            .map(|resource| registry.reader().list_and_watch(&resource.to_string(), filter.clone()).1);
        if let Err(error) = ensure(&registry, endpoint).await {
            tracing::warn!(%error, "cannot repair the kubernetes Service, its endpoints or its ServiceCIDR");
        } else if let (Err(WatchEnd::Closed), ..) =
            select_all(watches.iter_mut().map(|watch| Box::pin(watch.next()))).await
        {
            return;
        }
        drop(watches);
        let clock = registry.clock();
        clock.sleep_until_coalesced(clock.now().plus_seconds(REPAIR_DELAY_SECONDS)).await;
    }
}

/// A ServiceCIDR's ranges cannot change, so one that differs from the flag is replaced. Services keep their addresses.
async fn ensure_service_cidr(registry: &Registry) -> Result<()> {
    let collection = ServiceCIDR::RESOURCE.to_string();
    let key = ObjectKey::cluster(ServiceCIDR::DEFAULT);
    let ranges: Vec<String> =
        registry.config().service_cluster_ip_range.iter().map(|range| range.to_string()).collect();
    if let Some(record) = registry.reader().get(&collection, &key) {
        let stored: Value = serde_json::from_slice(&record.body.bytes()).map_err(Status::internal)?;
        if stored.texts("spec.cidrs").eq(ranges.iter().map(String::as_str)) {
            return Ok(());
        }
        registry.storage().delete_record(collection.into(), key, record.revision).await.map_err(Status::internal)?;
    }
    let ready = json!({
        "type": "Ready",
        "status": "True",
        "message": "Services may get addresses from these ranges",
        "lastTransitionTime": registry.clock().now(),
    });
    let metadata = json!({"name": ServiceCIDR::DEFAULT});
    let object = json!({"metadata": metadata, "spec": {"cidrs": ranges}, "status": {"conditions": [ready]}});
    create(registry, ServiceCIDR::RESOURCE, object.clone()).await?;
    // Under this gate the create has dropped the status.
    if registry.profile().has(Gate::ServiceCIDRStatusFieldWiping) {
        let status = Target::object(ServiceCIDR::RESOURCE, object.key()).with_subresource("status");
        let request = registry.internal_request(Verb::Update, status)?;
        registry.update(&request, object.into(), &WriteOptions::own()).await?;
    }
    Ok(())
}

async fn ensure_service(registry: &Registry, stored: Option<Value>, port: i64) -> Result<()> {
    let ports = json!([{"name": "https", "port": 443, "protocol": "TCP", "targetPort": port}]);
    if let Some(mut service) = stored {
        if service["spec"]["ports"][0]["targetPort"].as_i64() == Some(port) {
            return Ok(());
        }
        service["spec"]["ports"] = ports;
        return update(registry, SERVICES, service).await;
    }
    let ip = registry.config().service_cluster_ip_range.first_host();
    let labels = json!({"component": "apiserver", "provider": "kubernetes"});
    let service = json!({
        "metadata": {"name": NAME, "namespace": NAMESPACE, "labels": labels},
        "spec": {"clusterIP": ip, "ports": ports},
    });
    // At a start, the controller of IPAddresses is not running yet. It would cost another commit.
    let is_starting = registry.address_progress().borrow().is_none();
    let key = service.key();
    let address = ip.filter(|_| is_starting).map(|ip| ip_addresses::ensure(registry, ip, &key));
    futures::future::try_join(create(registry, SERVICES, service), try_join_all(address)).await.map(drop)
}

async fn ensure_endpoints(registry: &Registry, endpoint: Endpoint, port: i64) -> Result<()> {
    let (Endpoint::Real(ip) | Endpoint::Simulated(ip)) = endpoint else { return Ok(()) };
    let ports = json!([{"name": "https", "port": port, "protocol": "TCP"}]);
    let metadata = |label: &str, value: &str| json!({"name": NAME, "namespace": NAMESPACE, "labels": {label: value}});
    let endpoints = json!({
        "metadata": metadata("endpointslice.kubernetes.io/skip-mirror", "true"),
        "subsets": [{"addresses": [{"ip": ip}], "ports": ports}],
    });
    let slice = json!({
        "metadata": metadata("kubernetes.io/service-name", NAME),
        "addressType": family_of(ip),
        "endpoints": [{"addresses": [ip], "conditions": {"ready": true}}],
        "ports": ports,
    });
    let both = [(ENDPOINTS, endpoints), (SLICES, slice)].map(|(resource, object)| publish(registry, resource, object));
    try_join_all(both).await.map(drop)
}

/// Creates the object, or sets its fields and labels in the stored one, which keeps the rest of its metadata.
async fn publish(registry: &Registry, resource: ResourceId, object: Value) -> Result<()> {
    let collection = resource.to_string();
    let Some(record) = registry.reader().get(&collection, &object.key()) else {
        return create(registry, resource, object).await;
    };
    let stored: Value = serde_json::from_slice(&record.body.bytes()).map_err(Status::internal)?;
    // A slice cannot change its family.
    if stored["addressType"] != object["addressType"] {
        let deleted = registry.storage().delete_record(collection.into(), object.key(), record.revision).await;
        deleted.map_err(Status::internal)?;
        return create(registry, resource, object).await;
    }
    let mut desired = stored.clone();
    coracle_merge::merge_patch(&mut desired, object)?;
    if desired == stored { Ok(()) } else { update(registry, resource, desired).await }
}

async fn create(registry: &Registry, resource: ResourceId, object: Value) -> Result<()> {
    let request = registry.internal_request(Verb::Create, Target::collection(resource, &object.key().namespace))?;
    registry.create(&request, object.into(), &WriteOptions::own()).await.map(drop)
}

async fn update(registry: &Registry, resource: ResourceId, object: Value) -> Result<()> {
    let request = registry.internal_request(Verb::Update, Target::object(resource, object.key()))?;
    registry.update(&request, object.into(), &WriteOptions::own()).await.map(drop)
}
