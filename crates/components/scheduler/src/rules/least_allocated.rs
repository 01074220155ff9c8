//! Prefers the node with the largest share of its CPU and memory left over.

use super::BEST;
use crate::cluster::{Cluster, Host, Tenant};

pub(super) fn score(tenant: &Tenant, _: &Cluster, hosts: &[&Host]) -> Option<Vec<i64>> {
    let left_over = |host: &&Host| {
        let (mut sum, mut resources) = (0, 0);
        for (at, allocatable) in [host.allocatable.cpu, host.allocatable.memory].into_iter().enumerate() {
            if allocatable > 0 {
                let free = (allocatable - host.load[at] - tenant.load[at]).clamp(0, allocatable);
                sum += (free * i128::from(BEST) / allocatable) as i64;
                resources += 1;
            }
        }
        sum / resources.max(1)
    };
    Some(hosts.iter().map(left_over).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::{Scene, node, pod};

    #[test]
    fn emptier_nodes_score_higher_and_silent_pods_weigh_something() {
        let placed = [pod("big").requests("2", "4Gi").on("b"), pod("silent").on("c")];
        let scene = Scene::of([node("a"), node("b"), node("c")], placed);
        assert_eq!(scene.scores(score, pod("p").requests("1", "2Gi")), [75, 25, 72]);
    }
}
