//! One cluster's or one program's Prometheus metrics. Nothing is global, because a process may hold many clusters.

mod port;

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

pub use self::port::MetricsPort;

/// Metrics that belong together. Whoever records keeps a handle, so that recording looks nothing up.
pub trait Instruments: Any + Send + Sync {
    fn register(registry: &mut Registry) -> Self;
}

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<Registered>>);

#[derive(Default)]
struct Registered {
    registry: Registry,
    instruments: Vec<Arc<dyn Any + Send + Sync>>,
}

impl From<Registry> for Metrics {
    fn from(registry: Registry) -> Self {
        Self(Arc::new(Mutex::new(Registered { registry, instruments: Vec::new() })))
    }
}

impl Metrics {
    pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

    /// Registers them when they are first asked for. All who ask share them.
    pub fn of<T: Instruments>(&self) -> Arc<T> {
        let Registered { registry, instruments } = &mut *self.0.lock();
        instruments.iter().find_map(|any| any.clone().downcast().ok()).unwrap_or_else(|| {
            let made = Arc::new(T::register(registry));
            instruments.push(made.clone());
            made
        })
    }

    /// In Prometheus' text format.
    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to memory cannot fail.
        let _ = prometheus_text::encode(&mut text, &self.0.lock().registry);
        text
    }
}

/// For durations in seconds, from a tenth of a millisecond to a minute.
///
/// It also has `kubernetes_buckets`, those of Kubernetes' metric of the same name, so that a query for one of them works.
pub fn latency_histogram(kubernetes_buckets: impl IntoIterator<Item = f64>) -> Histogram {
    let mut buckets = vec![
        0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
        60.0,
    ];
    buckets.extend(kubernetes_buckets);
    buckets.sort_by(f64::total_cmp);
    buckets.dedup();
    Histogram::new(buckets)
}
