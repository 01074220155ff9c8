//! An orphaning deletion.

use std::sync::Arc;

use coracle_api::{Reason, Result};
use coracle_client::Selection;
use coracle_objects::{ObjectMeta, PartialObjectMetadata};
use futures::future::try_join_all;
use serde_json::json;

use super::Collector;
use super::graph::Node;
use super::monitors::is_event;
use super::verdict::ORPHAN;
use crate::discovery::Kind;

impl Collector {
    /// Each kind has a watch of its own, so the graph may not yet have a dependent that was made just before the
    /// deletion. It would be collected later, so the server is asked.
    pub(super) async fn orphan(&self, owner: &Node, kinds: &[Kind]) -> Result<()> {
        let meta = owner.meta();
        let may_depend =
            |kind: &&Kind| kind.is_collectable && !is_event(kind) && (kind.namespaced || meta.namespace.is_empty());
        let lists: Vec<_> = kinds.iter().filter(may_depend).map(|kind| self.dependents_of_kind(meta, kind)).collect();
        for dependent in try_join_all(lists).await?.into_iter().flatten() {
            let mut owners = dependent.meta().owner_references.clone();
            owners.retain(|each| each.uid != meta.uid);
            self.amend(&dependent, json!({"ownerReferences": owners})).await?;
        }
        self.release(owner, ORPHAN).await
    }

    async fn dependents_of_kind(&self, owner: &ObjectMeta, kind: &Kind) -> Result<Vec<Node>> {
        let selection = Selection { namespace: owner.namespace.clone(), ..Selection::default() };
        match self.client.list_metadata(&kind.resource, selection).await {
            Ok(objects) => {
                let node =
                    |object: PartialObjectMetadata| Node { kind: Arc::new(kind.clone()), object: Arc::new(object) };
                let mut nodes = objects.iter().map(|each| each.parse().map(node)).collect::<Result<Vec<_>>>()?;
                nodes.retain(|node| node.meta().owner_references.iter().any(|each| each.uid == owner.uid));
                Ok(nodes)
            }
            Err(error) if matches!(error.reason, Reason::ServiceUnavailable | Reason::Timeout) || error.code == 429 => {
                Err(error)
            }
            // A kind that is gone, or whose conversion is broken, must not hold up every such deletion.
            Err(_) => {
                let graph = self.graph.lock();
                Ok(graph.dependents(owner).filter(|node| node.kind.resource == kind.resource).cloned().collect())
            }
        }
    }
}
