//! The history of a StatefulSet's or a DaemonSet's template, in the form that `kubectl rollout` reads.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_objects::{ObjectMeta, Pod, resource};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Family, Owner, age, controller_key};
use crate::objects::length;
use crate::template;

/// On a pod: the revision that it was made from.
pub(crate) const REVISION_LABEL: &str = "controller-revision-hash";
const LONGEST_NAME: usize = 234;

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

pub(crate) struct History {
    /// The revision of the owner's template.
    pub(crate) latest: Arc<ControllerRevision>,
    /// Oldest first.
    pub(crate) earlier: Vec<Arc<ControllerRevision>>,
    pub(crate) collisions: Option<i32>,
}

impl History {
    /// The revisions past the limit. Those whose names are in `live` are kept, and do not count.
    fn excess(&self, live: &HashSet<&str>, limit: Option<i32>) -> Vec<Arc<ControllerRevision>> {
        let is_live = |meta: &ObjectMeta| {
            live.contains(&*meta.name) || meta.labels.get(REVISION_LABEL).is_some_and(|hash| live.contains(&**hash))
        };
        let mut unused: Vec<_> = self.earlier.iter().filter(|each| !is_live(&each.metadata)).cloned().collect();
        unused.truncate(unused.len().saturating_sub(limit.map_or(usize::MAX, length)));
        unused
    }
}

/// It is an orphan that `owner` will adopt, or belongs to an earlier namesake and is about to be collected.
fn may_pass_to<O: Owner>(owner: &O, revision: &ObjectMeta) -> bool {
    match revision.controller() {
        None => owner.selects(&revision.labels),
        Some(_) => controller_key::<O>(revision) == Some(owner.key()),
    }
}

impl<O: Owner> Family<O, ControllerRevision> {
    /// Makes `template` the highest revision, by reviving an equal one or creating one with its hash in `hash_label`.
    pub(crate) async fn record(
        &self,
        owner: &O,
        template: &Value,
        hash_label: &str,
        mut collisions: Option<i32>,
    ) -> Result<History> {
        self.children.settle().await?;
        let mut earlier = self.claim(owner).await?;
        earlier.sort_by_cached_key(|each| (each.revision, age(&**each)));
        let next = earlier.last().map_or(1, |last| last.revision.saturating_add(1));
        let mut data = json!({"spec": {"template": template}});
        *template::field(&mut data, &["spec", "template", "$patch"]) = "replace".into();
        // To see that an undo would change nothing, kubectl compares bytes.
        data.sort_all_objects();

        if let Some(position) = earlier.iter().rposition(|each| each.data == data) {
            let mut latest = earlier.remove(position);
            if position < earlier.len() {
                latest = Arc::new(self.children.amend(&latest, json!({"revision": next})).await?);
            }
            return Ok(History { latest, earlier, collisions });
        }
        let meta = owner.meta();
        loop {
            let hash = template::hash(template, collisions);
            let key = ObjectKey::new(&meta.namespace, template::name(&meta.name, &hash, LONGEST_NAME));
            let mut labels = template::labels(template);
            labels.insert(hash_label.to_owned(), hash);
            let metadata = json!({"name": key.name, "labels": labels, "annotations": meta.annotations, "ownerReferences": [owner.as_controller()]});
            let created = self
                .children
                .create(&key.namespace, &json!({"metadata": metadata, "data": data, "revision": next}))
                .await;
            let latest = match created {
                Err(error) if error.is_already_exists() => {
                    match self.children.client.get_uncached::<ControllerRevision>(&key).await? {
                        Some(holder) if holder.data != data || !may_pass_to(owner, &holder.metadata) => None,
                        _ => return Err(error),
                    }
                }
                created => Some(Arc::new(created?)),
            };
            match latest {
                Some(latest) => return Ok(History { latest, earlier, collisions }),
                None => collisions = Some(collisions.unwrap_or(0).wrapping_add(1)),
            }
        }
    }

    /// Deletes the oldest revisions past the limit, but not `current` or one that a pod was made from.
    pub(crate) async fn prune(
        &self,
        history: &History,
        pods: &[Arc<Pod>],
        current: &str,
        limit: Option<i32>,
    ) -> Result<()> {
        let live = pods.iter().map(|pod| revision_of(pod)).chain([current]).collect();
        for revision in history.excess(&live, limit) {
            self.children.delete(&revision).await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{names, view};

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
