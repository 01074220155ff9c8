//! The garbage collector. It deletes objects whose owners are gone, and carries out foreground and orphaning deletions.

mod decision;
mod graph;
mod graph_builder;

use std::sync::Arc;

use coracle_api::{Clock, ObjectKey, Reason, Result};
use coracle_client::{Client, DeleteOptions, EventRecorder, InformerFactory, Patch, Requeue, Selection};
use coracle_objects::{ObjectMeta, ObjectReference, OwnerReference, PartialObjectMetadata};
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

use self::decision::{Decision, FOREGROUND, ORPHAN, OwnerState, decide, is_deleting_dependents};
use self::graph::{Graph, Node};
use self::graph_builder::{GraphBuilder, is_event};
use crate::discovery::{DEFINITIONS, RECHECK_SECONDS, ServedKind};
use crate::requests::{delete_options, ignore_not_found};
use crate::setup::{Setup, WORKERS};
use crate::shared_informers::{catch_up, informer_for};

struct GarbageCollector {
    client: Client,
    clock: Clock,
    events: EventRecorder,
    informers: InformerFactory,
    graph: Arc<Mutex<Graph>>,
    /// Every served kind, or `None` while the graph is still being filled.
    kinds: watch::Sender<Option<Arc<[ServedKind]>>>,
}

pub(crate) async fn run(setup: &Setup) {
    let context = &setup.context;
    let collector = GarbageCollector {
        client: context.client.clone(),
        clock: context.clock.clone(),
        events: context.recorder("garbage-collector-controller", ""),
        informers: context.informers.clone(),
        graph: Arc::default(),
        kinds: watch::Sender::default(),
    };
    // A key of this queue has an object's uid as its name, because the objects are of many kinds.
    let queue = context.queue("garbage-collector-controller");
    let graph_builder = GraphBuilder::new(context, &collector.graph, &queue, &collector.kinds);
    tokio::join!(graph_builder.run(), queue.run(WORKERS, |key| collector.reconcile(key.name)));
}

impl GarbageCollector {
    async fn reconcile(&self, uid: String) -> Result<Requeue> {
        let kinds = self.kinds.subscribe().wait_for(Option::is_some).await.ok().and_then(|kinds| kinds.clone());
        let Some(node) = self.graph.lock().get(&uid) else { return Ok(Requeue::OnChange) };
        let meta = node.meta();
        if !meta.is_deleting() {
            self.collect(&node, &kinds.unwrap_or_default()).await?;
            let graph = self.graph.lock();
            let is_unseen = meta.owner_references.iter().any(|owner| graph.get(&owner.uid).is_none());
            let recheck = Requeue::Retry(self.clock.now().plus_seconds(RECHECK_SECONDS));
            return Ok(if is_unseen { recheck } else { Requeue::OnChange });
        } else if meta.has_finalizer(ORPHAN) {
            self.orphan(&node, &kinds.unwrap_or_default()).await?;
        } else if is_deleting_dependents(meta) && !self.graph.lock().is_blocked(meta) {
            self.remove_finalizer(&node, FOREGROUND).await?;
        }
        Ok(Requeue::OnChange)
    }

    /// Looks up the owners of an object that is not being deleted, and deletes it or drops references as they require.
    async fn collect(&self, node: &Node, kinds: &[ServedKind]) -> Result<()> {
        let meta = node.meta();
        let mut owner_states = Vec::new();
        for owner in &meta.owner_references {
            owner_states.push(self.owner_state(node, owner, kinds).await?);
        }
        let dependents: Vec<bool> =
            self.graph.lock().dependents(meta).map(|each| is_deleting_dependents(each.meta())).collect();
        match decide(meta, &owner_states, &dependents) {
            Decision::Keep => Ok(()),
            Decision::SetOwners(owners) => self.patch_metadata(node, json!({"ownerReferences": owners})).await,
            Decision::Delete(propagation) => {
                // The revision makes the deletion fail if the object's owners have changed since they were looked up.
                let options =
                    DeleteOptions { if_revision: meta.resource_version.0, ..delete_options(meta, propagation) };
                self.client.delete(&node.kind.resource, &meta.key(), options).await.map(drop)
            }
        }
    }

    /// Looks up an owner. The graph is trusted to say that an owner exists, but it may be behind, so only the server
    /// can say that one is gone.
    async fn owner_state(&self, dependent: &Node, owner: &OwnerReference, kinds: &[ServedKind]) -> Result<OwnerState> {
        let namespace = &dependent.meta().namespace;
        let known = self.graph.lock().get(&owner.uid);
        if known.as_ref().is_some_and(|known| known.is_live_owner_of(dependent.meta(), owner)) {
            return Ok(OwnerState::Present);
        }
        let served =
            kinds.iter().find(|kind| kind.name == owner.kind && kind.resource.api_version() == owner.api_version);
        let Some(kind) = served else { return self.state_of_unserved_owner(owner).await };
        if kind.namespaced && (namespace.is_empty() || known.is_some_and(|known| known.meta().namespace != *namespace))
        {
            let subject =
                ObjectReference::to(dependent.kind.resource.api_version(), &dependent.kind.name, dependent.meta());
            let message = format!("its owner, {} {}, is not in its namespace", owner.kind, owner.name);
            self.events.warning(subject, "OwnerRefInvalidNamespace", message);
            if namespace.is_empty() {
                return Ok(OwnerState::Unknown);
            }
        }
        let key = ObjectKey::new(if kind.namespaced { namespace } else { "" }, &owner.name);
        match self.client.get(&kind.resource, &key).await {
            Ok(live) if live.uid != owner.uid => Ok(OwnerState::Absent),
            Ok(live) if is_deleting_dependents(&live.parse::<PartialObjectMetadata>()?.metadata) => {
                Ok(OwnerState::DeletingDependents)
            }
            Ok(_) => Ok(OwnerState::Present),
            Err(error) if !error.is_not_found() => Err(error),
            Err(error) if error.details.as_ref().is_some_and(|about| about.name == owner.name) => {
                Ok(OwnerState::Absent)
            }
            Err(_) => self.state_of_unserved_owner(owner).await,
        }
    }

    /// An owner whose kind is not served counts as gone only if it was once seen and its definition has been deleted
    /// since. Otherwise a kind that is only not installed yet would lose its dependents.
    async fn state_of_unserved_owner(&self, owner: &OwnerReference) -> Result<OwnerState> {
        let deleted_kind = self.graph.lock().deleted_kind(&owner.uid).filter(|kind| kind.name == owner.kind);
        let Some(kind) = deleted_kind else { return Ok(OwnerState::Unknown) };
        match self.client.get(&DEFINITIONS, &ObjectKey::cluster(kind.resource.to_string())).await {
            Err(error) if error.is_not_found() => Ok(OwnerState::Absent),
            defined => defined.map(|_| OwnerState::Unknown),
        }
    }

    async fn remove_finalizer(&self, node: &Node, finalizer: &str) -> Result<()> {
        let others: Vec<_> = node.meta().finalizers.iter().filter(|each| *each != finalizer).collect();
        self.patch_metadata(node, json!({"finalizers": others})).await
    }

    async fn patch_metadata(&self, node: &Node, metadata: Value) -> Result<()> {
        let patch = Patch::merge(json!({"metadata": metadata})).if_revision(node.meta().resource_version);
        ignore_not_found(self.client.patch(&node.kind.resource, &node.meta().key(), patch).await)
    }

    /// Removes the owner's references from its dependents, and then its `orphan` finalizer.
    ///
    /// Each kind has its own watch, so the graph may still lack a dependent that was created just before the deletion,
    /// and that one would be collected later. So each watch must first catch up with the server.
    async fn orphan(&self, owner: &Node, kinds: &[ServedKind]) -> Result<()> {
        let meta = owner.meta();
        let may_depend = |kind: &&ServedKind| {
            kind.is_collectable && !is_event(kind) && (kind.namespaced || meta.namespace.is_empty())
        };
        let lists: Vec<_> = kinds.iter().filter(may_depend).map(|kind| self.dependents_of_kind(meta, kind)).collect();
        for dependent in try_join_all(lists).await?.into_iter().flatten() {
            let mut owners = dependent.meta().owner_references.clone();
            owners.retain(|each| each.uid != meta.uid);
            self.patch_metadata(&dependent, json!({"ownerReferences": owners})).await?;
        }
        self.remove_finalizer(owner, ORPHAN).await
    }

    async fn dependents_of_kind(&self, owner: &ObjectMeta, kind: &ServedKind) -> Result<Vec<Node>> {
        if catch_up(&self.client, &informer_for(&self.informers, &kind.resource), &kind.resource, &owner.namespace)
            .await
        {
            return Ok(self.dependents_in_graph(owner, kind));
        }
        let selection = Selection { namespace: owner.namespace.clone(), ..Selection::default() };
        match self.client.list_metadata(&kind.resource, selection).await {
            Ok(objects) => {
                let kind = Arc::new(kind.clone());
                let mut dependents = Vec::new();
                for object in objects {
                    let object: PartialObjectMetadata = object.parse()?;
                    if object.metadata.owner_references.iter().any(|reference| reference.uid == owner.uid) {
                        dependents.push(Node { kind: kind.clone(), object: Arc::new(object) });
                    }
                }
                Ok(dependents)
            }
            Err(error) if matches!(error.reason, Reason::ServiceUnavailable | Reason::Timeout) || error.code == 429 => {
                Err(error)
            }
            // A kind that is gone, or whose conversion is broken, must not hold up every such deletion.
            Err(_) => Ok(self.dependents_in_graph(owner, kind)),
        }
    }

    fn dependents_in_graph(&self, owner: &ObjectMeta, kind: &ServedKind) -> Vec<Node> {
        self.graph.lock().dependents(owner).filter(|node| node.kind.resource == kind.resource).cloned().collect()
    }
}
