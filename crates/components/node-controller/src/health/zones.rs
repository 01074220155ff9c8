//! Decides which unhealthy nodes get the NoExecute taint, and how fast, from the health of their zone and of the
//! cluster.

use std::collections::{BTreeMap, HashMap};

use coracle_api::Time;
use coracle_objects::node::{
    BETA_REGION_LABEL, BETA_ZONE_LABEL, Effect, NOT_READY_TAINT, REGION_LABEL, Taint, UNREACHABLE_TAINT, ZONE_LABEL,
};
use coracle_objects::{Condition, ConditionStatus, Node};

use crate::config::Config;
use crate::context::ready_status;
use crate::taints::updated_taints;

const EXCLUDED_LABEL: &str = "node.kubernetes.io/exclude-disruption";

pub(super) struct NodeHealth<'a> {
    pub(super) node: &'a Node,
    /// The node has missed heartbeats, and may be about to be marked unreachable.
    pub(super) is_late: bool,
}

/// A region and a zone.
type Zone = (String, String);

/// The state that the rate limits need between health checks.
#[derive(Default)]
pub(super) struct Zones {
    last_tainted: HashMap<Zone, Time>,
    /// The last time at which no node was ready.
    last_full_outage: Option<Time>,
    /// At the last check, a node was waiting for a taint that only the rate limit or the recovery period held back.
    pub(super) has_waiting_nodes: bool,
}

#[derive(Clone, Copy, Default)]
struct ZoneHealth {
    nodes: usize,
    not_ready: usize,
    /// The nodes that are not ready, and those that may be about to become so.
    not_ready_or_late: usize,
}

impl ZoneHealth {
    fn add(&mut self, health: &NodeHealth) {
        let not_ready = !health.node.is_ready();
        self.nodes += 1;
        self.not_ready += usize::from(not_ready);
        self.not_ready_or_late += usize::from(not_ready || health.is_late);
    }

    /// Returns how many nodes a second may be tainted. Agents that died together are marked unreachable one by one, so
    /// the rate is the lower of those with and without the late nodes counted as not ready.
    fn eviction_rate(self, config: &Config) -> f64 {
        let rate_for = |not_ready: usize| {
            let unhealthy = not_ready > 2
                && not_ready < self.nodes
                && not_ready as f64 / self.nodes as f64 >= config.unhealthy_zone_threshold;
            match (unhealthy, self.nodes > config.large_cluster_size_threshold) {
                (false, _) => config.node_eviction_rate,
                (true, true) => config.secondary_node_eviction_rate,
                (true, false) => 0.0,
            }
        };
        rate_for(self.not_ready).min(rate_for(self.not_ready_or_late))
    }
}

fn zone_of(node: &Node) -> Zone {
    let label = |names: [&str; 2]| names.iter().find_map(|name| node.metadata.labels.get(*name)).cloned();
    (
        label([REGION_LABEL, BETA_REGION_LABEL]).unwrap_or_default(),
        label([ZONE_LABEL, BETA_ZONE_LABEL]).unwrap_or_default(),
    )
}

/// Returns whether the node has one of the NoExecute taints that this controller manages.
pub(super) fn is_tainted(node: &Node) -> bool {
    let ours = |key: &str| [NOT_READY_TAINT, UNREACHABLE_TAINT].contains(&key);
    node.spec.taints.iter().any(|taint| taint.effect == Effect::NoExecute && ours(&taint.key))
}

/// Returns the taints that a node with this Ready status should have, if they differ from those that it has.
fn taint_change(node: &Node, status: ConditionStatus, now: Time) -> Option<(&Node, Vec<Taint>)> {
    let keys =
        [(NOT_READY_TAINT, status == ConditionStatus::False), (UNREACHABLE_TAINT, status == ConditionStatus::Unknown)];
    Some((node, updated_taints(node, Effect::NoExecute, &keys, now)?))
}

impl Zones {
    /// Returns the nodes whose taints must change, each with its new list.
    pub(super) fn plan_taint_changes<'a>(
        &mut self,
        all: &[NodeHealth<'a>],
        config: &Config,
        now: Time,
    ) -> Vec<(&'a Node, Vec<Taint>)> {
        let mut cluster = ZoneHealth::default();
        let mut zones = HashMap::<Zone, ZoneHealth>::new();
        for health in all.iter().filter(|health| !health.node.metadata.labels.contains_key(EXCLUDED_LABEL)) {
            cluster.add(health);
            zones.entry(zone_of(health.node)).or_default().add(health);
        }
        self.last_tainted.retain(|zone, _| zones.contains_key(zone));
        self.has_waiting_nodes = false;

        // If no node is ready, the fault is more likely in the control plane, and evicted pods would have nowhere to
        // go. So all the NoExecute taints are removed.
        if cluster.nodes > 0 && cluster.not_ready == cluster.nodes {
            self.last_full_outage = Some(now);
            return all.iter().filter_map(|health| taint_change(health.node, ConditionStatus::True, now)).collect();
        }
        let outage_is_imminent = cluster.nodes > 0 && cluster.not_ready_or_late == cluster.nodes;
        // After a full outage agents come back one by one, so those that are still unreachable get a grace period.
        let recovering = self.last_full_outage.is_some_and(|then| now.since(then) <= config.node_monitor_grace_period);

        self.has_waiting_nodes = recovering;

        let mut changes = Vec::new();
        let mut waiting = BTreeMap::<Zone, Vec<_>>::new();
        for &NodeHealth { node, .. } in all {
            let Some(status) = ready_status(node) else { continue };
            if status == ConditionStatus::True || is_tainted(node) {
                changes.extend(taint_change(node, status, now));
            } else if !(outage_is_imminent || recovering && status == ConditionStatus::Unknown) {
                waiting.entry(zone_of(node)).or_default().push((node, status));
            }
        }
        for (zone, mut nodes) in waiting {
            let rate = zones.get(&zone).copied().unwrap_or_default().eviction_rate(config);
            let allowed = self.taint_budget(&zone, rate, config, now);
            self.has_waiting_nodes |= rate > 0.0;
            if allowed > 0 {
                self.last_tainted.insert(zone, now);
            }
            nodes.sort_by_key(|(node, _)| {
                Condition::find(&node.status.conditions, "Ready").map(|ready| ready.last_transition_time)
            });
            changes
                .extend(nodes.into_iter().take(allowed).filter_map(|(node, status)| taint_change(node, status, now)));
        }
        changes
    }

    /// Returns how many nodes may be tainted in this check. A quiet period saves up no more than one check's budget.
    fn taint_budget(&self, zone: &Zone, rate: f64, config: &Config, now: Time) -> usize {
        let interval_has_passed =
            self.last_tainted.get(zone).is_none_or(|last| now.since(*last).as_secs_f64() * rate >= 0.99);
        if rate > 0.0 && interval_has_passed {
            ((rate * config.monitor_period().as_secs_f64()) as usize).max(1)
        } else {
            0
        }
    }

    /// Returns to its zone the budget of a node whose taint could not be written.
    pub(super) fn release_budget(&mut self, node: &Node) {
        if !is_tainted(node) {
            self.last_tainted.remove(&zone_of(node));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::parse;

    /// Zones are separated by spaces. A node is `.` ready, `?` late, `f` not ready, `u` unreachable, or, with the
    /// taint of that state, `F` or `U`. `R` is ready but still tainted, and `S` unreachable but tainted not-ready.
    fn check(zones: &mut Zones, diagram: &str, second: i64) -> String {
        let node = |zone: usize, at: usize, mark: char| -> Node {
            let (status, taint) = match mark {
                'f' => ("False", None),
                'u' => ("Unknown", None),
                'F' => ("False", Some(NOT_READY_TAINT)),
                'U' => ("Unknown", Some(UNREACHABLE_TAINT)),
                'R' => ("True", Some(UNREACHABLE_TAINT)),
                'S' => ("Unknown", Some(NOT_READY_TAINT)),
                _ => ("True", None),
            };
            parse(json!({
                "metadata": {"name": at.to_string(), "labels": {ZONE_LABEL: zone.to_string()}},
                "spec": {"taints": Vec::from_iter(taint.map(|key| json!({"key": key, "effect": "NoExecute"})))},
                "status": {"conditions": [{"type": "Ready", "status": status}]},
            }))
        };
        let mut marks: Vec<char> = diagram.chars().collect();
        let nodes: Vec<_> = (diagram.char_indices().filter(|(_, mark)| *mark != ' '))
            .map(|(at, mark)| (node(diagram[..at].matches(' ').count(), at, mark), mark == '?'))
            .collect();
        let node_health: Vec<_> = nodes.iter().map(|(node, is_late)| NodeHealth { node, is_late: *is_late }).collect();
        let config = Config { large_cluster_size_threshold: 5, ..Config::default() };
        for (node, taints) in zones.plan_taint_changes(&node_health, &config, Time::default().plus_seconds(second)) {
            let mark = &mut marks[node.metadata.name.parse::<usize>().unwrap()];
            *mark = match &taints[..] {
                [] if node.is_ready() => '.',
                [] => mark.to_ascii_lowercase(),
                [only] if only.key == NOT_READY_TAINT => 'F',
                [_] => 'U',
                _ => '!',
            };
        }
        marks.into_iter().collect()
    }

    #[test]
    fn tainting_depends_on_the_health_of_the_zone_and_the_cluster() {
        for (why, before, after) in [
            ("one at a time in each zone", "uu... f..", "Uu... F.."),
            ("a recovered node is cleared, and a taint follows the state", "RS.", ".U."),
            ("a small unhealthy zone stops", "uuu.. u.", "uuu.. U."),
            ("and so does one that is about to be", "u??..", "u??.."),
            ("two nodes never make a zone unhealthy", "uu.", "Uu."),
            ("a zone that is wholly lost is drained", "uuu .", "Uuu ."),
            ("a cluster that is wholly lost is not", "UF u", "uf u"),
            ("nor one that is about to be", "u ? ?", "u ? ?"),
        ] {
            assert_eq!(check(&mut Zones::default(), before, 0), after, "{why}");
        }
    }

    #[test]
    fn tainting_keeps_to_the_zones_rate() {
        for timeline in [
            [(0, "uu...", "Uu..."), (5, "Uu...", "Uu..."), (10, "Uu...", "UU...")],
            [(0, "uuuu..", "Uuuu.."), (95, "Uuuu..", "Uuuu.."), (100, "Uuuu..", "UUuu..")],
            [(0, "u u", "u u"), (50, "u .", "u ."), (55, "u .", "U .")],
        ] {
            let mut zones = Zones::default();
            for (second, before, after) in timeline {
                assert_eq!(check(&mut zones, before, second), after, "at {second}s of {timeline:?}");
            }
        }
    }
}
