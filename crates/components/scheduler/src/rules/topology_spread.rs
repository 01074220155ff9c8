//! Keeps the pods of a group evenly spread over zones, hosts or other domains.

use coracle_api::selector::{LabelSelector, Operator, Requirement};
use coracle_objects::Pod;
use coracle_objects::node::{HOSTNAME_LABEL, ZONE_LABEL};
use coracle_objects::pod::TopologySpreadConstraint;

use super::{BEST, Prepared, Refusal, Site, check, node_affinity, taints};
use crate::cluster::{Cluster, Host, Tally, Tenant};

const SKEWED: &str = "node(s) didn't match pod topology spread constraints";
const UNLABELLED: &str = "node(s) didn't match pod topology spread constraints (missing required label)";
/// The keys and skews by which a pod without constraints is spread among its siblings.
const DEFAULTS: [(&str, i32); 2] = [(HOSTNAME_LABEL, 3), (ZONE_LABEL, 5)];

/// One constraint of one pod, with the pods that it counts in each domain.
struct Spread<'a> {
    pod: &'a Pod,
    constraint: &'a TopologySpreadConstraint,
    selector: Option<LabelSelector>,
    tally: Tally,
    is_asked_for: Box<dyn Fn(&Host) -> bool + 'a>,
}

impl<'a> Spread<'a> {
    /// Counts only on the nodes that `counts_on` accepts, and the constraint's own policies too.
    fn new(
        pod: &'a Pod,
        constraint: &'a TopologySpreadConstraint,
        cluster: &Cluster,
        counts_on: impl Fn(&Host) -> bool,
    ) -> Self {
        let same_value = |key: &String| {
            let values = vec![pod.metadata.labels.get(key)?.clone()];
            Some(Requirement { key: key.clone(), operator: Operator::In, values })
        };
        let mut selector = constraint.label_selector.clone();
        if let Some(selector) = &mut selector {
            selector.match_expressions.extend(constraint.match_label_keys.iter().filter_map(same_value));
        }
        let cohorts = selector.as_ref().map(|each| cluster.cohorts.maybe_matching(each, Some(&pod.metadata.namespace)));
        let (tally, is_asked_for) = (cluster.tally(&constraint.topology_key), node_affinity::asked_for(pod, cluster));
        let mut spread = Self { pod, constraint, selector, tally, is_asked_for: Box::new(is_asked_for) };
        for cohort in cohorts.into_iter().flatten() {
            if spread.counts(&cohort.example) {
                for (host, count) in cohort.hosts() {
                    if counts_on(cluster.host(host)) && spread.includes(cluster.host(host)) {
                        spread.tally.add(host, count);
                    }
                }
            }
        }
        spread
    }

    fn counts(&self, other: &Pod) -> bool {
        other.metadata.namespace == self.pod.metadata.namespace
            && !other.metadata.is_deleting()
            && self.selector.as_ref().is_some_and(|each| !each.is_empty() && each.matches(&other.metadata.labels))
    }

    fn includes(&self, host: &Host) -> bool {
        let TopologySpreadConstraint { node_affinity_policy, node_taints_policy, .. } = self.constraint;
        (node_affinity_policy.as_deref() == Some("Ignore") || (self.is_asked_for)(host))
            && (node_taints_policy.as_deref() != Some("Honor") || !taints::repel(self.pod, host))
    }
}

/// A `DoNotSchedule` constraint.
struct Limit<'a> {
    spread: Spread<'a>,
    /// The count and number of the two emptiest domains. Empty if there are fewer domains than `minDomains`.
    emptiest: Vec<(i64, usize)>,
    /// One if the pod adds to its own count.
    own: i64,
}

impl<'a> Limit<'a> {
    fn new(spread: Spread<'a>, hosts: &[&Host]) -> Self {
        let included = hosts.iter().filter(|host| spread.includes(host)).map(|host| host.id);
        let mut emptiest: Vec<_> = spread.tally.over(included).map(|(domain, count)| (count, domain)).collect();
        if emptiest.len() < spread.constraint.min_domains.and_then(|least| least.try_into().ok()).unwrap_or(1) {
            emptiest.clear();
        } else if emptiest.len() > 2 {
            emptiest.select_nth_unstable(1);
            emptiest.truncate(2);
        }
        let own = spread.selector.as_ref().is_some_and(|selector| selector.matches(&spread.pod.metadata.labels));
        Self { spread, emptiest, own: own.into() }
    }

    fn refusal(&self, site: &Site) -> Option<Refusal> {
        let Spread { tally, constraint, .. } = &self.spread;
        let Some(count) = tally.at(site.host.id) else { return Some(Refusal::firm(UNLABELLED)) };
        let count = count + site.shift(|other| self.spread.counts(other));
        let others = self.emptiest.iter().filter(|(_, domain)| Some(*domain) != tally.domain(site.host.id));
        let least = if self.emptiest.is_empty() { 0 } else { others.fold(count, |least, other| least.min(other.0)) };
        (count + self.own - least > constraint.max_skew.into()).then(|| Refusal::curable(SKEWED))
    }
}

fn is_hard(constraint: &&TopologySpreadConstraint) -> bool {
    constraint.when_unsatisfiable == "DoNotSchedule"
}

/// Tells whether a node has the labels of all the constraints.
fn labelled(constraints: &[&TopologySpreadConstraint], cluster: &Cluster) -> impl Fn(&Host) -> bool + use<> {
    let tallies: Vec<_> = constraints.iter().map(|each| cluster.tally(&each.topology_key)).collect();
    move |host| tallies.iter().all(|tally| tally.domain(host.id).is_some())
}

pub(super) fn concerns(pod: &Pod, other: &Pod) -> bool {
    let selectors = pod.spec.topology_spread_constraints.iter().filter(is_hard).flat_map(|each| &each.label_selector);
    pod.metadata.namespace == other.metadata.namespace
        && selectors.into_iter().any(|selector| selector.matches(&other.metadata.labels))
}

pub(super) fn filter<'a>(Tenant { pod, .. }: &'a Tenant, cluster: &'a Cluster) -> Prepared<'a> {
    let constraints: Vec<_> = pod.spec.topology_spread_constraints.iter().filter(is_hard).collect();
    if constraints.is_empty() {
        return Ok(None);
    }
    let is_labelled = labelled(&constraints, cluster);
    let hosts: Vec<_> = cluster.hosts_from(0).filter(|host| is_labelled(host)).collect();
    let limit = |constraint| Limit::new(Spread::new(pod, constraint, cluster, &is_labelled), &hosts);
    let limits: Vec<_> = constraints.into_iter().map(limit).collect();
    check(move |site| limits.iter().find_map(|limit| limit.refusal(site)))
}

fn defaults(pod: &Pod, cluster: &Cluster) -> Vec<TopologySpreadConstraint> {
    let siblings = cluster.groups.siblings(pod);
    let constraint = |(key, max_skew): (&str, i32)| TopologySpreadConstraint {
        topology_key: key.to_owned(),
        max_skew,
        label_selector: Some(siblings.clone()),
        ..TopologySpreadConstraint::default()
    };
    if siblings.is_empty() { Vec::new() } else { DEFAULTS.map(constraint).into() }
}

pub(super) fn score(Tenant { pod, .. }: &Tenant, cluster: &Cluster, hosts: &[&Host]) -> Option<Vec<i64>> {
    let stated = &pod.spec.topology_spread_constraints;
    let implied = if stated.is_empty() { defaults(pod, cluster) } else { Vec::new() };
    let soft: Vec<_> = stated.iter().filter(|each| !is_hard(each)).collect();
    if soft.is_empty() && implied.is_empty() {
        return None;
    }
    // A node that lacks the label of a stated constraint scores zero. The defaults use what labels it has.
    let is_labelled = labelled(&soft, cluster);
    let mut crowding: Vec<_> = hosts.iter().map(|host| is_labelled(host).then_some(0.0)).collect();
    for constraint in soft.into_iter().chain(&implied) {
        let Spread { tally, .. } = Spread::new(pod, constraint, cluster, &is_labelled);
        let ranked = || hosts.iter().filter(|host| is_labelled(host)).map(|host| host.id);
        let domains = tally.over(ranked()).count() + usize::from(ranked().any(|host| tally.domain(host).is_none()));
        // One pod more or less matters more among many small domains than among a few large ones.
        let weight = (domains as f64 + 2.0).ln();
        for (sum, host) in crowding.iter_mut().zip(hosts) {
            if let (Some(sum), Some(count)) = (sum, tally.at(host.id)) {
                *sum += count as f64 * weight + f64::from(constraint.max_skew) - 1.0;
            }
        }
    }
    let crowding: Vec<_> = crowding.into_iter().map(|sum| sum.map(|sum| sum.round() as i64)).collect();
    let (least, most) = (*crowding.iter().flatten().min()?, *crowding.iter().flatten().max()?);
    let score = |sum: i64| (BEST * (most + least - sum)).checked_div(most).unwrap_or(BEST);
    Some(crowding.into_iter().map(|sum| sum.map_or(0, score)).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::scene::{Draft, Scene, node, pod};

    fn web(name: &str) -> Draft<Pod> {
        pod(name).label("app", "web")
    }

    /// Zones with two, one and no pods, the last of them tainted, and a node in no zone.
    fn zones() -> Scene {
        let zoned = |name| node(name).label(ZONE_LABEL, name);
        let nodes = [zoned("a").label("ssd", "y"), zoned("b").label("ssd", "y"), zoned("c").taint("x", "NoSchedule")];
        let uncounted = [web("4").deleting().on("c"), web("5").within("other").on("c")];
        let pods = [web("1").on("a"), web("2").on("a"), web("3").on("b")].into_iter().chain(uncounted);
        Scene::of(nodes.into_iter().chain([node("x")]), pods)
    }

    fn spread(pod: Draft<Pod>, changes: &Value) -> Draft<Pod> {
        let mut constraint = json!({
            "maxSkew": 1, "topologyKey": ZONE_LABEL, "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": "web"}},
        });
        constraint.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        pod.spec("topologySpreadConstraints", json!([constraint]))
    }

    #[test]
    fn a_domain_may_lead_the_emptiest_by_the_skew() {
        let on_ssd = || web("p").spec("nodeSelector", json!({"ssd": "y"}));
        for (pod, changes, allowed) in [
            (web("p").tolerating("x"), json!({}), "c"),
            (web("p"), json!({}), ""),
            (web("p"), json!({"maxSkew": 2}), "b"),
            (pod("outsider"), json!({}), "b"),
            (web("p"), json!({"nodeTaintsPolicy": "Honor"}), "b"),
            (on_ssd(), json!({}), "b"),
            (on_ssd(), json!({"nodeAffinityPolicy": "Ignore"}), ""),
            (on_ssd(), json!({"minDomains": 3}), ""),
            (web("p").label("hash", "new"), json!({"matchLabelKeys": ["hash"]}), "a b"),
            (web("p"), json!({"whenUnsatisfiable": "ScheduleAnyway"}), "a b x"),
        ] {
            assert_eq!(zones().allowed(spread(pod, &changes)), allowed, "{changes}");
        }
    }

    #[test]
    fn a_soft_constraint_ranks_domains_by_emptiness() {
        let pod = spread(web("p"), &json!({"whenUnsatisfiable": "ScheduleAnyway"}));
        assert_eq!(zones().scores(score, pod), [0, 33, 100, 0]);
    }

    #[test]
    fn pods_of_a_service_or_a_controller_spread_unasked() {
        let (mut served, mut owned) = (zones(), zones());
        assert_eq!(served.scores(score, web("p")), [0; 0]);

        let selector = web("p").build().metadata.labels.clone();
        served.0.groups.services.insert(coracle_api::ObjectKey::new("default", "s"), selector.clone());
        owned.0.groups.controllers.insert("u".into(), selector.into());
        let child = web("p").set(&["metadata", "ownerReferences"], json!([{"uid": "u", "controller": true}]));
        assert_eq!(served.scores(score, web("p")), [15, 38, 69, 100]);
        assert_eq!(owned.scores(score, child), [15, 38, 69, 100]);
    }
}
