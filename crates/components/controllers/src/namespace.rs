//! The namespace controller. It deletes the contents of a deleted namespace, and then removes the namespace's
//! finalizer.

mod report;

use std::collections::{HashMap, HashSet};

use coracle_api::{ObjectKey, Reason, ResourceId, Result, Status};
use coracle_client::{Context, DeleteOptions, Propagation, Requeue, Selection, Subscription, WorkQueue};
use coracle_objects::{Namespace, PartialObjectMetadata, Pod, Resource};
use parking_lot::Mutex;
use serde_json::json;

use self::report::DeletionReport;
use crate::cached_client::CachedClient;
use crate::discovery::{RECHECK_SECONDS, ServedKind, on_api_service_change, wait_for_sync_with_timeout};
use crate::requests::{delete_options, ignore_not_found};
use crate::setup::{Setup, WORKERS};
use crate::shared_informers::informer_for;
use crate::template;

const FINALIZER: &str = "kubernetes";
/// Kubernetes waits this long too, and clients rely on seeing a deleted namespace in the phase Terminating.
const DELETION_DELAY_SECONDS: i64 = 5;

struct NamespaceController<'a> {
    context: &'a Context,
    namespaces: CachedClient<Namespace>,
    queue: WorkQueue,
    /// For each resource whose objects keep a namespace from being finalized, its watch and the names of those
    /// namespaces.
    awaited: Mutex<HashMap<ResourceId, (Subscription, HashSet<String>)>>,
}

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let queue = context.queue("namespace-controller");
    let controller =
        NamespaceController { context, namespaces: CachedClient::new(context), queue, awaited: Mutex::default() };
    let _subscription = controller.namespaces.enqueue_changes(&controller.queue);
    let namespaces = controller.namespaces.clone();
    let queue = controller.queue.clone();
    let _api_services = on_api_service_change(&context.informers, move || {
        namespaces.all().iter().filter(|each| needs_finalizing(each)).for_each(|each| queue.add(each.metadata.key()));
    });
    controller.queue.run(WORKERS, |key| controller.reconcile(key)).await;
}

fn needs_finalizing(namespace: &Namespace) -> bool {
    namespace.metadata.is_deleting() && namespace.spec.finalizers.iter().any(|each| each == FINALIZER)
}

impl NamespaceController<'_> {
    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        // The namespace is read from the server. The cached one may have been replaced by a new namespace of the same
        // name, whose contents must stay.
        let live = match self.namespaces.get(&key).filter(|cached| needs_finalizing(cached)) {
            Some(_) => self.context.client.get_uncached::<Namespace>(&key).await?,
            None => None,
        };
        let Some(mut namespace) = live.filter(needs_finalizing) else {
            self.awaited.lock().retain(|_, (_, names)| {
                names.remove(&key.name);
                !names.is_empty()
            });
            return Ok(Requeue::OnChange);
        };
        let begin = namespace.metadata.deletion_timestamp.unwrap_or_default().plus_seconds(DELETION_DELAY_SECONDS);
        if self.context.clock.now() < begin {
            return Ok(Requeue::At(begin));
        }
        let report = self.delete_contents(&key.name).await;
        self.queue.pace(&key, report.remaining.values().sum());
        let now = self.context.clock.now();
        let conditions = report.conditions(&namespace.status.conditions, now);
        if conditions != namespace.status.conditions {
            namespace = self
                .namespaces
                .merge_patch_status(&namespace, json!({"status": {"conditions": conditions}}))
                .await?
                .parse()?;
        }
        if let Some(error) = report.discovery_failure.as_ref().or(report.failures.first()) {
            return Err(error.clone());
        }
        if !report.remaining.is_empty() {
            for resource in report.remaining.keys() {
                self.watch_remaining(resource, &key).await;
            }
            return Ok(Requeue::Retry(now.plus_seconds(RECHECK_SECONDS)));
        }
        if report.found_any {
            // One more pass finds what was created meanwhile, which is possible if the NamespaceLifecycle plugin is
            // off.
            return Ok(Requeue::At(now));
        }
        ignore_not_found(self.finalize(&namespace).await).map(|()| Requeue::OnChange)
    }

    async fn delete_contents(&self, namespace: &str) -> DeletionReport {
        let (served, unavailable) = match self.context.client.discover_with_failures().await {
            Ok(discovered) => discovered,
            Err(error) => return DeletionReport { discovery_failure: Some(error), ..DeletionReport::default() },
        };
        let mut kinds: Vec<ServedKind> = served.into_iter().map(ServedKind::from).collect();
        kinds.retain(|kind| kind.namespaced && kind.is_collectable);
        // Pods go first, so that none runs on without its network policies or its secrets.
        kinds.sort_by_key(|kind| kind.resource != Pod::RESOURCE);
        // An extension server that is down may still hold objects of this namespace, so the namespace must stay.
        let discovery_failure = (!unavailable.is_empty()).then(|| {
            let message =
                format!("stale GroupVersion discovery: {}; see `kubectl get apiservices`", unavailable.join(", "));
            Status::new(Reason::ServiceUnavailable, message)
        });
        let mut report = DeletionReport { discovery_failure, ..DeletionReport::default() };
        for kind in &kinds {
            if let Err(error) = ignore_not_found(self.delete_all_of_kind(kind, namespace, &mut report).await) {
                report.failures.push(error);
            }
            if kind.resource == Pod::RESOURCE && !(report.remaining.is_empty() && report.failures.is_empty()) {
                break;
            }
        }
        report
    }

    async fn delete_all_of_kind(&self, kind: &ServedKind, namespace: &str, report: &mut DeletionReport) -> Result<()> {
        let client = &self.context.client;
        let resource = &kind.resource;
        let selection = Selection { namespace: namespace.to_owned(), ..Default::default() };
        let mut objects = self.list(resource, &selection).await?;
        if objects.iter().any(|object| !object.metadata.is_deleting()) {
            report.found_any = true;
            if kind.deletes_collections {
                drop(objects);
                let options = DeleteOptions { propagation: Propagation::Background.into(), ..Default::default() };
                client.delete_collection(resource, selection.clone(), options).await?;
            } else {
                for PartialObjectMetadata { metadata } in &objects {
                    client.delete(resource, &metadata.key(), delete_options(metadata, Propagation::Background)).await?;
                }
            }
            objects = self.list(resource, &selection).await?;
        }
        report.add_remaining(resource, &objects);
        Ok(())
    }

    async fn list(&self, resource: &ResourceId, selection: &Selection) -> Result<Vec<PartialObjectMetadata>> {
        let objects = self.context.client.list_metadata(resource, selection.clone()).await?;
        objects.iter().map(|object| object.parse()).collect()
    }

    /// Queues the namespace whenever one of the resource's objects in it is deleted or loses a finalizer.
    async fn watch_remaining(&self, resource: &ResourceId, namespace: &ObjectKey) {
        let informer = informer_for(&self.context.informers, resource);
        let watch = || {
            let namespaces = self.namespaces.clone();
            let queue = self.queue.clone();
            informer.on_untyped_change_without_replay(move |before, after| {
                let Some(metadata) = before.map(|object| object.metadata()) else { return };
                let key = ObjectKey::cluster(&metadata.namespace);
                let has_progressed = after.is_none_or(|after| after.metadata().finalizers != metadata.finalizers);
                if has_progressed && namespaces.get(&key).is_some_and(|namespace| needs_finalizing(&namespace)) {
                    queue.add(key);
                }
            })
        };
        {
            let mut awaited = self.awaited.lock();
            let (_, names) = awaited.entry(resource.clone()).or_insert_with(|| (watch(), HashSet::new()));
            if !names.insert(namespace.name.clone()) {
                return;
            }
        }
        // The objects may have gone before the watch began.
        wait_for_sync_with_timeout(std::slice::from_ref(&informer)).await;
        self.queue.add(namespace.clone());
    }

    async fn finalize(&self, namespace: &Namespace) -> Result<()> {
        let client = &self.context.client;
        let key = namespace.metadata.key();
        let stored = client.get(&Namespace::RESOURCE, &key).await?;
        // A snapshot's restore may have brought the namespace back with its contents. Any change queues it again.
        if stored.revision == namespace.metadata.resource_version {
            let mut finalizers = stored.parse::<Namespace>()?.spec.finalizers;
            finalizers.retain(|each| each != FINALIZER);
            let mut object = stored.value()?;
            *template::field(&mut object, &["spec", "finalizers"]) = finalizers.into();
            client.update(&Namespace::RESOURCE, &key, "finalize", &object).await?;
        }
        Ok(())
    }
}
