//! The ResourceQuota controller, which keeps each quota's `status.hard` and `status.used` up to date.
//!
//! The caches are used only to notice that a figure looks wrong. What is written comes from a fresh list, because a
//! cache may lack an object that the API server has just charged for, and would give that charge back.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::{ObjectKey, ResourceId, Result};
use coracle_client::{Context, Informer, Requeue, Selection, Subscription, WorkQueue};
use coracle_objects::devices::ResourceClaim;
use coracle_objects::{PersistentVolumeClaim, Pod, Resource, ResourceList, Service, View};
use coracle_placement::counted_spec;
use coracle_quota::{CountedObject, QuotaStatus, ResourceQuota, counted_resource};
use parking_lot::Mutex;
use serde_json::json;

use crate::cached_client::CachedClient;
use crate::discovery::{DEFINITIONS, ServedKind, on_api_service_change, wait_for_sync_with_timeout};
use crate::requests::map_merge_patch;
use crate::setup::{Setup, WORKERS};

type ListCached = Box<dyn Fn(&str) -> Vec<CountedObject> + Send + Sync>;

/// A watch on one resource that some quota counts.
struct Monitor {
    resource: ResourceId,
    cached: ListCached,
    _subscription: Subscription,
}

struct ResourceQuotaController<'a> {
    context: &'a Context,
    quotas: CachedClient<ResourceQuota>,
    queue: WorkQueue,
    monitors: Mutex<HashMap<String, Arc<Monitor>>>,
}

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let queue = setup.context.queue("resourcequota-controller");
    let controller = ResourceQuotaController {
        context,
        quotas: CachedClient::new(context),
        queue: queue.clone(),
        monitors: Mutex::default(),
    };
    let quotas = controller.quotas.clone();
    let handler_queue = queue.clone();
    let clock = context.clock.clone();
    // A server begins to serve a kind a moment after its definition changes.
    let recount = move || {
        quotas.all().iter().for_each(|quota| handler_queue.add_at(quota.key(), clock.now().plus_seconds(1)));
    };
    let _subscriptions = [
        controller.quotas.enqueue_changes(&queue),
        on_api_service_change(&context.informers, recount.clone()),
        context.informers.metadata(DEFINITIONS).on_change(move |_, _| recount()),
    ];
    queue.run(WORKERS, |key| controller.reconcile(key)).await;
}

impl ResourceQuotaController<'_> {
    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        let Some(quota) = self.quotas.get(&key) else { return Ok(Requeue::OnChange) };
        let hard = &quota.spec.hard;
        let stored = &quota.status;
        let mut used: ResourceList =
            stored.used.clone().into_iter().filter(|(name, _)| hard.contains_key(name)).collect();
        let now = self.context.clock.now();
        let mut expiries = BTreeSet::new();
        for name in hard.keys().filter_map(|name| counted_resource(name)).collect::<BTreeSet<_>>() {
            let Some(monitor) = self.monitor(name).await? else { continue };
            let cached = (monitor.cached)(&key.namespace);
            expiries.extend(cached.iter().filter_map(CountedObject::stops_counting_at).filter(|time| *time > now));
            if quota.calculate_usage(name, &cached, now).iter().any(|(name, amount)| used.get(name) != Some(amount)) {
                used.extend(quota.calculate_usage(
                    name,
                    &self.list(name, &monitor.resource, &key.namespace).await?,
                    now,
                ));
            }
        }
        let amounts = hard.iter().filter_map(|(name, text)| Some((name.clone(), text.parse().ok()?))).collect();
        let status = QuotaStatus { hard: amounts, used };
        if status != *stored {
            let before = stored.hard.keys().map(|name| (name.clone(), String::new())).collect();
            let status =
                json!({"hard": map_merge_patch(&before, hard), "used": map_merge_patch(&stored.used, &status.used)});
            self.quotas.merge_patch_status(&quota, json!({"status": status})).await?;
        }
        Ok(expiries.first().copied().into())
    }

    async fn list(&self, name: &str, resource: &ResourceId, namespace: &str) -> Result<Vec<CountedObject>> {
        let selection = Selection { namespace: namespace.to_owned(), ..Default::default() };
        let objects = match self.context.client.list(resource, selection).await {
            // The kind has gone, or is now served in another version.
            Err(error) if error.is_not_found() => {
                let _stopped = self.monitors.lock().remove(name);
                return Err(error);
            }
            objects => objects?,
        };
        let read = |json: &str| CountedObject::read(name, json);
        objects.iter().map(|object| read(&object.json).map_err(coracle_api::Status::internal)).collect()
    }

    /// Returns the watch on a resource, and starts it if it is the first use. Returns `None` if the resource is not
    /// served.
    async fn monitor(&self, name: &str) -> Result<Option<Arc<Monitor>>> {
        if let Some(monitor) = self.monitors.lock().get(name) {
            return Ok(Some(monitor.clone()));
        }
        let informers = &self.context.informers;
        let monitor = match name {
            "pods" => {
                let has_same_usage = |one: &Pod, other: &Pod| {
                    (one.is_finished(), one.metadata.deletion_timestamp, counted_spec(one))
                        == (other.is_finished(), other.metadata.deletion_timestamp, counted_spec(other))
                };
                self.start_monitor(Pod::RESOURCE, informers.of(), CountedObject::Pod, has_same_usage).await
            }
            "services" => {
                self.start_monitor(Service::RESOURCE, informers.of(), CountedObject::Service, |a, b| a.spec == b.spec)
                    .await
            }
            "persistentvolumeclaims" => {
                self.start_monitor(PersistentVolumeClaim::RESOURCE, informers.of(), CountedObject::Claim, |a, b| {
                    a.spec == b.spec
                })
                .await
            }
            "resourceclaims.resource.k8s.io" => {
                let subject = CountedObject::ResourceClaim;
                self.start_monitor(ResourceClaim::RESOURCE, informers.of(), subject, |_, _| true).await
            }
            _ => {
                let kinds = self.context.client.discover().await?.into_iter().map(ServedKind::from);
                let mut kinds = kinds.filter(|kind| kind.is_collectable && kind.namespaced);
                let Some(ServedKind { resource, .. }) = kinds.find(|kind| kind.resource.to_string() == name) else {
                    return Ok(None);
                };
                let subject = CountedObject::Other(name.to_owned());
                self.start_monitor(
                    resource.clone(),
                    informers.metadata(resource),
                    move |_| subject.clone(),
                    |_, _| true,
                )
                .await
            }
        };
        let monitor = Arc::new(monitor);
        let _replaced = self.monitors.lock().insert(name.to_owned(), monitor.clone());
        Ok(Some(monitor))
    }

    async fn start_monitor<T: View>(
        &self,
        resource: ResourceId,
        informer: Informer<T>,
        subject: impl Fn(Arc<T>) -> CountedObject + Send + Sync + 'static,
        has_same_usage: fn(&T, &T) -> bool,
    ) -> Monitor {
        wait_for_sync_with_timeout(std::slice::from_ref(&informer)).await;
        let quotas = self.quotas.clone();
        let queue = self.queue.clone();
        let _subscription = informer.on_change(move |before, after| {
            let quotas =
                after.or(before).map(|object| quotas.in_namespace(&object.meta().namespace)).unwrap_or_default();
            if !quotas.is_empty() && !before.zip(after).is_some_and(|(old, new)| has_same_usage(old, new)) {
                quotas.iter().for_each(|quota| queue.add(quota.key()));
            }
        });
        let cached = move |namespace: &str| informer.in_namespace(namespace).into_iter().map(&subject).collect();
        Monitor { resource, cached: Box::new(cached), _subscription }
    }
}
