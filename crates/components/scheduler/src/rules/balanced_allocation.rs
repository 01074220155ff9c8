//! Prefers the node whose CPU and memory would be used in the most equal shares.

use super::BEST;
use crate::cluster::{Cluster, Host, Tenant};

pub(super) fn score(tenant: &Tenant, _: &Cluster, hosts: &[&Host]) -> Option<Vec<i64>> {
    let wanted = &tenant.usage.amounts;
    // A node's own amounts fit in 64 bits, from which the processor converts in one step.
    let share = |used: i128, all: i128| (all > 0).then(|| used.min(all) as i64 as f64 / all as i64 as f64);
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
