//! Prefers the node whose CPU and memory would be used in the most equal shares. From 1.36, it prefers the node whose
//! shares the pod evens out the most.

use coracle_api::Version;

use crate::cluster::{Cluster, NodeInfo, PodInfo};
use crate::framework::MAX_SCORE;

pub(super) fn score(pod_info: &PodInfo, cluster: &Cluster, node_infos: &[&NodeInfo]) -> Option<Vec<i64>> {
    let wanted = &pod_info.usage.amounts;
    // The casts go through `i64`, which holds a node's amounts and converts to `f64` much faster than `i128` does.
    let share = |used: i128, all: i128| (all > 0).then(|| used.min(all) as i64 as f64 / all as i64 as f64);
    let balance = |node_info: &NodeInfo, more_cpu: i128, more_memory: i128| {
        let cpu = share(node_info.usage.amounts.cpu + more_cpu, node_info.allocatable.cpu);
        let memory = share(node_info.usage.amounts.memory + more_memory, node_info.allocatable.memory);
        let deviation = cpu.zip(memory).map_or(0.0, |(cpu, memory)| (cpu - memory).abs() / 2.0);
        ((1.0 - deviation) * MAX_SCORE as f64) as i64
    };
    let scores_change = cluster.profile.is_at_least(Version::V1_36);
    let score = |node_info: &&NodeInfo| {
        let after = balance(node_info, wanted.cpu, wanted.memory);
        if scores_change { MAX_SCORE / 2 + (MAX_SCORE / 2 + after - balance(node_info, 0, 0)) / 2 } else { after }
    };
    (wanted.cpu > 0 || wanted.memory > 0).then(|| node_infos.iter().map(score).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TestCluster, node, pod};

    #[test]
    fn a_pod_is_drawn_to_the_node_that_it_evens_out() {
        let mut cluster = TestCluster::of([node("a"), node("b")], [pod("hungry").requests("0", "4Gi").on("b")]);
        assert_eq!(cluster.scores(score, pod("p").cpu("2")), [75, 100]);
        assert_eq!(cluster.scores(score, pod("silent")), [0; 0]);
        cluster.0.profile = coracle_api::Profile::of(Version::V1_36);
        assert_eq!(cluster.scores(score, pod("p").cpu("2")), [62, 87]);
    }
}
