//! Explains what every rule says about every node for one pod, for `coracle why`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use coracle_api::{ObjectKey, Profile};
use coracle_client::InformerFactory;
use coracle_objects::{Pod, View};

use crate::cluster::{Cluster, NodeInfo, PodInfo};
use crate::config::Config;
use crate::{event_loop, rules};

/// How the scheduler sees one pod.
pub struct Explanation {
    /// The node that the pod is bound to, if any.
    pub node: Option<String>,
    /// The pod's situation, and how many nodes it fits, as a sentence.
    pub summary: String,
    /// The nodes that fit, in the scheduler's order of preference, then the others by name.
    pub verdicts: Vec<Verdict>,
}

/// What the rules say about one node.
pub struct Verdict {
    /// The node's name.
    pub node: String,
    /// The reasons of each filter that rejects the node, by the rule's name.
    pub refusals: BTreeMap<String, String>,
    /// The weighted scores, by the rule's name. Only a node that fits has any.
    pub scores: BTreeMap<String, i64>,
}

/// Runs every rule as if the pod were to be scheduled now. Returns `None` if there is no such pod.
pub async fn explain(
    informers: &InformerFactory,
    config: &Config,
    profile: Profile,
    key: &ObjectKey,
) -> Option<Explanation> {
    let pods = informers.of::<Pod>();
    let mut cluster = event_loop::cluster_snapshot(informers, profile).await;
    let pod_info = PodInfo::new(pods.get(key)?);
    cluster.remove(key);
    let verdicts = verdicts(&pod_info, &cluster);
    let summary = summary(&pod_info.pod, &config.scheduler_name, &verdicts);
    Some(Explanation { node: pod_info.pod.node().map(str::to_owned), summary, verdicts })
}

fn verdicts(pod_info: &PodInfo, cluster: &Cluster) -> Vec<Verdict> {
    let node_infos: Vec<&NodeInfo> = cluster.nodes_from(0).collect();
    let verdict = |(node_info, refusals): (&NodeInfo, _)| Verdict {
        node: node_info.name().to_owned(),
        refusals,
        scores: [].into(),
    };
    let filtered = node_infos.iter().copied().zip(rules::all_failures(pod_info, cluster, &node_infos));
    let (fitting, rejected): (Vec<_>, Vec<_>) = filtered.partition(|(_, refusals)| refusals.is_empty());

    let feasible: Vec<&NodeInfo> = fitting.iter().map(|(node_info, _)| *node_info).collect();
    let mut ranked: Vec<_> = fitting.into_iter().map(|each| (each.0.usage.amounts.pods, verdict(each))).collect();
    for (rule, scores) in rules::weighted_scores(pod_info, cluster, &feasible) {
        ranked.iter_mut().zip(scores).for_each(|((_, it), score)| _ = it.scores.insert(rule.to_owned(), score));
    }
    ranked.sort_by_cached_key(|(pods, it)| (Reverse(it.scores.values().sum::<i64>()), *pods, it.node.clone()));
    let mut rejected: Vec<_> = rejected.into_iter().map(verdict).collect();
    rejected.sort_by(|a, b| a.node.cmp(&b.node));
    ranked.into_iter().map(|(_, verdict)| verdict).chain(rejected).collect()
}

fn summary(pod: &Pod, scheduler: &str, verdicts: &[Verdict]) -> String {
    let spec = &pod.spec;
    let nominated = &pod.status.nominated_node_name;
    let situation = match pod.node() {
        Some(node) => format!("is on {node}"),
        None if !pod.is_active() => "has ended or is being deleted".to_owned(),
        None if !spec.scheduling_gates.is_empty() => "is held by its scheduling gates".to_owned(),
        None if spec.scheduler_name != scheduler => format!("is waiting for the scheduler {:?}", spec.scheduler_name),
        None if !nominated.is_empty() => format!("is waiting for room on {nominated}"),
        None => "is waiting".to_owned(),
    };
    let fitting = verdicts.iter().filter(|verdict| verdict.refusals.is_empty()).count();
    format!("Pod {} {situation}. It fits {fitting} of {} nodes.", pod.key(), verdicts.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithm::select_node;
    use crate::fixtures::{TestCluster, node, pod};

    #[test]
    fn each_node_shows_every_failed_filter_and_the_first_is_the_schedulers_choice() {
        let nodes = [node("a").taint("x", "NoSchedule"), node("b"), node("c")];
        let TestCluster(cluster) = TestCluster::of(nodes, [pod("1").cpu("4").on("a"), pod("2").cpu("2").on("b")]);
        let pod_info = pod("p").cpu("1").pod_info();
        let verdicts = verdicts(&pod_info, &cluster);
        assert_eq!(verdicts.iter().map(|it| &it.node).collect::<Vec<_>>(), ["c", "b", "a"]);
        assert_eq!(verdicts[2].refusals.keys().collect::<Vec<_>>(), ["resources", "taints"]);
        assert_eq!(select_node(&pod_info, &cluster, &mut 0).ok().unwrap().name(), "c");
    }
}
