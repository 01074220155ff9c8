//! Keeps an IPAddress for each cluster IP of each Service.
//!
//! The objects follow the Services, which are the record of what is allocated. So a store from before they existed, a
//! restored snapshot and a crash between two commits all need nothing more than this loop.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Revision, Time};
use coracle_json::{Value, json};
use coracle_kinds::{ValueExt, parse_ip};
use coracle_objects::network::{IP_ADDRESSES, MANAGED_BY_ALLOCATOR, family_of, is_cluster_ip};
use coracle_store::{EventKind, Filter, Record, WatchEnd};
use futures::future::{BoxFuture, join_all};

use crate::attributes::{DeleteOptions, Target, Verb, WriteOptions};
use crate::dispatch::Registry;
use crate::object::Metadata;
use crate::resources::SERVICES;

/// An IPAddress with the allocator's label that no Service has had is deleted at this age, as in Kubernetes.
const ORPHAN_LIFETIME_SECONDS: i64 = 60;
/// The maximum number of writes that share a commit, so that other writes do not wait for long.
const MAX_BATCH_SIZE: usize = 256;

/// Makes writes of Services wait for the loop for as long as it exists.
struct Running(Arc<Registry>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.address_progress().send_replace(None);
    }
}

/// Returns the loop, which runs until the store closes. Writes of Services wait for it from this call on.
pub fn start(registry: Arc<Registry>) -> BoxFuture<'static, ()> {
    registry.address_progress().send_replace(Some(Revision(0)));
    let running = Running(registry);
    Box::pin(async move {
        let running = running;
        while follow_services(&running.0).await == WatchEnd::Lagged {}
    })
}

/// What is known of the Services, and which addresses have to be looked at.
#[derive(Default)]
struct Addresses {
    by_service: HashMap<ObjectKey, Vec<IpAddr>>,
    owners: HashMap<IpAddr, ObjectKey>,
    /// The value says whether a Service has released the address.
    changed: BTreeMap<IpAddr, bool>,
    /// When each orphan is to be deleted.
    orphans: HashMap<IpAddr, Time>,
}

impl Addresses {
    fn observe_service(&mut self, record: &Record, exists: bool) {
        let service: Value = serde_json::from_slice(&record.body.bytes()).unwrap_or_default();
        let ips: Vec<_> = service.texts("spec.clusterIPs").filter_map(parse_ip).filter(|_| exists).collect();
        for ip in self.by_service.remove(&record.key).unwrap_or_default() {
            if !ips.contains(&ip) && self.owners.get(&ip) == Some(&record.key) {
                self.owners.remove(&ip);
                self.changed.insert(ip, true);
            }
        }
        for ip in &ips {
            self.owners.insert(*ip, record.key.clone());
            self.changed.insert(*ip, false);
        }
        if !ips.is_empty() {
            self.by_service.insert(record.key.clone(), ips);
        }
    }

    /// As in Kubernetes, an object that someone deletes comes back only with the next write of its Service.
    fn observe_address(&mut self, record: &Record, exists: bool) {
        if exists && let Ok(ip) = record.key.name.parse() {
            self.changed.entry(ip).or_default();
        }
    }

    /// Makes the writes that the changes so far call for. A failed one is logged, and is made again when the Service
    /// changes or the server starts.
    async fn write(&mut self, registry: &Registry) {
        let now = registry.clock().now();
        self.changed.extend(self.orphans.extract_if(|_, due| *due <= now).map(|(ip, _)| (ip, false)));
        let changed = Vec::from_iter(std::mem::take(&mut self.changed));
        for batch in changed.chunks(MAX_BATCH_SIZE) {
            let writes: Vec<_> = batch
                .iter()
                .map(|(ip, is_released)| reconcile(registry, *ip, self.owners.get(ip), *is_released))
                .collect();
            let outcomes = join_all(writes).await;
            for ((ip, _), outcome) in batch.iter().zip(outcomes) {
                match outcome {
                    Ok(due) => self.orphans.extend(due.map(|due| (*ip, due))),
                    Err(error) => tracing::warn!(%error, %ip, "cannot write an IPAddress"),
                }
            }
        }
    }
}

async fn follow_services(registry: &Registry) -> WatchEnd {
    let reader = registry.reader();
    let (services, mut service_changes) = reader.list_and_watch(&SERVICES.plural, Filter::default());
    let (objects, mut object_changes) = reader.list_and_watch(&IP_ADDRESSES.to_string(), Filter::default());
    let mut addresses = Addresses::default();
    services.items.into_iter().for_each(|record| addresses.observe_service(&record, true));
    objects.items.into_iter().for_each(|record| addresses.observe_address(&record, true));
    loop {
        while let Some(change) = service_changes.try_next() {
            addresses.observe_service(&change.record, change.kind != EventKind::Deleted);
        }
        while let Some(change) = object_changes.try_next() {
            addresses.observe_address(&change.record, change.kind != EventKind::Deleted);
        }
        let followed = service_changes.progress();
        addresses.write(registry).await;
        registry.address_progress().send_replace(Some(followed));
        let next = addresses.orphans.values().min().copied();
        tokio::select! {
            biased;
            change = service_changes.next() => match change {
                Ok(change) => addresses.observe_service(&change.record, change.kind != EventKind::Deleted),
                Err(end) => return end,
            },
            change = object_changes.next() => match change {
                Ok(change) => addresses.observe_address(&change.record, change.kind != EventKind::Deleted),
                Err(end) => return end,
            },
            () = registry.clock().sleep_until_coalesced(next.unwrap_or_default()), if next.is_some() => {}
        }
    }
}

fn parent_reference(service: &ObjectKey) -> Value {
    json!({"resource": "services", "namespace": service.namespace, "name": service.name})
}

/// Creates the IPAddress of a Service's cluster IP, unless it exists.
pub(super) async fn ensure(registry: &Registry, ip: IpAddr, service: &ObjectKey) -> Result<()> {
    reconcile(registry, ip, Some(service), false).await.map(drop)
}

/// Makes the address's object match its owner. Returns when to look again at an orphan that is too new to delete.
async fn reconcile(
    registry: &Registry,
    ip: IpAddr,
    owner: Option<&ObjectKey>,
    is_released: bool,
) -> Result<Option<Time>> {
    let key = ObjectKey::cluster(ip.to_string());
    if let Some(stored) = registry.reader().get_value(&IP_ADDRESSES.to_string(), &key)? {
        let parent = &stored["spec"]["parentRef"];
        let is_of =
            |owner: &ObjectKey| parent.text("namespace") == owner.namespace && parent.text("name") == owner.name;
        if !is_cluster_ip(&stored.labels()) || stored.deletion_time().is_some() || owner.is_some_and(is_of) {
            return Ok(None);
        }
        let due = stored.time("metadata.creationTimestamp").unwrap_or_default().plus_seconds(ORPHAN_LIFETIME_SECONDS);
        if owner.is_none() && !is_released && registry.clock().now() < due {
            return Ok(Some(due));
        }
        let request = registry.internal_request(Verb::Delete, Target::object(IP_ADDRESSES, key.clone()))?;
        if !registry.delete(&request, &DeleteOptions::default()).await?.gone {
            return Ok(None);
        }
    }
    if let Some(owner) = owner {
        let (label, allocator) = MANAGED_BY_ALLOCATOR;
        let labels = json!({"ipaddress.kubernetes.io/ip-family": family_of(ip), label: allocator});
        let object =
            json!({"metadata": {"name": key.name, "labels": labels}, "spec": {"parentRef": parent_reference(owner)}});
        let request = registry.internal_request(Verb::Create, Target::collection(IP_ADDRESSES, ""))?;
        registry.create(&request, object.into(), &WriteOptions::own()).await?;
    }
    Ok(None)
}
