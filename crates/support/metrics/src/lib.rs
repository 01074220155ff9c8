//! The Prometheus metrics of one cluster or one program.
//!
//! A component declares its metrics as a type that implements [`Instruments`], and gets them from [`Metrics::of`].
//! Nothing is global, because one test process may hold many clusters. This crate only renders the text, and does not
//! serve it over HTTP.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

use std::any::Any;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// A group of metrics that are registered together. Code that records keeps the group, so recording needs no lookup.
pub trait Instruments: Any + Send + Sync {
    /// Creates the metrics and adds them to the registry.
    fn register(registry: &mut Registry) -> Self;
}

/// A shared registry of metrics. Clones refer to the same registry.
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
    /// The media type of [`Metrics::text`].
    pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

    /// Returns the group `T`. The first call registers it, and later calls return the same instance.
    pub fn of<T: Instruments>(&self) -> Arc<T> {
        let Registered { registry, instruments } = &mut *self.0.lock();
        instruments.iter().find_map(|any| any.clone().downcast().ok()).unwrap_or_else(|| {
            let registered = Arc::new(T::register(registry));
            instruments.push(registered.clone());
            registered
        })
    }

    /// Renders every metric in Prometheus' text format.
    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to memory cannot fail.
        let _ = prometheus_text::encode(&mut text, &self.0.lock().registry);
        text
    }
}

/// Creates a histogram for durations in seconds, with buckets from a tenth of a millisecond to a minute.
///
/// `kubernetes_buckets` are the bounds of Kubernetes' metric of the same name. They are added so that a dashboard's query
/// for one of those bounds finds it.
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
