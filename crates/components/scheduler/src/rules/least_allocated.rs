//! Prefers the node with the largest share of its CPU and memory left over.

use crate::cluster::{Cluster, NodeInfo, PodInfo};
use crate::framework::MAX_SCORE;

/// Returns `part` of `whole` on the scale of scores. Dividing in 128 bits is slow, so it is done only if it must be.
fn share(part: i128, whole: i128) -> i64 {
    let scaled = part * i128::from(MAX_SCORE);
    match (u64::try_from(scaled), u64::try_from(whole)) {
        (Ok(scaled), Ok(whole)) => (scaled / whole) as i64,
        _ => (scaled / whole) as i64,
    }
}

pub(super) fn score(pod_info: &PodInfo, _: &Cluster, node_infos: &[&NodeInfo]) -> Option<Vec<i64>> {
    let left_over = |node_info: &&NodeInfo| {
        let mut sum = 0;
        let mut resources = 0;
        for (at, allocatable) in [node_info.allocatable.cpu, node_info.allocatable.memory].into_iter().enumerate() {
            if allocatable > 0 {
                let free = (allocatable - node_info.scoring_requests[at] - pod_info.scoring_requests[at])
                    .clamp(0, allocatable);
                sum += share(free, allocatable);
                resources += 1;
            }
        }
        sum / resources.max(1)
    };
    Some(node_infos.iter().map(left_over).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TestCluster, node, pod};

    #[test]
    fn emptier_nodes_score_higher_and_pods_without_requests_count_too() {
        let placed = [pod("big").requests("2", "4Gi").on("b"), pod("silent").on("c")];
        let cluster = TestCluster::of([node("a"), node("b"), node("c")], placed);
        assert_eq!(cluster.scores(score, pod("p").requests("1", "2Gi")), [75, 25, 72]);
    }
}
