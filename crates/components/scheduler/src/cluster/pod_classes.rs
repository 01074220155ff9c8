//! Groups placed pods into equivalence classes, so that a selector is matched once for all the replicas of a workload.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use coracle_api::Labels;
use coracle_api::selector::{LabelSelector, Operator};
use coracle_objects::Pod;
use coracle_objects::pod::{PodAffinity, PodAffinityTerm};
use foldhash::HashMap;

use super::{NodeId, stable_hash};

/// A set of pods that no selector or affinity term can tell apart.
pub(crate) struct PodClass {
    pub(crate) example: Arc<Pod>,
    counts: BTreeMap<NodeId, i64>,
}

impl PodClass {
    /// Returns each node that has some of these pods, and how many it has.
    pub(crate) fn counts_by_node(&self) -> impl Iterator<Item = (NodeId, i64)> {
        self.counts.iter().map(|(node_id, count)| (*node_id, *count))
    }
}

/// Compares pods by the fields that define their class.
struct ClassKey(Arc<Pod>);

impl ClassKey {
    fn fields(&self) -> (&str, &Labels, bool, Option<[&PodAffinity; 2]>) {
        let Pod { metadata, spec, .. } = &*self.0;
        let affinity = spec.affinity.as_ref().map(|each| [&each.pod_affinity, &each.pod_anti_affinity]);
        (&metadata.namespace, &metadata.labels, metadata.is_deleting(), affinity)
    }
}

impl PartialEq for ClassKey {
    fn eq(&self, other: &Self) -> bool {
        self.fields() == other.fields()
    }
}

impl Eq for ClassKey {}

impl Hash for ClassKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fields().hash(state);
    }
}

/// The hash of one of a pod's labels or of its namespace, or [`ANY_POD`]. A collision only costs time, because callers
/// match the selector against what the index returns.
type IndexKey = u64;
const ANY_POD: IndexKey = 0;

/// Maps each key to the ids of the classes that have it.
#[derive(Default)]
struct InvertedIndex(HashMap<IndexKey, BTreeSet<u64>>);

impl InvertedIndex {
    fn add(&mut self, index_keys: Vec<IndexKey>, id: u64) {
        index_keys.into_iter().for_each(|index_key| _ = self.0.entry(index_key).or_default().insert(id));
    }

    fn remove(&mut self, index_keys: Vec<IndexKey>, id: u64) {
        for index_key in index_keys {
            if self.0.get_mut(&index_key).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.0.remove(&index_key);
            }
        }
    }

    fn lookup(&self, index_keys: &[IndexKey]) -> impl Iterator<Item = &BTreeSet<u64>> {
        index_keys.iter().filter_map(|index_key| self.0.get(index_key))
    }
}

#[derive(Default)]
pub(crate) struct PodClasses {
    ids: HashMap<ClassKey, u64>,
    by_id: HashMap<u64, PodClass>,
    next_id: u64,
    /// The classes by the keys that their pods have.
    by_pod: InvertedIndex,
    /// The classes by the keys that their pods' affinity terms select.
    by_affinity_term: InvertedIndex,
}

impl PodClasses {
    /// Returns a superset of the classes that match the selector, within `namespace` if one is given.
    pub(crate) fn maybe_matching(&self, selector: &LabelSelector, namespace: Option<&str>) -> Vec<&PodClass> {
        let within = vec![namespace.map_or(ANY_POD, stable_hash)];
        let size = |index_keys: &Vec<IndexKey>| self.by_pod.lookup(index_keys).map(BTreeSet::len).sum::<usize>();
        self.look_up(&self.by_pod, &required_keys(selector).chain([within]).min_by_key(size).unwrap_or_default())
    }

    /// Returns a superset of the classes that have an affinity or anti-affinity term which matches the pod.
    pub(crate) fn maybe_selecting(&self, pod: &Pod) -> Vec<&PodClass> {
        self.look_up(&self.by_affinity_term, &keys_of_pod(pod))
    }

    fn look_up(&self, index: &InvertedIndex, index_keys: &[IndexKey]) -> Vec<&PodClass> {
        let ids: BTreeSet<&u64> = index.lookup(index_keys).flatten().collect();
        ids.into_iter().filter_map(|id| self.by_id.get(id)).collect()
    }

    pub(super) fn add(&mut self, pod: &Arc<Pod>, node_id: NodeId) {
        let id = *self.ids.entry(ClassKey(pod.clone())).or_insert_with(|| {
            self.next_id += 1;
            self.by_pod.add(keys_of_pod(pod), self.next_id);
            self.by_affinity_term.add(keys_of_affinity_terms(pod), self.next_id);
            self.next_id
        });
        let class = self.by_id.entry(id).or_insert_with(|| PodClass { example: pod.clone(), counts: BTreeMap::new() });
        *class.counts.entry(node_id).or_default() += 1;
    }

    pub(super) fn remove(&mut self, pod: &Arc<Pod>, node_id: NodeId) {
        let key = ClassKey(pod.clone());
        let Some(&id) = self.ids.get(&key) else { return };
        let Some(class) = self.by_id.get_mut(&id) else { return };
        if *class.counts.entry(node_id).and_modify(|count| *count -= 1).or_default() == 0 {
            class.counts.remove(&node_id);
        }
        if class.counts.is_empty() {
            self.ids.remove(&key);
            self.by_id.remove(&id);
            self.by_pod.remove(keys_of_pod(pod), id);
            self.by_affinity_term.remove(keys_of_affinity_terms(pod), id);
        }
    }
}

fn keys_of_pod(pod: &Pod) -> Vec<IndexKey> {
    let labels = pod.metadata.labels.iter().map(stable_hash);
    labels.chain([stable_hash(&pod.metadata.namespace), ANY_POD]).collect()
}

/// Returns lists of keys. A pod that matches the selector has at least one key from each list.
fn required_keys(selector: &LabelSelector) -> impl Iterator<Item = Vec<IndexKey>> {
    let choices = selector.match_expressions.iter().filter(|each| each.operator == Operator::In);
    (selector.match_labels.iter().map(|label| vec![stable_hash(label)]))
        .chain(choices.map(|each| each.values.iter().map(|value| stable_hash((&each.key, value))).collect()))
}

fn keys_of_affinity_terms(pod: &Pod) -> Vec<IndexKey> {
    let kinds = pod.spec.affinity.iter().flat_map(|each| [&each.pod_affinity, &each.pod_anti_affinity]);
    let terms =
        kinds.flat_map(|kind| kind.required.iter().chain(kind.preferred.iter().map(|each| &each.pod_affinity_term)));
    let keys_of_term = |term: &PodAffinityTerm| {
        term.label_selector.as_ref().map(|selector| required_keys(selector).next().unwrap_or_else(|| vec![ANY_POD]))
    };
    terms.filter_map(keys_of_term).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::pod;

    #[test]
    fn replicas_share_a_class_that_goes_with_the_last_of_them() {
        let web = || pod("web").label("app", "web").avoiding("db", "zone").build();
        let pods = [web(), web(), pod("db").label("app", "db").build()];
        let mut pod_classes = PodClasses::default();
        pods.iter().for_each(|each| pod_classes.add(each, 7));

        let found = pod_classes.maybe_matching(&pods[0].metadata.labels.clone().into(), None);
        assert_eq!(found.iter().flat_map(|each| each.counts_by_node()).collect::<Vec<_>>(), [(7, 2)]);
        assert_eq!(pod_classes.maybe_matching(&LabelSelector::default(), Some("default")).len(), 2);
        assert_eq!([&pods[0], &pods[2]].map(|each| pod_classes.maybe_selecting(each).len()), [0, 1]);

        pods.iter().for_each(|each| pod_classes.remove(each, 7));
        assert!(
            pod_classes.ids.is_empty() && pod_classes.by_pod.0.is_empty() && pod_classes.by_affinity_term.0.is_empty()
        );
    }
}
