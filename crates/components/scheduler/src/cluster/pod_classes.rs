//! Groups placed pods into equivalence classes, so that a selector is matched once for all the replicas of a workload.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use coracle_api::selector::{LabelSelector, Operator};
use coracle_objects::Pod;
use coracle_objects::pod::PodAffinity;
use foldhash::HashMap;

use super::{NodeId, stable_hash};

/// The labels in which the pods of one StatefulSet or one indexed Job differ.
const REPLICA_LABELS: [&str; 3] =
    ["statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index", "batch.kubernetes.io/job-completion-index"];

/// Returns whether a selector can tell the replicas of one workload apart.
pub(crate) fn reads_replica_labels(selector: &LabelSelector) -> bool {
    let mut keys = selector.match_labels.keys().chain(selector.match_expressions.iter().map(|each| &each.key));
    keys.any(|key| REPLICA_LABELS.contains(&key.as_str()))
}

fn has_replica_labels(pod: &Pod) -> bool {
    REPLICA_LABELS.iter().any(|key| pod.metadata.labels.contains_key(*key))
}

/// A set of pods that no selector or affinity term can tell apart, except perhaps by [`REPLICA_LABELS`].
pub(crate) struct PodClass {
    pub(crate) example: Arc<Pod>,
    counts: BTreeMap<NodeId, i64>,
    /// The keys under which the class is in `by_pod`, and in `by_affinity_term`.
    index_keys: [Vec<IndexKey>; 2],
}

impl PodClass {
    /// Returns each node that has some of these pods, and how many it has.
    pub(crate) fn counts_by_node(&self) -> impl Iterator<Item = (NodeId, i64)> {
        self.counts.iter().map(|(node_id, count)| (*node_id, *count))
    }
}

/// Compares pods by the fields that define their class.
struct ClassKey {
    pod: Arc<Pod>,
    ignored_labels: &'static [&'static str],
}

impl ClassKey {
    fn fields(&self) -> (&str, bool, Option<[&PodAffinity; 2]>) {
        let Pod { metadata, spec, .. } = &*self.pod;
        let affinity = spec.affinity.as_ref().map(|each| [&each.pod_affinity, &each.pod_anti_affinity]);
        (&metadata.namespace, metadata.is_deleting(), affinity)
    }

    /// Returns the labels, with no value for those that are ignored.
    fn labels(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let labels = self.pod.metadata.labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        labels.map(|(key, value)| (key, Some(value).filter(|_| !self.ignored_labels.contains(&key))))
    }
}

impl PartialEq for ClassKey {
    fn eq(&self, other: &Self) -> bool {
        self.fields() == other.fields() && self.labels().eq(other.labels())
    }
}

impl Eq for ClassKey {}

impl Hash for ClassKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fields().hash(state);
        self.labels().for_each(|label| label.hash(state));
    }
}

/// The hash of one of a pod's labels or of its namespace, or [`ANY_POD`]. A collision only costs time, because callers
/// match the selector against what the index returns.
pub(crate) type IndexKey = u64;
const ANY_POD: IndexKey = 0;

/// Maps each key to the ids of the classes that have it.
#[derive(Default)]
struct InvertedIndex(HashMap<IndexKey, BTreeSet<u64>>);

impl InvertedIndex {
    fn add(&mut self, index_keys: &[IndexKey], id: u64) {
        index_keys.iter().for_each(|index_key| _ = self.0.entry(*index_key).or_default().insert(id));
    }

    /// Returns the list of keys under which the fewest classes are.
    fn least_used(&self, lists: impl Iterator<Item = Vec<IndexKey>>) -> Option<Vec<IndexKey>> {
        lists.min_by_key(|index_keys| self.lookup(index_keys).map(BTreeSet::len).sum::<usize>())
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
    /// Every pod, whatever the values of its [`REPLICA_LABELS`]. Otherwise each pod of a StatefulSet would be a class,
    /// and spreading the next one would visit them all.
    workloads: ClassTable,
    /// The pods that have those labels, by all their labels.
    replicas: ClassTable,
}

impl PodClasses {
    /// Returns a superset of the classes that match the selector, within `namespace` if one is given. `is_exact` must be
    /// true if a selector that the caller matches against them [`reads_replica_labels`].
    pub(crate) fn maybe_matching(
        &self,
        selector: &LabelSelector,
        namespace: Option<&str>,
        is_exact: bool,
    ) -> Vec<&PodClass> {
        let mut classes = self.workloads.maybe_matching(selector, namespace);
        if is_exact {
            classes.retain(|class| !has_replica_labels(&class.example));
            classes.extend(self.replicas.maybe_matching(selector, namespace));
        }
        classes
    }

    /// Returns a superset of the classes that have an affinity or anti-affinity term which matches the pod.
    pub(crate) fn maybe_selecting(&self, pod: &Pod) -> Vec<&PodClass> {
        let index = &self.workloads.by_affinity_term;
        if index.0.is_empty() { Vec::new() } else { self.workloads.look_up(index, &keys_of_pod(pod)) }
    }

    pub(super) fn add(&mut self, pod: &Arc<Pod>, node_id: NodeId) {
        self.workloads.add(ClassKey { pod: pod.clone(), ignored_labels: &REPLICA_LABELS }, node_id);
        if has_replica_labels(pod) {
            self.replicas.add(ClassKey { pod: pod.clone(), ignored_labels: &[] }, node_id);
        }
    }

    pub(super) fn remove(&mut self, pod: &Arc<Pod>, node_id: NodeId) {
        self.workloads.remove(&ClassKey { pod: pod.clone(), ignored_labels: &REPLICA_LABELS }, node_id);
        if has_replica_labels(pod) {
            self.replicas.remove(&ClassKey { pod: pod.clone(), ignored_labels: &[] }, node_id);
        }
    }
}

#[derive(Default)]
struct ClassTable {
    ids: HashMap<ClassKey, u64>,
    by_id: HashMap<u64, PodClass>,
    next_id: u64,
    /// The classes by the keys that their pods have.
    by_pod: InvertedIndex,
    /// The classes by the keys that their pods' affinity terms select.
    by_affinity_term: InvertedIndex,
}

impl ClassTable {
    fn maybe_matching(&self, selector: &LabelSelector, namespace: Option<&str>) -> Vec<&PodClass> {
        let within = vec![namespace.map_or(ANY_POD, stable_hash)];
        let index_keys = self.by_pod.least_used(required_keys(selector).chain([within]));
        self.look_up(&self.by_pod, &index_keys.unwrap_or_default())
    }

    fn look_up(&self, index: &InvertedIndex, index_keys: &[IndexKey]) -> Vec<&PodClass> {
        let ids: BTreeSet<&u64> = index.lookup(index_keys).flatten().collect();
        ids.into_iter().filter_map(|id| self.by_id.get(id)).collect()
    }

    fn add(&mut self, key: ClassKey, node_id: NodeId) {
        let example = key.pod.clone();
        let id = *self.ids.entry(key).or_insert_with(|| {
            self.next_id += 1;
            self.next_id
        });
        let class = self.by_id.entry(id).or_insert_with(|| {
            let least_used = |selector| self.by_affinity_term.least_used(required_keys(selector));
            let of_terms = affinity_selectors(&example).flat_map(|it| least_used(it).unwrap_or_else(|| vec![ANY_POD]));
            let index_keys = [keys_of_pod(&example), of_terms.collect()];
            self.by_pod.add(&index_keys[0], id);
            self.by_affinity_term.add(&index_keys[1], id);
            PodClass { example, counts: BTreeMap::new(), index_keys }
        });
        *class.counts.entry(node_id).or_default() += 1;
    }

    fn remove(&mut self, key: &ClassKey, node_id: NodeId) {
        let Some(&id) = self.ids.get(key) else { return };
        let Some(class) = self.by_id.get_mut(&id) else { return };
        if *class.counts.entry(node_id).and_modify(|count| *count -= 1).or_default() == 0 {
            class.counts.remove(&node_id);
        }
        if class.counts.is_empty() {
            let [of_pod, of_terms] = std::mem::take(&mut class.index_keys);
            self.ids.remove(key);
            self.by_id.remove(&id);
            self.by_pod.remove(of_pod, id);
            self.by_affinity_term.remove(of_terms, id);
        }
    }
}

pub(crate) fn keys_of_pod(pod: &Pod) -> Vec<IndexKey> {
    let labels = pod.metadata.labels.iter().map(stable_hash);
    labels.chain([stable_hash(&pod.metadata.namespace), ANY_POD]).collect()
}

/// Returns lists of keys. A pod that matches the selector has at least one key from each list.
fn required_keys(selector: &LabelSelector) -> impl Iterator<Item = Vec<IndexKey>> {
    let choices = selector.match_expressions.iter().filter(|each| each.operator == Operator::In);
    (selector.match_labels.iter().map(|label| vec![stable_hash(label)]))
        .chain(choices.map(|each| each.values.iter().map(|value| stable_hash((&each.key, value))).collect()))
}

fn affinity_selectors(pod: &Pod) -> impl Iterator<Item = &LabelSelector> {
    let kinds = pod.spec.affinity.iter().flat_map(|each| [&each.pod_affinity, &each.pod_anti_affinity]);
    let terms =
        kinds.flat_map(|kind| kind.required.iter().chain(kind.preferred.iter().map(|each| &each.pod_affinity_term)));
    terms.flat_map(|term| &term.label_selector)
}

/// Returns keys of which every pod that matches the selector has one.
pub(crate) fn keys_of_selector(selector: &LabelSelector) -> Vec<IndexKey> {
    required_keys(selector).next().unwrap_or_else(|| vec![ANY_POD])
}

pub(crate) fn keys_of_affinity_terms(pod: &Pod) -> Vec<IndexKey> {
    affinity_selectors(pod).flat_map(keys_of_selector).collect()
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

        let found = pod_classes.maybe_matching(&pods[0].metadata.labels.clone().into(), None, false);
        assert_eq!(found.iter().flat_map(|each| each.counts_by_node()).collect::<Vec<_>>(), [(7, 2)]);
        assert_eq!(pod_classes.maybe_matching(&LabelSelector::default(), Some("default"), false).len(), 2);
        assert_eq!([&pods[0], &pods[2]].map(|each| pod_classes.maybe_selecting(each).len()), [0, 1]);

        pods.iter().for_each(|each| pod_classes.remove(each, 7));
        let table = &pod_classes.workloads;
        assert!(table.ids.is_empty() && table.by_pod.0.is_empty() && table.by_affinity_term.0.is_empty());
    }

    #[test]
    fn the_pods_of_a_stateful_set_are_one_class_unless_a_selector_tells_them_apart() {
        let mut pod_classes = PodClasses::default();
        for number in 0..10 {
            pod_classes
                .add(&pod("db").label("app", "db").label(REPLICA_LABELS[1], &number.to_string()).build(), number);
        }
        pod_classes.add(&pod("other").label("app", "db").build(), 10);
        for (text, classes, nodes) in [
            ("app=db", 2, 11),
            ("apps.kubernetes.io/pod-index=3", 1, 1),
            ("app=db,apps.kubernetes.io/pod-index!=0", 10, 10),
        ] {
            let selector: LabelSelector = text.parse().unwrap();
            let mut found = pod_classes.maybe_matching(&selector, None, reads_replica_labels(&selector));
            found.retain(|class| selector.matches(&class.example.metadata.labels));
            assert_eq!(
                (found.len(), found.iter().flat_map(|it| it.counts_by_node()).count()),
                (classes, nodes),
                "{text}"
            );
        }
    }
}
