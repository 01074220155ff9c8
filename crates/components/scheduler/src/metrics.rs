//! The scheduler's Prometheus metrics. Durations are in real time, whatever the cluster's clock does.

use std::time::Instant;

use coracle_metrics::{Instruments, latency_histogram};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::planner::{Plan, Step};

type ByLabel<M> = Family<[(&'static str, &'static str); 1], M>;

pub(crate) struct SchedulerMetrics {
    pub(crate) algorithm: Histogram,
    scheduled: Attempts,
    unschedulable: Attempts,
    failed: Attempts,
    arrival_to_bound: Histogram,
    victims: Histogram,
    active_pods: Gauge,
    unschedulable_pods: Gauge,
}

struct Attempts {
    count: Counter,
    duration: Histogram,
}

impl Instruments for SchedulerMetrics {
    fn register(registry: &mut Registry) -> Self {
        let counts = ByLabel::<Counter>::default();
        let pending = ByLabel::<Gauge>::default();
        let attempt_histogram = || latency_histogram(exponential_buckets(0.001, 2.0, 15));
        let durations = ByLabel::<Histogram>::new_with_constructor(attempt_histogram);
        let [scheduled, unschedulable, failed] = ["scheduled", "unschedulable", "error"].map(|result| Attempts {
            count: counts.get_or_create_owned(&[("result", result)]),
            duration: durations.get_or_create_owned(&[("result", result)]),
        });
        let [active_pods, unschedulable_pods] =
            ["active", "unschedulable"].map(|queue| pending.get_or_create_owned(&[("queue", queue)]));
        let algorithm = attempt_histogram();
        let arrival_to_bound = latency_histogram(exponential_buckets(0.01, 2.0, 20));
        let victims = Histogram::new(exponential_buckets(1.0, 2.0, 7));

        let registry = registry.sub_registry_with_prefix("scheduler");
        registry.register("schedule_attempts", "Tries to place a pod", counts);
        registry.register("scheduling_attempt_duration_seconds", "How long a try took, with its writes", durations);
        registry.register("scheduling_algorithm_duration_seconds", "How long a decision took", algorithm.clone());
        let help = "The time from the scheduler's first sight of a pod to its binding";
        registry.register("pod_scheduling_sli_duration_seconds", help, arrival_to_bound.clone());
        registry.register("preemption_victims", "Pods that one preemption evicted", victims.clone());
        registry.register("pending_pods", "Pods that wait for a try, or for the cluster to change", pending);
        Self { algorithm, scheduled, unschedulable, failed, arrival_to_bound, victims, active_pods, unschedulable_pods }
    }
}

impl SchedulerMetrics {
    pub(crate) fn record_attempt(&self, plan: &Plan, succeeded: bool, started: Instant) {
        let attempts = match &plan.step {
            _ if !succeeded => &self.failed,
            Step::Unschedulable { reason: "SchedulerError", .. } => &self.failed,
            Step::Bind { .. } => {
                self.arrival_to_bound.observe(plan.queue_id.age().as_secs_f64());
                &self.scheduled
            }
            Step::Unschedulable { victims, .. } => {
                if !victims.is_empty() {
                    self.victims.observe(victims.len() as f64);
                }
                &self.unschedulable
            }
            // The attempt that binds the pod comes later, and is counted then.
            Step::BindVolumes(_) | Step::AwaitDevices { .. } | Step::Skip => return,
        };
        attempts.count.inc();
        attempts.duration.observe(started.elapsed().as_secs_f64());
    }

    pub(crate) fn set_pending_pods(&self, (active_pods, unschedulable_pods): (usize, usize)) {
        self.active_pods.set(active_pods as i64);
        self.unschedulable_pods.set(unschedulable_pods as i64);
    }
}
