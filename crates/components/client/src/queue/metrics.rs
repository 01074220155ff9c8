//! The Prometheus metrics of work queues. Queues that share a name, such as those of the agents, are counted together.

use std::time::Duration;

use coracle_metrics::{Instruments, Metrics, latency_histogram};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

type ByName<M> = Family<[(&'static str, &'static str); 1], M>;

struct MetricFamilies {
    depth: ByName<Gauge>,
    adds: ByName<Counter>,
    retries: ByName<Counter>,
    work_duration: ByName<Histogram>,
}

impl Instruments for MetricFamilies {
    fn register(registry: &mut Registry) -> Self {
        let families = Self {
            depth: ByName::default(),
            adds: ByName::default(),
            retries: ByName::default(),
            work_duration: ByName::new_with_constructor(|| latency_histogram([1e-8, 1e-7, 1e-6, 1e-5, 100.0, 1000.0])),
        };
        registry.register("workqueue_depth", "Keys that wait for a worker", families.depth.clone());
        registry.register("workqueue_adds", "Keys that were queued", families.adds.clone());
        registry.register("workqueue_retries", "Keys whose work failed and is tried again", families.retries.clone());
        registry.register(
            "workqueue_work_duration_seconds",
            "How long the work on one key took",
            families.work_duration.clone(),
        );
        families
    }
}

pub(super) struct QueueMetrics {
    pub(super) depth: Gauge,
    adds: Counter,
    retries: Counter,
    work_duration: Histogram,
}

impl QueueMetrics {
    pub(super) fn new(metrics: &Metrics, name: &'static str) -> Self {
        let families = metrics.of::<MetricFamilies>();
        let label = [("name", name)];
        Self {
            depth: families.depth.get_or_create_owned(&label),
            adds: families.adds.get_or_create_owned(&label),
            retries: families.retries.get_or_create_owned(&label),
            work_duration: families.work_duration.get_or_create_owned(&label),
        }
    }

    pub(super) fn record_add(&self) {
        self.adds.inc();
        self.depth.inc();
    }

    pub(super) fn record_reconcile(&self, duration: Duration, succeeded: bool) {
        self.work_duration.observe(duration.as_secs_f64());
        self.retries.inc_by((!succeeded).into());
    }
}
