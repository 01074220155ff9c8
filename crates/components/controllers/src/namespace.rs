//! Empties a deleted namespace, then lets it go.

mod report;

use std::collections::HashMap;

use coracle_api::{ObjectKey, ResourceId, Result};
use coracle_client::{Context, DeleteOptions, Propagation, Requeue, ResourceInfo, Selection, Subscription, WorkQueue};
use coracle_objects::{Namespace, PartialObjectMetadata, Pod, Resource};
use parking_lot::Mutex;
use serde_json::json;

use self::report::Report;
use crate::discovery::{Kind, RECHECK_SECONDS, briefly};
use crate::objects::{Objects, deletion, unless_gone};
use crate::{Setup, WORKERS, template};

const FINALIZER: &str = "kubernetes";
/// As in Kubernetes, where a client can count on seeing a deleted namespace terminate.
const GRACE_SECONDS: i64 = 5;

struct Emptier<'a> {
    context: &'a Context,
    namespaces: Objects<Namespace>,
    queue: WorkQueue,
    /// The resources that hold namespaces up, each with its watch and those namespaces.
    awaited: Mutex<HashMap<ResourceId, (Subscription, Vec<String>)>>,
}

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let queue = context.queue("namespace-controller");
    let emptier = Emptier { context, namespaces: Objects::new(context), queue, awaited: Mutex::default() };
    let _changes = emptier.namespaces.feed(&emptier.queue);
    emptier.queue.run(WORKERS, |key| emptier.reconcile(key)).await;
}

fn is_due(namespace: &Namespace) -> bool {
    namespace.metadata.is_deleting() && namespace.spec.finalizers.iter().any(|each| each == FINALIZER)
}

impl Emptier<'_> {
    async fn reconcile(&self, key: ObjectKey) -> Result<Requeue> {
        // The cached one may be the predecessor of a new namespace, whose contents must stay.
        let live = match self.namespaces.get(&key).filter(|cached| is_due(cached)) {
            Some(_) => self.context.client.get_uncached::<Namespace>(&key).await?,
            None => None,
        };
        let Some(mut namespace) = live.filter(is_due) else {
            self.awaited.lock().retain(|_, (_, names)| {
                names.retain(|name| *name != key.name);
                !names.is_empty()
            });
            return Ok(Requeue::OnChange);
        };
        let begin = namespace.metadata.deletion_timestamp.unwrap_or_default().plus_seconds(GRACE_SECONDS);
        if self.context.clock.now() < begin {
            return Ok(Requeue::At(begin));
        }
        let report = self.empty(&key.name).await;
        let now = self.context.clock.now();
        let conditions = report.conditions(&namespace.status.conditions, now);
        if conditions != namespace.status.conditions {
            namespace = self.namespaces.amend_status(&namespace, json!({"status": {"conditions": conditions}})).await?;
        }
        if let Some(error) = report.discovery_failure.as_ref().or(report.failures.first()) {
            return Err(error.clone());
        }
        if !report.remaining.is_empty() {
            for resource in report.remaining.keys() {
                self.wait_for(resource, &key).await;
            }
            return Ok(Requeue::At(now.plus_seconds(RECHECK_SECONDS)));
        }
        if report.found_any {
            // One more pass catches what was created meanwhile, where no admission step refuses that.
            return Ok(Requeue::At(now));
        }
        unless_gone(self.finalize(&namespace).await).map(|()| Requeue::OnChange)
    }

    async fn empty(&self, namespace: &str) -> Report {
        let served: Vec<ResourceInfo> = match self.context.client.discover().await {
            Ok(served) => served,
            Err(error) => return Report { discovery_failure: Some(error), ..Report::default() },
        };
        let mut kinds: Vec<Kind> = served.into_iter().map(Kind::from).collect();
        kinds.retain(|kind| kind.namespaced && kind.is_collectable);
        // Pods go first, so that none runs on without its network policies or its secrets.
        kinds.sort_by_key(|kind| kind.resource != Pod::RESOURCE);
        let mut report = Report::default();
        for kind in &kinds {
            if let Err(error) = unless_gone(self.clear(kind, namespace, &mut report).await) {
                report.failures.push(error);
            }
            if kind.resource == Pod::RESOURCE && !(report.remaining.is_empty() && report.failures.is_empty()) {
                break;
            }
        }
        report
    }

    async fn clear(&self, kind: &Kind, namespace: &str, report: &mut Report) -> Result<()> {
        let (client, resource) = (&self.context.client, &kind.resource);
        let selection = Selection { namespace: namespace.to_owned(), ..Default::default() };
        let mut objects = self.list(resource, &selection).await?;
        if objects.iter().any(|object| !object.metadata.is_deleting()) {
            report.found_any = true;
            if kind.deletes_collections {
                let options = DeleteOptions { propagation: Propagation::Background.into(), ..Default::default() };
                client.delete_collection(resource, selection.clone(), options).await?;
            } else {
                for PartialObjectMetadata { metadata } in &objects {
                    client.delete(resource, &metadata.key(), deletion(metadata, Propagation::Background)).await?;
                }
            }
            objects = self.list(resource, &selection).await?;
        }
        report.remain(resource, &objects);
        Ok(())
    }

    async fn list(&self, resource: &ResourceId, selection: &Selection) -> Result<Vec<PartialObjectMetadata>> {
        self.context.client.list(resource, selection.clone()).await?.iter().map(|object| object.parse()).collect()
    }

    /// Wakes the namespace when one of the resource's objects goes or loses a finalizer.
    async fn wait_for(&self, resource: &ResourceId, namespace: &ObjectKey) {
        let informer = self.context.informers.metadata(resource.clone());
        let watch = || {
            let (namespaces, queue) = (self.namespaces.clone(), self.queue.clone());
            informer.on_change(move |before, after| {
                let Some(PartialObjectMetadata { metadata }) = before.map(|object| &**object) else { return };
                let key = ObjectKey::cluster(&metadata.namespace);
                let has_moved = after.is_none_or(|after| after.metadata.finalizers != metadata.finalizers);
                if has_moved && namespaces.get(&key).is_some_and(|namespace| is_due(&namespace)) {
                    queue.add(key);
                }
            })
        };
        {
            let mut awaited = self.awaited.lock();
            let (_, names) = awaited.entry(resource.clone()).or_insert_with(|| (watch(), Vec::new()));
            if names.contains(&namespace.name) {
                return;
            }
            names.push(namespace.name.clone());
        }
        // The objects may have gone before the watch began.
        briefly(informer.wait_for_sync()).await;
        self.queue.add(namespace.clone());
    }

    async fn finalize(&self, namespace: &Namespace) -> Result<()> {
        let (client, key) = (&self.context.client, namespace.metadata.key());
        let stored = client.get(&Namespace::RESOURCE, &key).await?;
        // A restore may have brought it back with its contents. Any change queues it again.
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
