//! Counts requests and watches by route. Each label set is allocated once, so that counting a request allocates
//! nothing.

use std::fmt;
use std::time::Duration;

use coracle_api::ResourceId;
use coracle_json::Text;
use coracle_metrics::latency_histogram;
use coracle_registry::attributes::{Target, Verb};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

/// The limit on rows. Rows are never removed, so they would otherwise grow without bound as CRDs are created and
/// deleted.
const MAX_ROWS: usize = 2000;
const KUBERNETES_BUCKETS: [f64; 14] = [0.2, 0.4, 0.6, 0.8, 1.25, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0, 15.0, 20.0, 45.0];

/// The index of a route in the table. The default row counts every request that has no row of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Row(usize);

#[derive(Clone, Debug)]
struct RouteMetrics {
    verb: &'static str,
    resource: ResourceId,
    subresource: Text,
    scope: &'static str,
    latency: Histogram,
    codes: Vec<(u16, u64)>,
}

impl RouteMetrics {
    fn new(verb: &'static str, resource: ResourceId, subresource: &str, scope: &'static str) -> Self {
        let subresource = subresource.into();
        Self { verb, resource, subresource, scope, latency: latency_histogram(KUBERNETES_BUCKETS), codes: Vec::new() }
    }

    fn labels(&self) -> Vec<(&'static str, &str)> {
        let mut labels = labels(self.verb, &self.resource);
        labels.extend([("subresource", self.subresource.as_str()), ("scope", self.scope)]);
        labels
    }
}

fn labels<'a>(verb: &'a str, resource: &'a ResourceId) -> Vec<(&'static str, &'a str)> {
    vec![("verb", verb), ("group", &resource.group), ("version", &resource.version), ("resource", &resource.plural)]
}

#[derive(Clone, Debug, Default)]
struct ResourceMetrics {
    rows: Vec<Row>,
    watches: Option<Gauge>,
}

#[derive(Clone, Debug)]
struct TableState {
    routes: Vec<RouteMetrics>,
    resources: foldhash::HashMap<ResourceId, ResourceMetrics>,
    other_watches: Gauge,
}

/// The request and watch metrics of every route.
#[derive(Debug)]
pub(super) struct Table(Mutex<TableState>);

const NO_RESOURCE: ResourceId = ResourceId::of("", "", "");

impl Default for Table {
    fn default() -> Self {
        let routes = vec![RouteMetrics::new("", NO_RESOURCE, "", "")];
        Self(Mutex::new(TableState { routes, resources: Default::default(), other_watches: Gauge::default() }))
    }
}

/// Returns the `verb` and `scope` labels, with the values that Kubernetes' metrics use.
fn verb_and_scope(verb: Verb, target: &Target) -> (&'static str, &'static str) {
    let collection_scope = if target.key.namespace.is_empty() { "cluster" } else { "namespace" };
    match verb {
        Verb::Get => ("GET", "resource"),
        Verb::Create => ("POST", "resource"),
        Verb::Update => ("PUT", "resource"),
        Verb::Patch => ("PATCH", "resource"),
        Verb::Delete => ("DELETE", "resource"),
        Verb::DeleteCollection => ("DELETE", collection_scope),
        Verb::List => ("LIST", collection_scope),
        Verb::Watch => ("WATCH", collection_scope),
    }
}

impl Table {
    /// Finds or adds the row of a route. `is_served` is called only if the route has no row yet.
    pub(super) fn row(&self, verb: Verb, target: &Target, is_served: impl FnOnce() -> bool) -> Row {
        let (verb, scope) = verb_and_scope(verb, target);
        let TableState { routes, resources, .. } = &mut *self.0.lock();
        let existing =
            resources.get(&target.resource).into_iter().flat_map(|metrics| &metrics.rows).copied().find(|row| {
                let route = &routes[row.0];
                route.verb == verb && route.scope == scope && route.subresource == target.subresource
            });
        existing.unwrap_or_else(|| {
            if routes.len() >= MAX_ROWS || !is_served() {
                return Row::default();
            }
            let row = Row(routes.len());
            routes.push(RouteMetrics::new(verb, target.resource.clone(), &target.subresource, scope));
            resources.entry(target.resource.clone()).or_default().rows.push(row);
            row
        })
    }

    /// Counts one finished request.
    pub(super) fn record(&self, row: Row, code: u16, elapsed: Duration) {
        let route = &mut self.0.lock().routes[row.0];
        route.latency.observe(elapsed.as_secs_f64());
        match route.codes.iter_mut().find(|(seen, _)| *seen == code) {
            Some((_, count)) => *count += 1,
            None => route.codes.push((code, 1)),
        }
    }

    /// Returns the gauge of open watches on a resource.
    pub(super) fn watches(&self, resource: &ResourceId) -> Gauge {
        let TableState { resources, other_watches, .. } = &mut *self.0.lock();
        resources.get_mut(resource).map_or(other_watches, |metrics| metrics.watches.get_or_insert_default()).clone()
    }
}

impl Collector for Table {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        // Encode a copy, so that requests do not wait for the lock during a scrape.
        let TableState { routes, resources, other_watches } = self.0.lock().clone();

        let help = "Requests that were answered.";
        let mut totals = encoder.encode_descriptor("apiserver_request", help, None, MetricType::Counter)?;
        for route in &routes {
            for (code, count) in &route.codes {
                let labels = (route.labels(), [("code", *code)]);
                ConstCounter::new(*count).encode(totals.encode_family(&labels)?)?;
            }
        }

        let name = "apiserver_request_duration_seconds";
        let help = "How long a request took to answer.";
        let mut durations = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for route in &routes {
            route.latency.encode(durations.encode_family(&route.labels())?)?;
        }

        let name = "apiserver_longrunning_requests";
        let help = "Watches that are open.";
        let mut open = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        let watched = resources.iter().filter_map(|(resource, metrics)| Some((resource, metrics.watches.as_ref()?)));
        for (resource, watches) in watched.chain([(&NO_RESOURCE, &other_watches)]) {
            watches.encode(open.encode_family(&labels("WATCH", resource))?)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn routes_past_the_limit_share_one_row_and_the_others_keep_theirs() {
        let table = Table::default();
        let row = |number: usize| {
            let target = Target::collection(ResourceId::new("example.com", "v1", format!("r{number}")), "");
            table.row(Verb::List, &target, || true)
        };
        let rows: Vec<Row> = (1..=MAX_ROWS).map(row).collect();
        assert_eq!((rows[0], rows[MAX_ROWS - 1], row(1)), (Row(1), Row::default(), Row(1)));
        assert_eq!(table.0.lock().resources.len(), MAX_ROWS - 1);
    }
}
