//! Keeps each ResourceQuota's limits in force and its usage true.
//!
//! The caches only tell when a figure looks wrong. What is written comes from a fresh list, because a cache that
//! lacks an object which the API server has just charged for would give that charge back.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::{ObjectKey, ResourceId, Result};
use coracle_client::{Context, Informer, Requeue, Selection, Subscription, WorkQueue};
use coracle_objects::{PersistentVolumeClaim, Pod, Resource, ResourceList, Service, View};
use coracle_quota::{CountedObject, QuotaStatus, ResourceQuota, counted_resource};
use parking_lot::Mutex;
use serde_json::json;

use crate::discovery::{DEFINITIONS, Kind, briefly};
use crate::objects::{Objects, replacement};
use crate::{Setup, WORKERS};

type InNamespace = Box<dyn Fn(&str) -> Vec<CountedObject> + Send + Sync>;

/// A watch on one resource that some quota counts.
struct Monitor {
    resource: ResourceId,
    cached: InNamespace,
    _wakes: Subscription,
}

struct Accountant<'a> {
    context: &'a Context,
    quotas: Objects<ResourceQuota>,
    queue: WorkQueue,
    monitors: Mutex<HashMap<String, Arc<Monitor>>>,
}

pub(crate) async fn run(setup: &Setup) {
    let (context, queue) = (&setup.context, setup.context.queue("resourcequota-controller"));
    let accountant =
        Accountant { context, quotas: Objects::new(context), queue: queue.clone(), monitors: Mutex::default() };
    let (quotas, woken, clock) = (accountant.quotas.clone(), queue.clone(), context.clock.clone());
    let _changes = [
        accountant.quotas.feed(&queue),
        // A server begins to serve a kind a moment after its definition changes.
        context.informers.metadata(DEFINITIONS).on_change(move |_, _| {
            quotas.all().iter().for_each(|quota| woken.add_at(quota.key(), clock.now().plus_seconds(1)));
        }),
    ];
    queue.run(WORKERS, |key| accountant.reconcile(key)).await;
}

impl Accountant<'_> {
    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        let Some(quota) = self.quotas.get(&key) else { return Ok(Requeue::OnChange) };
        let (hard, held) = (&quota.spec.hard, &quota.status);
        let mut used: ResourceList =
            held.used.clone().into_iter().filter(|(name, _)| hard.contains_key(name)).collect();
        let (now, mut lapses) = (self.context.clock.now(), BTreeSet::new());
        for name in hard.keys().filter_map(|name| counted_resource(name)).collect::<BTreeSet<_>>() {
            let Some(monitor) = self.monitor(name).await? else { continue };
            let cached = (monitor.cached)(&key.namespace);
            lapses.extend(cached.iter().filter_map(CountedObject::lapses).filter(|time| *time > now));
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
        if status != *held {
            let before = held.hard.keys().map(|name| (name.clone(), String::new())).collect();
            let status = json!({"hard": replacement(&before, hard), "used": replacement(&held.used, &status.used)});
            self.quotas.amend_status(&quota, json!({"status": status})).await?;
        }
        Ok(lapses.first().copied().into())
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
        let read = |json: &str| CountedObject::read(name, &mut serde_json::Deserializer::from_str(json));
        objects.iter().map(|object| read(&object.json).map_err(coracle_api::Status::internal)).collect()
    }

    /// Starts the watch when it is first needed. `None` if the server has no such resource.
    async fn monitor(&self, name: &str) -> Result<Option<Arc<Monitor>>> {
        if let Some(monitor) = self.monitors.lock().get(name) {
            return Ok(Some(monitor.clone()));
        }
        let informers = &self.context.informers;
        let monitor = match name {
            "pods" => {
                let weighs_alike = |one: &Pod, other: &Pod| {
                    (one.is_finished(), one.metadata.deletion_timestamp, &one.spec)
                        == (other.is_finished(), other.metadata.deletion_timestamp, &other.spec)
                };
                self.follow(Pod::RESOURCE, informers.of(), CountedObject::Pod, weighs_alike).await
            }
            "services" => {
                self.follow(Service::RESOURCE, informers.of(), CountedObject::Service, |a, b| a.spec == b.spec).await
            }
            "persistentvolumeclaims" => {
                self.follow(PersistentVolumeClaim::RESOURCE, informers.of(), CountedObject::Claim, |a, b| {
                    a.spec == b.spec
                })
                .await
            }
            _ => {
                let kinds = self.context.client.discover().await?.into_iter().map(Kind::from);
                let mut kinds = kinds.filter(|kind| kind.is_collectable && kind.namespaced);
                let Some(Kind { resource, .. }) = kinds.find(|kind| kind.resource.to_string() == name) else {
                    return Ok(None);
                };
                let subject = CountedObject::Other(name.to_owned());
                self.follow(resource.clone(), informers.metadata(resource), move |_| subject.clone(), |_, _| true).await
            }
        };
        let monitor = Arc::new(monitor);
        let _twin = self.monitors.lock().insert(name.to_owned(), monitor.clone());
        Ok(Some(monitor))
    }

    async fn follow<T: View>(
        &self,
        resource: ResourceId,
        informer: Informer<T>,
        subject: impl Fn(Arc<T>) -> CountedObject + Send + Sync + 'static,
        weighs_alike: fn(&T, &T) -> bool,
    ) -> Monitor {
        briefly(informer.wait_for_sync()).await;
        let (quotas, queue) = (self.quotas.clone(), self.queue.clone());
        let _wakes = informer.on_change(move |before, after| {
            let quotas =
                after.or(before).map(|object| quotas.in_namespace(&object.meta().namespace)).unwrap_or_default();
            if !quotas.is_empty() && !before.zip(after).is_some_and(|(old, new)| weighs_alike(old, new)) {
                quotas.iter().for_each(|quota| queue.add(quota.key()));
            }
        });
        let cached = move |namespace: &str| informer.in_namespace(namespace).into_iter().map(&subject).collect();
        Monitor { resource, cached: Box::new(cached), _wakes }
    }
}
