//! Which of a DaemonSet's pods to create or delete next, and its counts.

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::Time;
use coracle_objects::workload::UpdateStrategyType;
use coracle_objects::{Node, Pod};

use super::placing::{Blueprint, Fit, target};
use super::{DaemonSet, Status};
use crate::family::{age, revision_of};
use crate::objects::{count, length};
use crate::readiness::Availability;

#[derive(Default)]
pub(super) struct Plan {
    /// The nodes that get a pod.
    pub(super) create: Vec<String>,
    pub(super) delete: Vec<Arc<Pod>>,
    /// Pods that ended, with their nodes. They are deleted to make way for others.
    pub(super) finished: Vec<(String, Arc<Pod>)>,
}

struct Site<'a> {
    node: &'a str,
    fit: Fit,
    /// Bound ones first, then by age.
    pods: Vec<&'a Arc<Pod>>,
}

/// Every node, with the DaemonSet's pods on it.
pub(super) struct Survey<'a> {
    set: &'a DaemonSet,
    hash: &'a str,
    sites: Vec<Site<'a>>,
    /// Pods that wait for a node which no longer exists.
    stranded: Vec<Arc<Pod>>,
    pub(super) availability: Availability,
}

impl<'a> Survey<'a> {
    pub(super) fn new(
        set: &'a DaemonSet,
        blueprint: &'a Blueprint,
        nodes: &'a [Arc<Node>],
        pods: &'a [Arc<Pod>],
        now: Time,
    ) -> Self {
        let mut by_node = HashMap::<&str, Vec<&Arc<Pod>>>::new();
        for pod in pods.iter().filter(|pod| !(pod.is_finished() && pod.metadata.is_deleting())) {
            target(pod).into_iter().for_each(|node| by_node.entry(node).or_default().push(pod));
        }
        let mut sites = Vec::new();
        for node in nodes {
            let mut pods = by_node.remove(&*node.metadata.name).unwrap_or_default();
            pods.sort_by_key(|pod| (pod.node().is_none(), age(&***pod)));
            sites.push(Site { node: &node.metadata.name, fit: blueprint.fit(node), pods });
        }
        let stranded = by_node
            .into_values()
            .flatten()
            .filter(|pod| pod.node().is_none() && !pod.metadata.is_deleting())
            .cloned()
            .collect();
        let availability = Availability { min_ready_seconds: set.spec.min_ready_seconds, now };
        Self { set, hash: &blueprint.hash, sites, stranded, availability }
    }

    fn wanted(&self) -> impl Iterator<Item = &Site<'a>> {
        self.sites.iter().filter(|site| site.fit == Fit::Wanted)
    }

    fn rolls(&self) -> bool {
        self.set.spec.update_strategy.r#type == UpdateStrategyType::RollingUpdate
    }

    /// How many nodes may have an old and a new pod at once.
    fn surge(&self) -> usize {
        let surge = &self.set.spec.update_strategy.rolling_update.max_surge;
        if self.rolls() { length(surge.scaled_rounding_up(count(self.wanted()).max(1))) } else { 0 }
    }

    /// The site's first active pod of an old revision, and of the new one.
    fn old_and_new(&self, site: &Site<'a>) -> [Option<&'a Arc<Pod>>; 2] {
        [false, true].map(|is_new| {
            site.pods.iter().copied().find(|pod| pod.is_active() && (revision_of(pod) == self.hash) == is_new)
        })
    }

    pub(super) fn plan(&self) -> Plan {
        let surge = self.surge();
        let mut plan = Plan { delete: self.stranded.clone(), ..Plan::default() };
        self.sites.iter().for_each(|site| self.staff(site, surge > 0, &mut plan));
        if self.rolls() && plan.delete.is_empty() {
            if surge > 0 { self.add_then_remove(surge, &mut plan) } else { self.remove_then_add(&mut plan) }
        }
        plan
    }

    /// Brings a node to one pod, or to two while a new one starts beside an old one.
    fn staff(&self, site: &Site<'a>, surges: bool, plan: &mut Plan) {
        let first = site.pods.iter().copied().find(|pod| pod.is_active());
        let kept = match self.old_and_new(site) {
            _ if site.fit == Fit::Unwanted => [None, None],
            [Some(old), Some(new)] if surges => {
                [Some(old).filter(|old| old.is_ready() && !self.availability.holds(new)), Some(new)]
            }
            _ => [first, None],
        };
        for pod in site.pods.iter().copied().filter(|pod| !pod.metadata.is_deleting()) {
            if pod.is_finished() && site.fit != Fit::Unwanted {
                plan.finished.push((site.node.to_owned(), pod.clone()));
            } else if !kept.iter().flatten().any(|kept| Arc::ptr_eq(kept, pod)) {
                plan.delete.push(pod.clone());
            }
        }
        // Without a surge, a pod that is still stopping holds the node.
        if site.fit == Fit::Wanted && site.pods.iter().all(|pod| surges && pod.metadata.is_deleting()) {
            plan.create.push(site.node.to_owned());
        }
    }

    fn remove_then_add(&self, plan: &mut Plan) {
        let allowed =
            self.set.spec.update_strategy.rolling_update.max_unavailable.scaled_rounding_up(count(self.wanted()));
        let (mut budget, mut candidates) = (length(allowed).max(1), Vec::new());
        for site in self.sites.iter().filter(|site| site.fit == Fit::Wanted || !site.pods.is_empty()) {
            match self.old_and_new(site) {
                [None, Some(new)] if self.availability.holds(new) => {}
                [Some(old), None] if self.availability.holds(old) => candidates.push(old.clone()),
                [old, _] => {
                    plan.delete.extend(old.cloned());
                    budget = budget.saturating_sub(1);
                }
            }
        }
        plan.delete.extend(candidates.into_iter().take(budget));
    }

    fn add_then_remove(&self, mut budget: usize, plan: &mut Plan) {
        let mut candidates = Vec::new();
        for site in &self.sites {
            match self.old_and_new(site) {
                [None, _] => {}
                [Some(_), Some(_)] => budget = budget.saturating_sub(1),
                [Some(old), None] if site.fit != Fit::Wanted => plan.delete.push(old.clone()),
                // A new pod that failed here is replaced after its pause.
                [Some(_), None] if site.pods.iter().any(|pod| pod.is_finished()) => budget = budget.saturating_sub(1),
                [Some(old), None] if self.availability.holds(old) => candidates.push(site.node.to_owned()),
                [Some(_), None] => plan.create.push(site.node.to_owned()),
            }
        }
        plan.create.extend(candidates.into_iter().take(budget));
    }

    pub(super) fn status(&self) -> Status {
        let daemons = || self.wanted().filter_map(|site| site.pods.first());
        let (desired, available) = (count(self.wanted()), count(daemons().filter(|pod| self.availability.holds(pod))));
        Status {
            observed_generation: self.set.metadata.generation,
            desired_number_scheduled: desired,
            current_number_scheduled: count(daemons()),
            updated_number_scheduled: count(daemons().filter(|pod| revision_of(pod) == self.hash)),
            number_misscheduled: count(
                self.sites.iter().filter(|site| site.fit != Fit::Wanted && !site.pods.is_empty()),
            ),
            number_ready: count(daemons().filter(|pod| pod.is_ready())),
            number_available: available,
            number_unavailable: desired - available,
            collision_count: self.set.status.collision_count,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::family::REVISION_LABEL;
    use crate::fixture::{at, names, pod, view};

    /// For nodes `a`, `b` and `c`, a letter for each pod: new or old and ready (`N`, `O`) or not (`n`, `o`), or terminating.
    fn pods(states: [&str; 3]) -> Vec<Arc<Pod>> {
        let on_node = |(node, states): (&'static str, &str)| {
            let make = |(position, state): (usize, char)| {
                let pod = pod(&format!("{node}{position}"))
                    .on(node)
                    .label(REVISION_LABEL, if "Nn".contains(state) { "new" } else { "old" });
                let pod = if state.is_uppercase() { pod.ready(0) } else { pod };
                if state == 't' { pod.deleting().build() } else { pod.build() }
            };
            states.chars().enumerate().map(make).collect::<Vec<_>>()
        };
        ["a", "b", "c"].into_iter().zip(states).flat_map(on_node).collect()
    }

    #[test]
    fn every_node_gets_one_pod_and_updates_keep_their_bounds() {
        let nodes = ["a", "b", "c"].map(|name| Arc::new(view(json!({"metadata": {"name": name}}), json!({}))));
        let one = json!({"rollingUpdate": {"maxUnavailable": 1}});
        let surge = json!({"rollingUpdate": {"maxSurge": 1}});
        for (strategy, states, create, delete) in [
            (&one, ["", "N", ""], "a c", ""),
            (&one, ["Nn", "N", "N"], "", "a1"),
            (&one, ["O", "O", "O"], "", "a0"),
            (&one, ["t", "O", "O"], "", ""),
            (&one, ["n", "O", "O"], "", ""),
            (&one, ["O", "o", "o"], "", "b0 c0"),
            (&json!({"rollingUpdate": {"maxUnavailable": "50%"}}), ["O", "O", "O"], "", "a0 b0"),
            (&json!({"type": "OnDelete"}), ["O", "O", ""], "c", ""),
            (&surge, ["O", "O", "O"], "a", ""),
            (&surge, ["On", "O", "O"], "", ""),
            (&surge, ["ON", "O", "O"], "", "a0"),
            (&surge, ["On", "o", "t"], "c b", ""),
        ] {
            let set = view(json!({"spec": {"updateStrategy": strategy}}), json!({}));
            let plan = Survey::new(&set, &Blueprint::new(&set, "new").unwrap(), &nodes, &pods(states), at(1)).plan();
            assert_eq!(
                [plan.create.join(" "), names(&plan.delete).join(" ")],
                [create, delete],
                "{strategy} {states:?}"
            );
        }
    }
}
