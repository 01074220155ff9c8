//! Deletes objects whose owners are gone, and carries out foreground and orphaning deletions.

mod graph;
mod monitors;
mod orphans;
mod verdict;

use std::sync::Arc;

use coracle_api::{Clock, ObjectKey, Result};
use coracle_client::{Client, DeleteOptions, EventRecorder, Patch, Requeue, WorkQueue};
use coracle_objects::{ObjectReference, OwnerReference, PartialObjectMetadata};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use self::graph::{Graph, Node};
use self::verdict::{FOREGROUND, ORPHAN, Standing, Verdict, is_waiting, verdict};
use crate::discovery::{DEFINITIONS, Kind, RECHECK_SECONDS};
use crate::objects::{deletion, unless_gone};
use crate::{Setup, WORKERS};

struct Collector {
    client: Client,
    clock: Clock,
    events: EventRecorder,
    graph: Arc<Mutex<Graph>>,
    /// Holds uids.
    queue: WorkQueue,
    /// Every served kind, or `None` while the graph is still being filled.
    kinds: watch::Sender<Option<Arc<[Kind]>>>,
}

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let collector = Collector {
        client: context.client.clone(),
        clock: context.clock.clone(),
        events: context.recorder("garbage-collector-controller", ""),
        graph: Arc::default(),
        queue: context.queue("garbage-collector-controller"),
        kinds: watch::Sender::default(),
    };
    tokio::join!(collector.monitor(context), collector.queue.run(WORKERS, |key| collector.reconcile(key.name)));
}

impl Collector {
    async fn reconcile(&self, uid: String) -> Result<Requeue> {
        let kinds = self.kinds.subscribe().wait_for(Option::is_some).await.ok().and_then(|kinds| kinds.clone());
        let Some(node) = self.graph.lock().get(&uid) else { return Ok(Requeue::OnChange) };
        let meta = node.meta();
        if !meta.is_deleting() {
            self.collect(&node, &kinds.unwrap_or_default()).await?;
            let graph = self.graph.lock();
            let is_unseen = meta.owner_references.iter().any(|owner| graph.get(&owner.uid).is_none());
            return Ok(is_unseen.then(|| self.clock.now().plus_seconds(RECHECK_SECONDS)).into());
        } else if meta.has_finalizer(ORPHAN) {
            self.orphan(&node, &kinds.unwrap_or_default()).await?;
        } else if is_waiting(meta) && !self.graph.lock().is_blocked(meta) {
            self.release(&node, FOREGROUND).await?;
        }
        Ok(Requeue::OnChange)
    }

    async fn collect(&self, node: &Node, kinds: &[Kind]) -> Result<()> {
        let meta = node.meta();
        let mut standings = Vec::new();
        for owner in &meta.owner_references {
            standings.push(self.standing(node, owner, kinds).await?);
        }
        let dependents: Vec<bool> = self.graph.lock().dependents(meta).map(|each| is_waiting(each.meta())).collect();
        match verdict(meta, &standings, &dependents) {
            Verdict::Keep => Ok(()),
            Verdict::SetOwners(owners) => self.amend(node, json!({"ownerReferences": owners})).await,
            Verdict::Delete(propagation) => {
                // The revision makes sure that the object still has the owners that were looked up.
                let options = DeleteOptions { if_revision: meta.resource_version.0, ..deletion(meta, propagation) };
                self.client.delete(&node.kind.resource, &meta.key(), options).await.map(drop)
            }
        }
    }

    /// The graph may vouch for an owner, but only the server can say that one is gone.
    async fn standing(&self, dependent: &Node, owner: &OwnerReference, kinds: &[Kind]) -> Result<Standing> {
        let namespace = &dependent.meta().namespace;
        let known = self.graph.lock().get(&owner.uid);
        if known.as_ref().is_some_and(|known| known.supports(dependent.meta(), owner)) {
            return Ok(Standing::Present);
        }
        let served =
            kinds.iter().find(|kind| kind.name == owner.kind && kind.resource.api_version() == owner.api_version);
        let Some(kind) = served else { return self.standing_without_kind(owner).await };
        if kind.namespaced && (namespace.is_empty() || known.is_some_and(|known| known.meta().namespace != *namespace))
        {
            let subject =
                ObjectReference::to(dependent.kind.resource.api_version(), &dependent.kind.name, dependent.meta());
            let message = format!("its owner, {} {}, is not in its namespace", owner.kind, owner.name);
            self.events.warning(subject, "OwnerRefInvalidNamespace", message);
            if namespace.is_empty() {
                return Ok(Standing::Unknown);
            }
        }
        let key = ObjectKey::new(if kind.namespaced { namespace } else { "" }, &owner.name);
        match self.client.get(&kind.resource, &key).await {
            Ok(live) if live.uid != owner.uid => Ok(Standing::Absent),
            Ok(live) if is_waiting(&live.parse::<PartialObjectMetadata>()?.metadata) => Ok(Standing::Waiting),
            Ok(_) => Ok(Standing::Present),
            Err(error) if !error.is_not_found() => Err(error),
            Err(error) if error.details.as_ref().is_some_and(|about| about.name == owner.name) => Ok(Standing::Absent),
            Err(_) => self.standing_without_kind(owner).await,
        }
    }

    /// An owner whose kind is not served is gone only if it was seen, and its definition has been deleted since.
    async fn standing_without_kind(&self, owner: &OwnerReference) -> Result<Standing> {
        let departed = self.graph.lock().departed(&owner.uid).filter(|kind| kind.name == owner.kind);
        let Some(kind) = departed else { return Ok(Standing::Unknown) };
        match self.client.get(&DEFINITIONS, &ObjectKey::cluster(kind.resource.to_string())).await {
            Err(error) if error.is_not_found() => Ok(Standing::Absent),
            defined => defined.map(|_| Standing::Unknown),
        }
    }

    async fn release(&self, node: &Node, finalizer: &str) -> Result<()> {
        let others: Vec<_> = node.meta().finalizers.iter().filter(|each| *each != finalizer).collect();
        self.amend(node, json!({"finalizers": others})).await
    }

    async fn amend(&self, node: &Node, metadata: Value) -> Result<()> {
        let patch = Patch::merge(json!({"metadata": metadata})).if_revision(node.meta().resource_version);
        unless_gone(self.client.patch(&node.kind.resource, &node.meta().key(), patch).await)
    }
}
