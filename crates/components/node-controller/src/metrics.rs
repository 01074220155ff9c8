//! The node controller's Prometheus metrics.

use coracle_metrics::Instruments;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::registry::Registry;

pub(crate) struct NodeMetrics {
    pub(crate) nodes_tainted: Counter,
    pub(crate) nodes_deleted: Counter,
    pub(crate) evicted_by_taint: Counter,
    pub(crate) evicted_by_affinity: Counter,
}

impl Instruments for NodeMetrics {
    fn register(registry: &mut Registry) -> Self {
        let mut counter = |name, help| {
            let counter = Counter::default();
            registry.register(name, help, counter.clone());
            counter
        };
        Self {
            nodes_tainted: counter("node_collector_evictions", "Unhealthy nodes that got the taint that evicts pods"),
            nodes_deleted: counter("coracle_inventory_node_deletions", "Nodes whose machine left the inventory"),
            evicted_by_taint: counter("taint_eviction_controller_pod_deletions", "Pods that a taint evicted"),
            evicted_by_affinity: counter("coracle_affinity_pod_deletions", "Pods that their node affinity evicted"),
        }
    }
}
