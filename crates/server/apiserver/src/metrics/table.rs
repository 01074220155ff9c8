//! Requests and watches by route. A label set is made once, and then found from borrowed names.

use std::fmt;
use std::time::Duration;

use coracle_api::ResourceId;
use coracle_metrics::latency_histogram;
use coracle_registry::attributes::{Target, Verb};
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

/// Only routes that are served get a row. This bounds them when definitions come and go.
const MAX_ROWS: usize = 2000;
const KUBERNETES_BUCKETS: [f64; 14] = [0.2, 0.4, 0.6, 0.8, 1.25, 1.5, 2.0, 3.0, 4.0, 6.0, 8.0, 15.0, 20.0, 45.0];

/// The first takes every request that has no row of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Row(usize);

#[derive(Clone, Debug)]
struct Route {
    verb: &'static str,
    resource: ResourceId,
    subresource: String,
    scope: &'static str,
    latency: Histogram,
    codes: Vec<(u16, u64)>,
}

impl Route {
    fn new(verb: &'static str, resource: ResourceId, subresource: &str, scope: &'static str) -> Self {
        let subresource = subresource.to_owned();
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
struct OfResource {
    rows: Vec<Row>,
    watches: Option<Gauge>,
}

#[derive(Clone, Debug)]
struct Contents {
    routes: Vec<Route>,
    resources: foldhash::HashMap<ResourceId, OfResource>,
    other_watches: Gauge,
}

#[derive(Debug)]
pub(super) struct Table(Mutex<Contents>);

const NO_RESOURCE: ResourceId = ResourceId::of("", "", "");

impl Default for Table {
    fn default() -> Self {
        let routes = vec![Route::new("", NO_RESOURCE, "", "")];
        Self(Mutex::new(Contents { routes, resources: Default::default(), other_watches: Gauge::default() }))
    }
}

/// The verb and the scope, as Kubernetes' metrics spell them.
fn manner(verb: Verb, target: &Target) -> (&'static str, &'static str) {
    let wide = if target.key.namespace.is_empty() { "cluster" } else { "namespace" };
    match verb {
        Verb::Get => ("GET", "resource"),
        Verb::Create => ("POST", "resource"),
        Verb::Update => ("PUT", "resource"),
        Verb::Patch => ("PATCH", "resource"),
        Verb::Delete => ("DELETE", "resource"),
        Verb::DeleteCollection => ("DELETE", wide),
        Verb::List => ("LIST", wide),
        Verb::Watch => ("WATCH", wide),
    }
}

impl Table {
    pub(super) fn row(&self, verb: Verb, target: &Target, is_served: impl FnOnce() -> bool) -> Row {
        let (verb, scope) = manner(verb, target);
        let Contents { routes, resources, .. } = &mut *self.0.lock();
        let known = resources.get(&target.resource).into_iter().flat_map(|of| &of.rows).copied().find(|row| {
            let route = &routes[row.0];
            route.verb == verb && route.scope == scope && route.subresource == target.subresource
        });
        known.unwrap_or_else(|| {
            if routes.len() >= MAX_ROWS || !is_served() {
                return Row::default();
            }
            let row = Row(routes.len());
            routes.push(Route::new(verb, target.resource.clone(), &target.subresource, scope));
            resources.entry(target.resource.clone()).or_default().rows.push(row);
            row
        })
    }

    pub(super) fn record(&self, row: Row, code: u16, took: Duration) {
        let route = &mut self.0.lock().routes[row.0];
        route.latency.observe(took.as_secs_f64());
        match route.codes.iter_mut().find(|(seen, _)| *seen == code) {
            Some((_, count)) => *count += 1,
            None => route.codes.push((code, 1)),
        }
    }

    pub(super) fn watches(&self, resource: &ResourceId) -> Gauge {
        let Contents { resources, other_watches, .. } = &mut *self.0.lock();
        resources.get_mut(resource).map_or(other_watches, |of| of.watches.get_or_insert_default()).clone()
    }
}

impl Collector for Table {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        // From a copy, so that no request waits for a scrape.
        let Contents { routes, resources, other_watches } = self.0.lock().clone();

        let help = "Requests that were answered.";
        let mut totals = encoder.encode_descriptor("apiserver_request", help, None, MetricType::Counter)?;
        for route in &routes {
            for (code, count) in &route.codes {
                let labels = (route.labels(), [("code", *code)]);
                ConstCounter::new(*count).encode(totals.encode_family(&labels)?)?;
            }
        }

        let (name, help) = ("apiserver_request_duration_seconds", "How long a request took to answer.");
        let mut durations = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for route in &routes {
            route.latency.encode(durations.encode_family(&route.labels())?)?;
        }

        let (name, help) = ("apiserver_longrunning_requests", "Watches that are open.");
        let mut open = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        let watched = resources.iter().filter_map(|(resource, of)| Some((resource, of.watches.as_ref()?)));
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
