//! Pods that want to be near other pods, or away from them.

use std::collections::BTreeMap;

use coracle_api::Labels;
use coracle_objects::Pod;
use coracle_objects::pod::{PodAffinityTerm, WeightedPodAffinityTerm};

use super::{Prepared, Refusal, Site, check, scaled};
use crate::cluster::{Cluster, Host, HostId, Tally, Tenant};

fn attractions(pod: &Pod) -> &[PodAffinityTerm] {
    pod.spec.affinity.as_ref().map_or(&[], |affinity| &affinity.pod_affinity.required)
}

fn aversions(pod: &Pod) -> &[PodAffinityTerm] {
    pod.spec.affinity.as_ref().map_or(&[], |affinity| &affinity.pod_anti_affinity.required)
}

/// Preferred terms with their weights, which are negative for anti-affinity.
fn wishes(pod: &Pod) -> impl Iterator<Item = (&PodAffinityTerm, i64)> {
    fn signed(terms: &[WeightedPodAffinityTerm], sign: i64) -> impl Iterator<Item = (&PodAffinityTerm, i64)> {
        terms.iter().map(move |each| (&each.pod_affinity_term, sign * i64::from(each.weight)))
    }
    (pod.spec.affinity.iter())
        .flat_map(|each| signed(&each.pod_affinity.preferred, 1).chain(signed(&each.pod_anti_affinity.preferred, -1)))
}

/// The namespace of the term's owner, if the term names no others.
fn home<'a>(term: &PodAffinityTerm, owner: &'a Pod) -> Option<&'a str> {
    (term.namespaces.is_empty() && term.namespace_selector.is_none()).then_some(&owner.metadata.namespace)
}

/// Whether a term of `owner` is about `other`.
fn selects(term: &PodAffinityTerm, owner: &Pod, other: &Pod, cluster: &Cluster) -> bool {
    let namespace = &other.metadata.namespace;
    term.label_selector.as_ref().is_some_and(|selector| selector.matches(&other.metadata.labels))
        && (home(term, owner) == Some(namespace)
            || term.namespaces.contains(namespace)
            || (term.namespace_selector.as_ref())
                .is_some_and(|selector| selector.matches(cluster.namespaces.get(namespace).unwrap_or(&Labels::new()))))
}

/// Where the placed pods are that a term of `owner` selects and that `also` accepts.
fn whereabouts(term: &PodAffinityTerm, owner: &Pod, cluster: &Cluster, also: impl Fn(&Pod) -> bool) -> Tally {
    let mut tally = cluster.tally(&term.topology_key);
    for cohort in term.label_selector.iter().flat_map(|each| cluster.cohorts.maybe_matching(each, home(term, owner))) {
        if selects(term, owner, &cohort.example, cluster) && also(&cohort.example) {
            cohort.hosts().for_each(|(host, count)| tally.add(host, count));
        }
    }
    tally
}

/// By topology key, the sum of the weights of placed pods' terms that select `pod`.
fn opinions<'a, Terms: Iterator<Item = (&'a PodAffinityTerm, i64)>>(
    pod: &Pod,
    cluster: &'a Cluster,
    terms: impl Fn(&'a Pod) -> Terms,
) -> Vec<Tally> {
    let mut tallies = BTreeMap::new();
    for cohort in cluster.cohorts.maybe_seeking(pod) {
        for (term, weight) in terms(&cohort.example).filter(|(term, _)| selects(term, &cohort.example, pod, cluster)) {
            let tally = tallies.entry(&term.topology_key).or_insert_with(|| cluster.tally(&term.topology_key));
            cohort.hosts().for_each(|(host, count)| tally.add(host, weight * count));
        }
    }
    tallies.into_values().collect()
}

fn sum_at(tallies: &[Tally], host: HostId) -> i64 {
    tallies.iter().filter_map(|tally| tally.at(host)).sum()
}

pub(super) fn concerns(pod: &Pod, other: &Pod, cluster: &Cluster) -> bool {
    attractions(pod).iter().chain(aversions(pod)).any(|term| selects(term, pod, other, cluster))
        || aversions(other).iter().any(|term| selects(term, other, pod, cluster))
}

/// Where the pods are that the required terms are about.
struct Neighbours<'a> {
    pod: &'a Pod,
    cluster: &'a Cluster,
    /// For each affinity term, the pods that meet all of those terms.
    wanted: Vec<Tally>,
    /// For each anti-affinity term.
    unwanted: Vec<Tally>,
    /// The anti-affinity terms of placed pods that select this one.
    hostile: Vec<Tally>,
}

impl Neighbours<'_> {
    fn is_wanted(&self, other: &Pod) -> bool {
        attractions(self.pod).iter().all(|term| selects(term, self.pod, other, self.cluster))
    }

    fn has_company(&self, site: &Site) -> bool {
        let (host, shift) = (site.host.id, site.shift(|other| self.is_wanted(other)));
        // The first of a group that wants to be together may go anywhere.
        let is_first = || self.wanted.iter().all(|tally| tally.total() + shift == 0) && self.is_wanted(self.pod);
        self.wanted.iter().all(|tally| tally.at(host).is_some_and(|count| count + shift > 0 || is_first()))
    }

    fn has_unwanted(&self, site: &Site) -> bool {
        aversions(self.pod).iter().zip(&self.unwanted).any(|(term, tally)| {
            let shift = site.shift(|other| selects(term, self.pod, other, self.cluster));
            tally.at(site.host.id).is_some_and(|count| count + shift > 0)
        })
    }

    fn is_unwelcome(&self, site: &Site) -> bool {
        let objections = |others: &[&Tenant]| {
            let terms = others.iter().flat_map(|other| aversions(&other.pod).iter().map(|term| (term, &other.pod)));
            let here = terms.filter(|(term, _)| site.host.node.metadata.labels.contains_key(&term.topology_key));
            here.map(|(term, other)| i64::from(selects(term, other, self.pod, self.cluster))).sum::<i64>()
        };
        sum_at(&self.hostile, site.host.id) + objections(&site.arrivals) > objections(&site.departures)
    }
}

pub(super) fn filter<'a>(Tenant { pod, .. }: &'a Tenant, cluster: &'a Cluster) -> Prepared<'a> {
    let unwanted = aversions(pod).iter().map(|term| whereabouts(term, pod, cluster, |_| true)).collect();
    let hostile = opinions(pod, cluster, |other| aversions(other).iter().map(|term| (term, 1)));
    let mut neighbours = Neighbours { pod, cluster, wanted: Vec::new(), unwanted, hostile };
    let wanted = attractions(pod).iter().map(|term| whereabouts(term, pod, cluster, |each| neighbours.is_wanted(each)));
    neighbours.wanted = wanted.collect();
    let Neighbours { wanted, unwanted, hostile, .. } = &neighbours;
    if wanted.is_empty() && unwanted.is_empty() && hostile.is_empty() && !cluster.has_nominees() {
        return Ok(None);
    }
    check(move |site| {
        if !neighbours.has_company(site) {
            Some(Refusal::firm("node(s) didn't match pod affinity rules"))
        } else if neighbours.has_unwanted(site) {
            Some(Refusal::curable("node(s) didn't match pod anti-affinity rules"))
        } else if neighbours.is_unwelcome(site) {
            Some(Refusal::curable("node(s) didn't satisfy existing pods anti-affinity rules"))
        } else {
            None
        }
    })
}

pub(super) fn score(Tenant { pod, .. }: &Tenant, cluster: &Cluster, hosts: &[&Host]) -> Option<Vec<i64>> {
    let theirs = opinions(pod, cluster, |other| wishes(other).chain(attractions(other).iter().map(|term| (term, 1))));
    let mut raw: Vec<i64> = hosts.iter().map(|host| sum_at(&theirs, host.id)).collect();
    for (term, weight) in wishes(pod) {
        let tally = whereabouts(term, pod, cluster, |_| true);
        raw.iter_mut().zip(hosts).for_each(|(sum, host)| *sum += weight * tally.at(host.id).unwrap_or_default());
    }
    let lowest = *raw.iter().min()?;
    scaled(raw.into_iter().map(|each| each - lowest).collect())
}

#[cfg(test)]
mod tests {
    use coracle_objects::node::HOSTNAME_LABEL as HOST;
    use serde_json::json;

    use super::*;
    use crate::scene::{Draft, Scene, node, pod, term};

    fn zones(pods: impl IntoIterator<Item = Draft<Pod>>) -> Scene {
        let nodes = [("a1", "a"), ("a2", "a"), ("b1", "b")].map(|(name, zone)| node(name).label("zone", zone));
        Scene::of(nodes.into_iter().chain([node("x")]), pods)
    }

    #[test]
    fn required_terms_hold_in_both_directions() {
        let db = pod("db").label("app", "db").avoiding("loud", HOST).on("a1");
        let scene = zones([db, pod("cache").label("app", "cache").on("a1")]);
        let near = |terms| pod("p").requires("podAffinity", terms);
        for (pod, allowed) in [
            (near(json!([term("db", "zone")])), "a1 a2"),
            (near(json!([term("db", "zone")])).avoiding("db", HOST), "a2"),
            (near(json!([term("db", "zone"), term("cache", "zone")])), ""),
            (near(json!([term("new", "zone")])), ""),
            (near(json!([term("new", "zone")])).label("app", "new"), "a1 a2 b1"),
            (pod("p").avoiding("db", "zone"), "b1 x"),
            (pod("p").label("app", "loud"), "a2 b1 x"),
            (pod("p").label("app", "loud").within("elsewhere"), "a1 a2 b1 x"),
        ] {
            assert_eq!(scene.allowed(pod), allowed);
        }
    }

    #[test]
    fn a_term_looks_in_the_namespaces_that_it_names() {
        let mut scene = zones([pod("db").label("app", "db").within("data").on("b1")]);
        scene.0.namespaces.insert("data".into(), [("team".into(), "x".into())].into());
        for (field, value, allowed) in [
            ("namespaces", json!([]), ""),
            ("namespaces", json!(["data"]), "b1"),
            ("namespaceSelector", json!({}), "b1"),
            ("namespaceSelector", json!({"matchLabels": {"team": "x"}}), "b1"),
            ("namespaceSelector", json!({"matchLabels": {"team": "y"}}), ""),
        ] {
            let mut term = term("db", "zone");
            term[field] = value;
            assert_eq!(scene.allowed(pod("p").requires("podAffinity", json!([term]))), allowed);
        }
    }

    #[test]
    fn preferences_count_in_both_directions() {
        let wish = |weight, app, key| json!([{"weight": weight, "podAffinityTerm": term(app, key)}]);
        let scene = zones([pod("db").label("app", "db").prefers("podAntiAffinity", wish(10, "web", HOST)).on("a1")]);
        for (pod, scores) in [
            (pod("p"), vec![]),
            (pod("p").prefers("podAffinity", wish(40, "db", "zone")), vec![100, 100, 0, 0]),
            (pod("p").label("app", "web"), vec![0, 100, 100, 100]),
            (pod("p").label("app", "web").prefers("podAffinity", wish(40, "db", "zone")), vec![75, 100, 0, 0]),
        ] {
            assert_eq!(scene.scores(score, pod), scores);
        }
    }
}
