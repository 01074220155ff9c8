//! Placed pods, grouped so that a selector is matched once for all the replicas of a workload.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use coracle_api::Labels;
use coracle_api::selector::{LabelSelector, Operator};
use coracle_objects::Pod;
use coracle_objects::pod::{PodAffinity, PodAffinityTerm};
use foldhash::HashMap;

use super::{HostId, stable_hash};

/// Pods that no selector or affinity term can tell apart.
pub(crate) struct Cohort {
    pub(crate) example: Arc<Pod>,
    counts: BTreeMap<HostId, i64>,
}

impl Cohort {
    /// Each node that has some of these pods, and how many.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = (HostId, i64)> {
        self.counts.iter().map(|(host, count)| (*host, *count))
    }
}

/// Compares pods by what makes a cohort.
struct Likeness(Arc<Pod>);

impl Likeness {
    fn traits(&self) -> (&str, &Labels, bool, Option<[&PodAffinity; 2]>) {
        let Pod { metadata, spec, .. } = &*self.0;
        let affinity = spec.affinity.as_ref().map(|each| [&each.pod_affinity, &each.pod_anti_affinity]);
        (&metadata.namespace, &metadata.labels, metadata.is_deleting(), affinity)
    }
}

impl PartialEq for Likeness {
    fn eq(&self, other: &Self) -> bool {
        self.traits() == other.traits()
    }
}

impl Eq for Likeness {}

impl Hash for Likeness {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.traits().hash(state);
    }
}

/// The hash of something that a pod has: a label, a namespace, or mere existence. A collision only costs time.
type Mark = u64;
const ANY_POD: Mark = 0;

/// Cohort ids by mark.
#[derive(Default)]
struct Postings(HashMap<Mark, BTreeSet<u64>>);

impl Postings {
    fn add(&mut self, marks: Vec<Mark>, id: u64) {
        marks.into_iter().for_each(|mark| _ = self.0.entry(mark).or_default().insert(id));
    }

    fn remove(&mut self, marks: Vec<Mark>, id: u64) {
        for mark in marks {
            if self.0.get_mut(&mark).is_some_and(|ids| ids.remove(&id) && ids.is_empty()) {
                self.0.remove(&mark);
            }
        }
    }

    fn under(&self, marks: &[Mark]) -> impl Iterator<Item = &BTreeSet<u64>> {
        marks.iter().filter_map(|mark| self.0.get(mark))
    }
}

#[derive(Default)]
pub(crate) struct Cohorts {
    ids: HashMap<Likeness, u64>,
    by_id: HashMap<u64, Cohort>,
    next_id: u64,
    /// By the marks that their pods have.
    having: Postings,
    /// By the marks that their affinity terms look for.
    seeking: Postings,
}

impl Cohorts {
    /// At least the cohorts that match the selector, in the namespace if one is given.
    pub(crate) fn maybe_matching(&self, selector: &LabelSelector, namespace: Option<&str>) -> Vec<&Cohort> {
        let within = vec![namespace.map_or(ANY_POD, stable_hash)];
        let size = |marks: &Vec<Mark>| self.having.under(marks).map(BTreeSet::len).sum::<usize>();
        self.look_up(&self.having, &demands(selector).chain([within]).min_by_key(size).unwrap_or_default())
    }

    /// At least the cohorts with an affinity or anti-affinity term that matches the pod.
    pub(crate) fn maybe_seeking(&self, pod: &Pod) -> Vec<&Cohort> {
        self.look_up(&self.seeking, &marks_of(pod))
    }

    fn look_up(&self, postings: &Postings, marks: &[Mark]) -> Vec<&Cohort> {
        let ids: BTreeSet<&u64> = postings.under(marks).flatten().collect();
        ids.into_iter().filter_map(|id| self.by_id.get(id)).collect()
    }

    pub(super) fn add(&mut self, pod: &Arc<Pod>, host: HostId) {
        let id = *self.ids.entry(Likeness(pod.clone())).or_insert_with(|| {
            self.next_id += 1;
            self.having.add(marks_of(pod), self.next_id);
            self.seeking.add(marks_sought_by(pod), self.next_id);
            self.next_id
        });
        let cohort = self.by_id.entry(id).or_insert_with(|| Cohort { example: pod.clone(), counts: BTreeMap::new() });
        *cohort.counts.entry(host).or_default() += 1;
    }

    pub(super) fn remove(&mut self, pod: &Arc<Pod>, host: HostId) {
        let likeness = Likeness(pod.clone());
        let Some(&id) = self.ids.get(&likeness) else { return };
        let Some(cohort) = self.by_id.get_mut(&id) else { return };
        if *cohort.counts.entry(host).and_modify(|count| *count -= 1).or_default() == 0 {
            cohort.counts.remove(&host);
        }
        if cohort.counts.is_empty() {
            self.ids.remove(&likeness);
            self.by_id.remove(&id);
            self.having.remove(marks_of(pod), id);
            self.seeking.remove(marks_sought_by(pod), id);
        }
    }
}

fn marks_of(pod: &Pod) -> Vec<Mark> {
    let labels = pod.metadata.labels.iter().map(stable_hash);
    labels.chain([stable_hash(&pod.metadata.namespace), ANY_POD]).collect()
}

/// Lists of marks. A pod that matches the selector has a mark from each.
fn demands(selector: &LabelSelector) -> impl Iterator<Item = Vec<Mark>> {
    let choices = selector.match_expressions.iter().filter(|each| each.operator == Operator::In);
    (selector.match_labels.iter().map(|label| vec![stable_hash(label)]))
        .chain(choices.map(|each| each.values.iter().map(|value| stable_hash((&each.key, value))).collect()))
}

fn marks_sought_by(pod: &Pod) -> Vec<Mark> {
    let kinds = pod.spec.affinity.iter().flat_map(|each| [&each.pod_affinity, &each.pod_anti_affinity]);
    let terms =
        kinds.flat_map(|kind| kind.required.iter().chain(kind.preferred.iter().map(|each| &each.pod_affinity_term)));
    let sought = |term: &PodAffinityTerm| {
        term.label_selector.as_ref().map(|selector| demands(selector).next().unwrap_or_else(|| vec![ANY_POD]))
    };
    terms.filter_map(sought).flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::pod;

    #[test]
    fn replicas_share_a_cohort_that_goes_with_the_last_of_them() {
        let web = || pod("web").label("app", "web").avoiding("db", "zone").build();
        let (pods, mut cohorts) = ([web(), web(), pod("db").label("app", "db").build()], Cohorts::default());
        pods.iter().for_each(|each| cohorts.add(each, 7));

        let found = cohorts.maybe_matching(&pods[0].metadata.labels.clone().into(), None);
        assert_eq!(found.iter().flat_map(|each| each.hosts()).collect::<Vec<_>>(), [(7, 2)]);
        assert_eq!(cohorts.maybe_matching(&LabelSelector::default(), Some("default")).len(), 2);
        assert_eq!([&pods[0], &pods[2]].map(|each| cohorts.maybe_seeking(each).len()), [0, 1]);

        pods.iter().for_each(|each| cohorts.remove(each, 7));
        assert!(cohorts.ids.is_empty() && cohorts.having.0.is_empty() && cohorts.seeking.0.is_empty());
    }
}
