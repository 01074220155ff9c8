//! Keeps the history of a StatefulSet's or a DaemonSet's template as ControllerRevisions, which `kubectl rollout`
//! reads.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_objects::{ObjectMeta, Pod, resource};
use serde::Deserialize;
use serde_json::{Value, json};

use super::owner::{AnyOwner, creation_order};
use super::ref_manager::ControllerRefManager;
use crate::counts::to_length;
use crate::template;

/// The label with which a pod names the revision that it was made from.
pub(crate) const REVISION_LABEL: &str = "controller-revision-hash";
const MAX_NAME_LENGTH: usize = 234;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ControllerRevision {
    pub(crate) metadata: ObjectMeta,
    /// A strategic patch that puts the template back.
    data: Value,
    revision: i64,
}

resource!(ControllerRevision, "apps", "v1", "controllerrevisions");

impl ControllerRevision {
    pub(crate) fn template(&self) -> &Value {
        &self.data["spec"]["template"]
    }
}

pub(crate) fn revision_of(pod: &Pod) -> &str {
    pod.metadata.labels.get(REVISION_LABEL).map_or("", String::as_str)
}

/// The revisions of one owner.
pub(crate) struct History {
    /// The revision that has the owner's current template.
    pub(crate) latest: Arc<ControllerRevision>,
    /// The other revisions, oldest first.
    pub(crate) earlier: Vec<Arc<ControllerRevision>>,
    pub(crate) collisions: Option<i32>,
}

impl History {
    /// Returns the revisions past the history limit. Those that are named in `live` are kept, and do not count towards
    /// it.
    fn excess(&self, live: &HashSet<&str>, limit: Option<i32>) -> Vec<Arc<ControllerRevision>> {
        let is_live = |meta: &ObjectMeta| {
            live.contains(&*meta.name) || meta.labels.get(REVISION_LABEL).is_some_and(|hash| live.contains(&**hash))
        };
        let mut unused: Vec<_> = self.earlier.iter().filter(|each| !is_live(&each.metadata)).cloned().collect();
        unused.truncate(unused.len().saturating_sub(limit.map_or(usize::MAX, to_length)));
        unused
    }
}

/// Returns whether the revision is an orphan that `owner` will adopt, or belongs to an earlier owner of the same name
/// and is about to be collected. A retry then succeeds, so the clash of names is no hash collision.
fn could_belong_to(owner: &dyn AnyOwner, revision: &ObjectMeta) -> bool {
    match revision.controller() {
        None => owner.selects_labels(&revision.labels),
        Some(_) => owner.owner_kind().controller_key(revision) == Some(owner.owner_metadata().key()),
    }
}

/// Creates, renumbers and deletes the ControllerRevisions of one controller's owners.
pub(crate) struct RevisionControl {
    revisions: ControllerRefManager<ControllerRevision>,
}

impl RevisionControl {
    pub(super) fn new(revisions: ControllerRefManager<ControllerRevision>) -> Self {
        Self { revisions }
    }

    /// Makes `template` the latest revision. It renumbers an equal revision if there is one, and otherwise creates one
    /// with its hash in the label `hash_label`.
    pub(crate) async fn record(
        &self,
        owner: &dyn AnyOwner,
        template: &Value,
        hash_label: &str,
        mut collisions: Option<i32>,
    ) -> Result<History> {
        self.revisions.wait_for_own_writes().await?;
        let mut earlier = self.revisions.claim(owner, &|_| Some(true)).await?;
        earlier.sort_by_cached_key(|each| (each.revision, creation_order(&each.metadata)));
        let next = earlier.last().map_or(1, |last| last.revision.saturating_add(1));
        let mut data = json!({"spec": {"template": template}});
        *template::field(&mut data, &["spec", "template", "$patch"]) = "replace".into();
        // The keys are sorted, because kubectl compares bytes to see that an undo would change nothing.
        data.sort_all_objects();

        if let Some(position) = earlier.iter().rposition(|each| each.data == data) {
            let mut latest = earlier.remove(position);
            if position < earlier.len() {
                latest = Arc::new(self.revisions.merge_patch(&latest, json!({"revision": next})).await?.parse()?);
            }
            return Ok(History { latest, earlier, collisions });
        }
        let meta = owner.owner_metadata();
        loop {
            let hash = template::hash(template, collisions);
            let key = ObjectKey::new(&meta.namespace, template::name(&meta.name, &hash, MAX_NAME_LENGTH));
            let mut labels = template::labels(template);
            labels.insert(hash_label.to_owned(), hash);
            let metadata = json!({"name": key.name, "labels": labels, "annotations": meta.annotations, "ownerReferences": [owner.controller_reference()]});
            let created = self
                .revisions
                .create(&key.namespace, &json!({"metadata": metadata, "data": data, "revision": next}))
                .await;
            let latest = match created {
                Err(error) if error.is_already_exists() => {
                    match self.revisions.client.get_uncached::<ControllerRevision>(&key).await? {
                        Some(existing) if existing.data != data || !could_belong_to(owner, &existing.metadata) => None,
                        _ => return Err(error),
                    }
                }
                created => Some(Arc::new(created?.parse()?)),
            };
            match latest {
                Some(latest) => return Ok(History { latest, earlier, collisions }),
                None => collisions = Some(collisions.unwrap_or(0).wrapping_add(1)),
            }
        }
    }

    /// Deletes the oldest revisions past the limit, but none whose name or hash is in `live`.
    pub(crate) async fn prune(&self, history: &History, live: HashSet<&str>, limit: Option<i32>) -> Result<()> {
        for revision in history.excess(&live, limit) {
            self.revisions.delete(&revision).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{names, view};

    #[test]
    fn only_the_oldest_unused_revisions_are_in_excess() {
        let revision = |hash: &str| {
            Arc::new(view(
                json!({"metadata": {"name": format!("s-{hash}"), "labels": {REVISION_LABEL: hash}}}),
                json!({}),
            ))
        };
        let history =
            History { latest: revision("e"), earlier: ["a", "b", "c", "d"].map(revision).into(), collisions: None };
        let live = HashSet::from(["s-a", "c"]);
        assert_eq!(names(&history.excess(&live, Some(0))), ["s-b", "s-d"]);
        assert_eq!(names(&history.excess(&live, Some(1))), ["s-b"]);
        assert!(history.excess(&live, Some(2)).is_empty());
    }
}
