//! Prefers the node whose CPU and memory would be used in the most equal shares.

use crate::cluster::{Cluster, NodeInfo, PodInfo};
use crate::framework::MAX_SCORE;

pub(super) fn score(pod_info: &PodInfo, _: &Cluster, node_infos: &[&NodeInfo]) -> Option<Vec<i64>> {
    let wanted = &pod_info.usage.amounts;
    // The casts go through `i64`, which holds a node's amounts and converts to `f64` much faster than `i128` does.
    let share = |used: i128, all: i128| (all > 0).then(|| used.min(all) as i64 as f64 / all as i64 as f64);
    let balance = |node_info: &&NodeInfo| {
        let cpu = share(node_info.usage.amounts.cpu + wanted.cpu, node_info.allocatable.cpu);
        let memory = share(node_info.usage.amounts.memory + wanted.memory, node_info.allocatable.memory);
        let deviation = cpu.zip(memory).map_or(0.0, |(cpu, memory)| (cpu - memory).abs() / 2.0);
        ((1.0 - deviation) * MAX_SCORE as f64) as i64
    };
    (wanted.cpu > 0 || wanted.memory > 0).then(|| node_infos.iter().map(balance).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TestCluster, node, pod};

    #[test]
    fn a_pod_is_drawn_to_the_node_that_it_evens_out() {
        let cluster = TestCluster::of([node("a"), node("b")], [pod("hungry").requests("0", "4Gi").on("b")]);
        assert_eq!(cluster.scores(score, pod("p").cpu("2")), [75, 100]);
        assert_eq!(cluster.scores(score, pod("silent")), [0; 0]);
    }
}
