//! The ResourceQuota controller, which keeps each quota's `status.hard` and `status.used` up to date.
//!
//! A figure that looks wrong is written only once its cache has caught up with the server, or else from a fresh list. A
//! cache that lacks an object which the API server has just charged for would give that charge back.

mod usage;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use coracle_api::{ObjectKey, ResourceId, Result, Time};
use coracle_client::{Context, Informer, Requeue, Selection, Subscription, UntypedInformer, WorkQueue};
use coracle_objects::devices::{DeviceClass, ResourceClaim};
use coracle_objects::{PersistentVolumeClaim, Pod, Resource, ResourceList, Service, View};
use coracle_placement::counted_spec;
use coracle_quota::{CountedObject, ExtendedResources, QuotaStatus, ResourceQuota};
use parking_lot::Mutex;
use serde_json::json;

use self::usage::ResourceUsage;
use crate::cached_client::CachedClient;
use crate::discovery::{DEFINITIONS, ServedKind, on_api_service_change, wait_for_sync_with_timeout};
use crate::requests::map_merge_patch;
use crate::setup::{Setup, WORKERS};
use crate::shared_informers::catch_up;
use crate::summaries::Summaries;

type GetCached = Box<dyn Fn(&ObjectKey) -> Option<CountedObject> + Send + Sync>;
type ListNames = Box<dyn Fn(&str) -> Vec<String> + Send + Sync>;

/// A watch on one resource that some quota counts.
struct Monitor {
    resource: ResourceId,
    informer: UntypedInformer,
    get: GetCached,
    names_in_namespace: ListNames,
    _subscription: Subscription,
}

/// What the cached objects add to one quota. Its members are named `RESOURCE/NAME` in the change log.
struct QuotaUsage {
    /// The quota as it was when this was built.
    quota: Arc<ResourceQuota>,
    by_resource: BTreeMap<String, (Weak<Monitor>, ResourceUsage)>,
}

struct ResourceQuotaController<'a> {
    context: &'a Context,
    quotas: CachedClient<ResourceQuota>,
    queue: WorkQueue,
    /// This is `None` unless quotas count the extended resources that classes provide.
    device_classes: Option<Informer<DeviceClass>>,
    monitors: Mutex<HashMap<String, Arc<Monitor>>>,
    usage: Summaries<QuotaUsage>,
}

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let queue = setup.context.queue("resourcequota-controller");
    let quotas = CachedClient::<ResourceQuota>::new(context);
    let controller = ResourceQuotaController {
        context,
        usage: Summaries::new(&quotas, &queue),
        quotas,
        queue: queue.clone(),
        device_classes: ExtendedResources::are_counted(context.profile).then(|| context.informers.of()),
        monitors: Mutex::default(),
    };
    let quotas = controller.quotas.clone();
    let handler_queue = queue.clone();
    let clock = context.clock.clone();
    // A server begins to serve a kind a moment after its definition changes.
    let recount = move || {
        quotas.all().iter().for_each(|quota| handler_queue.add_at(quota.key(), clock.now().plus_seconds(1)));
    };
    let _class_changes = controller.device_classes.as_ref().map(|classes| {
        let quotas = controller.quotas.clone();
        let queue = queue.clone();
        classes.on_change(move |_, _| quotas.all().iter().for_each(|quota| queue.add(quota.key())))
    });
    let _subscriptions = [
        controller.quotas.enqueue_changes(&queue),
        on_api_service_change(&context.informers, recount.clone()),
        context.informers.metadata(DEFINITIONS).on_change(move |_, _| recount()),
    ];
    queue.run(WORKERS, |key| controller.reconcile(key)).await;
}

fn sum<'a>(lists: impl Iterator<Item = &'a ResourceList>) -> ResourceList {
    let mut total = ResourceList::new();
    lists.flatten().for_each(|(name, amount)| *total.entry(name.clone()).or_default() += *amount);
    total
}

/// Returns whether every object adds the same to both versions of a quota. Its `scopeSelector` can change, too.
fn count_alike(one: &ResourceQuota, other: &ResourceQuota) -> bool {
    one.spec == other.spec && one.extended_resources == other.extended_resources
}

impl ResourceQuotaController<'_> {
    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        let Some(mut quota) = self.quotas.get(&key) else { return Ok(Requeue::OnChange) };
        if let Some(classes) = &self.device_classes {
            classes.wait_for_sync().await;
            let provided = ExtendedResources::of(classes.all().iter().map(|class| &**class));
            Arc::make_mut(&mut quota).extended_resources = Some(provided);
        }
        let hard = &quota.spec.hard;
        let stored = &quota.status;
        let mut used: ResourceList =
            stored.used.clone().into_iter().filter(|(name, _)| hard.contains_key(name)).collect();
        let now = self.context.clock.now();
        let mut monitors = Vec::new();
        for name in quota.counted_resources() {
            monitors.extend(self.monitor(name).await?.map(|monitor| (name, monitor)));
        }
        let mut usage = match self.usage.get(&quota.metadata).filter(|kept| count_alike(&kept.quota, &quota)) {
            Some(kept) => kept,
            None => {
                self.usage
                    .replace(&quota.metadata, || QuotaUsage { quota: quota.clone(), by_resource: BTreeMap::new() })
                    .await
            }
        };
        let cached_usage = self.refresh(&mut usage, &monitors, now);
        let mut wrong = sum(cached_usage.iter());
        wrong.retain(|name, amount| used.get(name) != Some(&*amount));
        let mut listed_usage = Vec::new();
        for (position, (name, monitor)) in monitors.iter().enumerate() {
            if !cached_usage[position].keys().any(|name| wrong.contains_key(name)) {
                continue;
            }
            if catch_up(&self.context.client, &monitor.informer, &monitor.resource, &key.namespace).await {
                listed_usage.push(self.refresh(&mut usage, &monitors, now).swap_remove(position));
            } else {
                let objects = self.list(name, &monitor.resource, &key.namespace).await?;
                self.queue.pace(&key, objects.len());
                listed_usage.push(quota.calculate_usage(name, &objects, now));
            }
        }
        // An entry that two resources add to is known only if both were listed.
        let is_known = |name: &String| {
            cached_usage.iter().filter(|usage| usage.contains_key(name)).count()
                == listed_usage.iter().filter(|usage| usage.contains_key(name)).count()
        };
        used.extend(sum(listed_usage.iter()).into_iter().filter(|(name, _)| is_known(name)));
        let amounts = hard.iter().filter_map(|(name, text)| Some((name.clone(), text.parse().ok()?))).collect();
        let status = QuotaStatus { hard: amounts, used };
        if status != *stored {
            let before = stored.hard.keys().map(|name| (name.clone(), String::new())).collect();
            let status =
                json!({"hard": map_merge_patch(&before, hard), "used": map_merge_patch(&stored.used, &status.used)});
            self.quotas.merge_patch_status(&quota, json!({"status": status})).await?;
        }
        Ok(usage.by_resource.values().filter_map(|(_, usage)| usage.next_expiry()).min().into())
    }

    /// Applies the changes in the caches to a quota's usage, and returns the total of each of the monitors' resources.
    fn refresh(&self, usage: &mut QuotaUsage, monitors: &[(&str, Arc<Monitor>)], now: Time) -> Vec<ResourceList> {
        let QuotaUsage { quota, by_resource } = usage;
        let namespace = &quota.metadata.namespace;
        let changed = self.usage.changes.take_members(&quota.metadata.uid);
        let mut kept = std::mem::take(by_resource);
        let mut totals = Vec::new();
        for (resource, monitor) in monitors {
            // Changes may have been missed between one watch of a resource and the next.
            let (mut usage, mut names) = match kept.remove(*resource) {
                Some((source, usage)) if source.ptr_eq(&Arc::downgrade(monitor)) => (usage, Vec::new()),
                _ => (ResourceUsage::new(quota, resource, now), (monitor.names_in_namespace)(namespace)),
            };
            names.extend(usage.expired(now));
            let changed = changed.iter().filter_map(|member| member.strip_prefix(resource)?.strip_prefix('/'));
            for name in names.iter().map(String::as_str).chain(changed) {
                usage.set(quota, name, (monitor.get)(&ObjectKey::new(namespace, name)), now);
            }
            totals.push(usage.total());
            by_resource.insert((*resource).to_owned(), (Arc::downgrade(monitor), usage));
        }
        totals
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
        let changes = self.usage.changes.clone();
        let prefix = format!("{resource}/");
        let _subscription = informer.on_change_without_replay(move |before, after| {
            let Some(object) = after.or(before).map(|object| object.meta()) else { return };
            for quota in quotas.in_namespace(&object.namespace) {
                let member = [prefix.as_str(), &object.name].concat();
                if before.zip(after).is_some_and(|(old, new)| has_same_usage(old, new)) {
                    changes.record_member_without_queuing(&quota.metadata.uid, &member);
                } else {
                    changes.record_member(&quota.metadata.uid, &member);
                }
            }
        });
        let listed = informer.clone();
        let names =
            move |namespace: &str| listed.in_namespace(namespace).iter().map(|it| it.meta().name.clone()).collect();
        Monitor {
            resource,
            informer: UntypedInformer::clone(&informer),
            get: Box::new(move |key| informer.get(key).map(&subject)),
            names_in_namespace: Box::new(names),
            _subscription,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::view;

    #[test]
    fn a_quota_is_counted_again_when_its_scope_selector_changes() {
        let for_class = |class: &str| -> ResourceQuota {
            let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": [class]});
            view(json!({"spec": {"hard": {"pods": "9"}, "scopeSelector": {"matchExpressions": [scope]}}}), json!({}))
        };
        assert!(count_alike(&for_class("low"), &for_class("low")));
        assert!(!count_alike(&for_class("low"), &for_class("high")));
    }
}
