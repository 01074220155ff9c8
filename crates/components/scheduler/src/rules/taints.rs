//! Rejects a node with a taint that the pod does not tolerate, and scores one with a `PreferNoSchedule` taint lower.

use coracle_objects::Pod;
use coracle_objects::node::Effect;
use coracle_placement::{tolerates, untolerated_taint};

use crate::cluster::{Cluster, NodeInfo, PodInfo};
use crate::framework::{FilterFailure, MAX_SCORE, PreFilterResult, node_filter, normalize_scores};

pub(super) fn has_untolerated_taint(pod: &Pod, node_info: &NodeInfo) -> bool {
    untolerated_taint(&pod.spec.tolerations, node_info.taints(), &[Effect::NoSchedule, Effect::NoExecute]).is_some()
}

pub(super) fn filter<'a>(pod_info: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    if !cluster.has_restricted_nodes() {
        return Ok(None);
    }
    node_filter(|state| {
        has_untolerated_taint(&pod_info.pod, state.node_info)
            .then(|| FilterFailure::unresolvable("node(s) had untolerated taint(s)"))
    })
}

pub(super) fn score(pod_info: &PodInfo, cluster: &Cluster, node_infos: &[&NodeInfo]) -> Option<Vec<i64>> {
    if !cluster.has_restricted_nodes() {
        return None;
    }
    let untolerated_count = |node_info: &&NodeInfo| {
        let soft = node_info.taints().iter().filter(|taint| taint.effect == Effect::PreferNoSchedule);
        soft.map(|taint| i64::from(!tolerates(&pod_info.pod.spec.tolerations, taint))).sum()
    };
    Some(
        normalize_scores(node_infos.iter().map(untolerated_count).collect())?
            .into_iter()
            .map(|each| MAX_SCORE - each)
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TestCluster, node, pod};

    #[test]
    fn hard_taints_refuse_and_soft_ones_lower_the_score() {
        let hard = [node("a").taint("x", "NoSchedule"), node("b").taint("y", "NoExecute")];
        let soft = || node("c").taint("x", "PreferNoSchedule");
        let cluster =
            TestCluster::of(hard.into_iter().chain([soft(), soft().named("d").taint("y", "PreferNoSchedule")]), []);
        for (pod, allowed, scores) in [
            (pod("p"), "c d", vec![100, 100, 50, 0]),
            (pod("p").tolerating("x"), "a c d", vec![100, 100, 100, 0]),
            (pod("p").tolerating(""), "a b c d", vec![]),
        ] {
            assert_eq!((cluster.allowed(pod.clone()).as_str(), cluster.scores(score, pod)), (allowed, scores));
        }
    }
}
