//! Finds the best node for one pod, or the reasons why there is none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use coracle_objects::View;

use crate::cluster::{Cluster, Host, Tenant};
use crate::preemption::{self, Preemption};
use crate::rules::{self, Cue, Filters, Refusal, Site, node_affinity};

/// A cluster with up to this many nodes is always searched whole.
pub(crate) const FEWEST_COMPARED: usize = 100;

pub(crate) struct NoNode {
    pub(crate) message: String,
    pub(crate) cues: BTreeSet<Cue>,
    pub(crate) preemption: Preemption,
}

/// How many nodes were refused for each reason.
#[derive(Default)]
pub(crate) struct Diagnosis {
    counts: BTreeMap<String, usize>,
    pub(crate) cues: BTreeSet<Cue>,
}

impl Diagnosis {
    pub(crate) fn add(&mut self, refusal: &Refusal) {
        refusal.reasons.iter().for_each(|reason| self.count(reason, 1));
        self.cues.extend(refusal.cue);
    }

    pub(crate) fn count(&mut self, reason: &str, nodes: usize) {
        match self.counts.get_mut(reason) {
            Some(count) => *count += nodes,
            None if nodes > 0 => _ = self.counts.insert(reason.to_owned(), nodes),
            None => {}
        }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts: Vec<_> = self.counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        parts.sort();
        f.write_str(&parts.join(", "))
    }
}

pub(crate) fn none_available(cluster: &Cluster, why: impl fmt::Display) -> String {
    format!("0/{} nodes are available: {why}.", cluster.node_count())
}

/// How many suitable nodes are enough to choose from: half of a small cluster, down to a twentieth of a large one.
fn enough(nodes: usize) -> usize {
    let percent = 50_usize.saturating_sub(nodes / 125).max(5);
    (nodes * percent / 100).max(FEWEST_COMPARED)
}

/// `cursor` is where the search starts. It moves on, so that every node gets its turn.
pub(crate) fn choose<'a>(tenant: &'a Tenant, cluster: &'a Cluster, cursor: &mut usize) -> Result<&'a Host, NoNode> {
    let hopeless = |message, cue| NoNode { message, cues: BTreeSet::from_iter(cue), preemption: Preemption::Useless };
    let nodes = cluster.node_count();
    if nodes == 0 {
        return Err(hopeless("no nodes available to schedule pods".to_owned(), None));
    }
    let filters = Filters::prepare(tenant, cluster)
        .map_err(|refusal| hopeless(none_available(cluster, refusal.reasons.concat()), refusal.cue))?;
    let nominated = cluster.nomination(&tenant.pod.key()).filter(|host| host.exists);
    if let Some(host) = nominated.filter(|host| filters.refusal(&Site::of(host)).is_none()) {
        return Ok(host);
    }

    let hosts: Box<dyn Iterator<Item = &Host>> = match node_affinity::named_nodes(&tenant.pod) {
        Some(names) => Box::new(names.into_iter().filter_map(|name| cluster.named(name))),
        None => Box::new(cluster.hosts_from(*cursor)),
    };
    let (mut suitable, mut refused, enough) = (Vec::new(), Vec::new(), enough(nodes));
    for host in hosts {
        match filters.refusal(&Site::of(host)) {
            Some(refusal) => refused.push((host, refusal)),
            None => suitable.push(host),
        }
        if suitable.len() == enough {
            break;
        }
    }
    *cursor = (*cursor + suitable.len() + refused.len()) % nodes;
    best(tenant, cluster, &suitable).ok_or_else(|| {
        let mut diagnosis = Diagnosis::default();
        refused.iter().for_each(|(_, refusal)| diagnosis.add(refusal));
        diagnosis.count(node_affinity::MISMATCH, nodes - refused.len());
        let mut message = none_available(cluster, &diagnosis);
        let (preemption, why_not) = preemption::consider(&filters, cluster, &refused, &mut diagnosis.cues);
        message.extend(why_not.map(|why| format!(" preemption: {why}")));
        NoNode { message, cues: diagnosis.cues, preemption }
    })
}

/// Of equal nodes, the one with the fewest pods wins, and then the first by name.
fn best<'a>(tenant: &Tenant, cluster: &Cluster, hosts: &[&'a Host]) -> Option<&'a Host> {
    if hosts.len() < 2 {
        return hosts.first().copied();
    }
    let scored = hosts.iter().zip(rules::total_scores(tenant, cluster, hosts));
    scored.min_by_key(|(host, score)| (Reverse(*score), host.usage.amounts.pods, host.name())).map(|(host, _)| *host)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::{Scene, node, pod};

    #[test]
    fn the_search_stops_sooner_in_a_larger_cluster() {
        assert_eq!([3, 200, 1000, 5000, 20_000].map(enough), [100, 100, 420, 500, 1000]);
    }

    #[test]
    fn pods_spread_over_equal_nodes_even_past_the_cut_off() {
        let (Scene(mut cluster), mut cursor) = (Scene::of((0..300).map(|n| node(&n.to_string())), []), 0);
        for n in 0..300 {
            let tenant = pod(&n.to_string()).cpu("1m").tenant();
            let chosen = choose(&tenant, &cluster, &mut cursor).ok().unwrap().name().to_owned();
            cluster.place(tenant, &chosen);
        }
        assert!(cluster.hosts_from(0).all(|host| host.usage.amounts.pods <= 2));
    }

    #[test]
    fn the_message_counts_each_node_under_its_first_objection() {
        let nodes = [node("a").taint("x", "NoSchedule"), node("b"), node("c")];
        let Scene(cluster) = Scene::of(nodes, [pod("1").requests("4", "8Gi").on("b"), pod("2").cpu("4").on("c")]);
        assert_eq!(
            choose(&pod("p").requests("1", "1Gi").tenant(), &cluster, &mut 0).err().unwrap().message,
            "0/3 nodes are available: 1 Insufficient memory, 1 node(s) had untolerated taint(s), 2 Insufficient cpu. \
             preemption: 0/3 nodes are available: 1 Preemption is not helpful for scheduling, \
             2 No preemption victims found for incoming pod."
        );
    }
}
