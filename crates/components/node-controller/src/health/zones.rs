//! Which unhealthy nodes get the NoExecute taint, and how fast, given the state of their zone and of the cluster.

use std::collections::{BTreeMap, HashMap};

use coracle_api::Time;
use coracle_objects::node::{
    BETA_REGION_LABEL, BETA_ZONE_LABEL, Effect, NOT_READY_TAINT, REGION_LABEL, Taint, UNREACHABLE_TAINT, ZONE_LABEL,
};
use coracle_objects::{Condition, ConditionStatus, Node};

use crate::Config;
use crate::cluster::readiness;
use crate::taints::adjusted;

const EXCLUDED_LABEL: &str = "node.kubernetes.io/exclude-disruption";

pub(super) struct Patient<'a> {
    pub(super) node: &'a Node,
    /// It has missed heartbeats, and may be about to be declared lost.
    pub(super) late: bool,
}

/// Region and zone.
type Zone = (String, String);

#[derive(Default)]
pub(super) struct Zones {
    last_tainted: HashMap<Zone, Time>,
    /// The last time at which no node was ready.
    last_outage: Option<Time>,
    /// At the last weighing, a node was waiting for a turn that time alone will bring.
    pub(super) has_queue: bool,
}

#[derive(Clone, Copy, Default)]
struct Census {
    nodes: usize,
    down: usize,
    /// Down or late.
    doubtful: usize,
}

impl Census {
    fn count(&mut self, patient: &Patient) {
        let down = !patient.node.is_ready();
        self.nodes += 1;
        self.down += usize::from(down);
        self.doubtful += usize::from(down || patient.late);
    }

    /// Nodes a second. Agents that died together are declared lost one by one, so the late may count as down.
    fn rate(self, config: &Config) -> f64 {
        let given = |down: usize| {
            let unhealthy =
                down > 2 && down < self.nodes && down as f64 / self.nodes as f64 >= config.unhealthy_zone_threshold;
            match (unhealthy, self.nodes > config.large_cluster_size_threshold) {
                (false, _) => config.node_eviction_rate,
                (true, true) => config.secondary_node_eviction_rate,
                (true, false) => 0.0,
            }
        };
        given(self.down).min(given(self.doubtful))
    }
}

fn zone_of(node: &Node) -> Zone {
    let label = |names: [&str; 2]| names.iter().find_map(|name| node.metadata.labels.get(*name)).cloned();
    (
        label([REGION_LABEL, BETA_REGION_LABEL]).unwrap_or_default(),
        label([ZONE_LABEL, BETA_ZONE_LABEL]).unwrap_or_default(),
    )
}

pub(super) fn is_tainted(node: &Node) -> bool {
    let ours = |key: &str| [NOT_READY_TAINT, UNREACHABLE_TAINT].contains(&key);
    node.spec.taints.iter().any(|taint| taint.effect == Effect::NoExecute && ours(&taint.key))
}

fn retainted(node: &Node, status: ConditionStatus, now: Time) -> Option<(&Node, Vec<Taint>)> {
    let keys =
        [(NOT_READY_TAINT, status == ConditionStatus::False), (UNREACHABLE_TAINT, status == ConditionStatus::Unknown)];
    Some((node, adjusted(node, Effect::NoExecute, &keys, now)?))
}

impl Zones {
    /// The nodes whose taints must change, each with its new list.
    pub(super) fn weigh<'a>(&mut self, all: &[Patient<'a>], config: &Config, now: Time) -> Vec<(&'a Node, Vec<Taint>)> {
        let (mut cluster, mut zones) = (Census::default(), HashMap::<Zone, Census>::new());
        for patient in all.iter().filter(|patient| !patient.node.metadata.labels.contains_key(EXCLUDED_LABEL)) {
            cluster.count(patient);
            zones.entry(zone_of(patient.node)).or_default().count(patient);
        }
        self.last_tainted.retain(|zone, _| zones.contains_key(zone));
        self.has_queue = false;

        // With every node down, the fault is more likely on this side, and pods would have nowhere to go.
        if cluster.nodes > 0 && cluster.down == cluster.nodes {
            self.last_outage = Some(now);
            return all.iter().filter_map(|patient| retainted(patient.node, ConditionStatus::True, now)).collect();
        }
        let outage_looms = cluster.nodes > 0 && cluster.doubtful == cluster.nodes;
        // After an outage, agents come back one by one.
        let recovering = self.last_outage.is_some_and(|then| now.since(then) <= config.node_monitor_grace_period);

        self.has_queue = recovering;

        let (mut changes, mut waiting) = (Vec::new(), BTreeMap::<Zone, Vec<_>>::new());
        for &Patient { node, .. } in all {
            let Some(status) = readiness(node) else { continue };
            if status == ConditionStatus::True || is_tainted(node) {
                changes.extend(retainted(node, status, now));
            } else if !(outage_looms || recovering && status == ConditionStatus::Unknown) {
                waiting.entry(zone_of(node)).or_default().push((node, status));
            }
        }
        for (zone, mut nodes) in waiting {
            let rate = zones.get(&zone).copied().unwrap_or_default().rate(config);
            let allowed = self.allowance(&zone, rate, config, now);
            self.has_queue |= rate > 0.0;
            if allowed > 0 {
                self.last_tainted.insert(zone, now);
            }
            nodes.sort_by_key(|(node, _)| {
                Condition::find(&node.status.conditions, "Ready").map(|ready| ready.last_transition_time)
            });
            changes.extend(nodes.into_iter().take(allowed).filter_map(|(node, status)| retainted(node, status, now)));
        }
        changes
    }

    /// How many nodes may be tainted in this look. Quiet time saves up no more than one look's worth.
    fn allowance(&self, zone: &Zone, rate: f64, config: &Config, now: Time) -> usize {
        let rested = self.last_tainted.get(zone).is_none_or(|last| now.since(*last).as_secs_f64() * rate >= 0.99);
        if rate > 0.0 && rested { ((rate * config.period().as_secs_f64()) as usize).max(1) } else { 0 }
    }

    /// Gives back the turn of a node whose taint could not be written.
    pub(super) fn refund(&mut self, node: &Node) {
        if !is_tainted(node) {
            self.last_tainted.remove(&zone_of(node));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    /// Zones are separated by spaces. A node is `.` ready, `?` late, `f` not ready, `u` unreachable, or, with the
    /// taint of that state, `F` or `U`. `R` is ready but still tainted, and `S` unreachable but tainted not-ready.
    fn look(zones: &mut Zones, picture: &str, second: i64) -> String {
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
        let mut marks: Vec<char> = picture.chars().collect();
        let nodes: Vec<_> = (picture.char_indices().filter(|(_, mark)| *mark != ' '))
            .map(|(at, mark)| (node(picture[..at].matches(' ').count(), at, mark), mark == '?'))
            .collect();
        let patients: Vec<_> = nodes.iter().map(|(node, late)| Patient { node, late: *late }).collect();
        let config = Config { large_cluster_size_threshold: 5, ..Config::default() };
        for (node, taints) in zones.weigh(&patients, &config, Time::default().plus_seconds(second)) {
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
    fn the_whole_cluster_is_weighed_before_any_node_is_tainted() {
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
            assert_eq!(look(&mut Zones::default(), before, 0), after, "{why}");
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
                assert_eq!(look(&mut zones, before, second), after, "at {second}s of {timeline:?}");
            }
        }
    }
}
