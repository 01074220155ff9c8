//! Prefers the node whose CPU and memory would be used in the most equal shares.

use super::BEST;
use crate::cluster::{Cluster, Host, Tenant};

pub(super) fn score(tenant: &Tenant, _: &Cluster, hosts: &[&Host]) -> Option<Vec<i64>> {
    let wanted = &tenant.usage.amounts;
    let share = |used: i128, allocatable: i128| (allocatable > 0).then(|| (used as f64 / allocatable as f64).min(1.0));
    let balance = |host: &&Host| {
        let cpu = share(host.usage.amounts.cpu + wanted.cpu, host.allocatable.cpu);
        let memory = share(host.usage.amounts.memory + wanted.memory, host.allocatable.memory);
        let deviation = cpu.zip(memory).map_or(0.0, |(cpu, memory)| (cpu - memory).abs() / 2.0);
        ((1.0 - deviation) * BEST as f64) as i64
    };
    (wanted.cpu > 0 || wanted.memory > 0).then(|| hosts.iter().map(balance).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::{Scene, node, pod};

    #[test]
    fn a_pod_is_drawn_to_the_node_that_it_evens_out() {
        let scene = Scene::of([node("a"), node("b")], [pod("hungry").requests("0", "4Gi").on("b")]);
        assert_eq!(scene.scores(score, pod("p").cpu("2")), [75, 100]);
        assert_eq!(scene.scores(score, pod("silent")), [0; 0]);
    }
}
