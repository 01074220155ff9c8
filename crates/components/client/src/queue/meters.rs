//! The metrics of work queues. Those of one name, such as each agent's, are counted together.

use std::time::Duration;

use coracle_metrics::{Instruments, Metrics, latency_histogram};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

type ByName<M> = Family<[(&'static str, &'static str); 1], M>;

struct Families {
    depth: ByName<Gauge>,
    adds: ByName<Counter>,
    retries: ByName<Counter>,
    work: ByName<Histogram>,
}

impl Instruments for Families {
    fn register(registry: &mut Registry) -> Self {
        let all = Self {
            depth: ByName::default(),
            adds: ByName::default(),
            retries: ByName::default(),
            work: ByName::new_with_constructor(|| latency_histogram([1e-8, 1e-7, 1e-6, 1e-5, 100.0, 1000.0])),
        };
        registry.register("workqueue_depth", "Keys that wait for a worker", all.depth.clone());
        registry.register("workqueue_adds", "Keys that were queued", all.adds.clone());
        registry.register("workqueue_retries", "Keys whose work failed and is tried again", all.retries.clone());
        registry.register("workqueue_work_duration_seconds", "How long the work on one key took", all.work.clone());
        all
    }
}

pub(super) struct Meters {
    pub(super) depth: Gauge,
    adds: Counter,
    retries: Counter,
    work: Histogram,
}

impl Meters {
    pub(super) fn new(metrics: &Metrics, name: &'static str) -> Self {
        let (all, label) = (metrics.of::<Families>(), [("name", name)]);
        Self {
            depth: all.depth.get_or_create_owned(&label),
            adds: all.adds.get_or_create_owned(&label),
            retries: all.retries.get_or_create_owned(&label),
            work: all.work.get_or_create_owned(&label),
        }
    }

    pub(super) fn added(&self) {
        self.adds.inc();
        self.depth.inc();
    }

    pub(super) fn worked(&self, took: Duration, succeeded: bool) {
        self.work.observe(took.as_secs_f64());
        self.retries.inc_by((!succeeded).into());
    }
}
