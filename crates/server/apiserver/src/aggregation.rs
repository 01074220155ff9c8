//! Aggregation: decides which server answers for a group version, and keeps each APIService's condition current.

mod availability;
mod extension_client;
mod front_proxy;
mod groups;
mod remote_discovery;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::Clock;
use coracle_api::selector::{FieldSelector, FieldTerm};
use coracle_json::Value;
use coracle_registry::Registry;
use coracle_registry::api_services::{ApiService, ApiServiceCache, ApiServices, COLLECTION, ServiceReference};
use coracle_registry::catalog::Kinds;
use coracle_registry::controllers::local_api_services::{self, set_availability};
use coracle_store::{Filter, Replica, WatchEnd};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::availability::has_simulated_server;
use self::availability::{ENDPOINT_SLICES, SERVICE_LABEL};
pub(crate) use self::extension_client::ExtensionClient;
pub(crate) use self::front_proxy::FrontProxy;
pub(crate) use self::groups::Group;
use self::groups::REGISTRATION_GROUP;
pub(crate) use self::remote_discovery::{AGGREGATED_DISCOVERY, version_in};
use crate::resource_metrics;
use crate::task;

/// How often a server that answers is checked again. These checks are on real time, like other network timeouts.
const RECHECK_INTERVAL: Duration = Duration::from_secs(30);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(20);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

/// What answers for a group version that is not in the catalog, or that an APIService has taken from it.
pub(crate) enum Destination {
    /// The Service that this APIService names.
    Extension(Arc<ApiService>),
    /// This server's own `metrics.k8s.io`.
    ResourceMetrics,
}

/// What the last check of an APIService found.
enum Finding {
    /// The server answers, and has these resources.
    Resources(Value),
    /// The APIService is that of a metrics server whose pods are simulated. Coracle answers in its place, so that a
    /// chart which installs one does not break the API that it is meant to provide.
    SimulatedMetricsServer,
}

/// The state of aggregation in one API server.
pub(crate) struct Aggregator {
    registry: Arc<Registry>,
    pub(crate) client: ExtensionClient,
    cache: ApiServiceCache,
    /// By the APIService's uid. One that has no entry does not answer, or has not been checked yet.
    findings: Mutex<HashMap<String, Finding>>,
}

impl Aggregator {
    pub(crate) fn new(registry: Arc<Registry>, client: ExtensionClient) -> Self {
        Self { registry, client, cache: ApiServiceCache::default(), findings: Mutex::default() }
    }

    /// Returns the APIServices that are stored now.
    pub(crate) fn api_services(&self) -> Arc<ApiServices> {
        self.cache.get(self.registry.reader())
    }

    /// Whether any APIService names a Service.
    pub(crate) fn has_extensions(&self) -> bool {
        !self.api_services().remote.is_empty()
    }

    /// Returns what answers for a group version, or `None` if the catalog does.
    pub(crate) fn destination(&self, group: &str, version: &str) -> Option<Destination> {
        // Without these two groups, nobody could delete the APIService that has taken them.
        if group.is_empty() || group == REGISTRATION_GROUP {
            return None;
        }
        let services = self.api_services();
        let Some(api) = services.find_remote(group, version) else {
            let is_own = resource_metrics::is_api(group, version)
                && self.serves_own_metrics(&self.registry.catalog().snapshot(), &services);
            return is_own.then_some(Destination::ResourceMetrics);
        };
        Some(match self.findings.lock().get(&api.record.summary.uid) {
            Some(Finding::SimulatedMetricsServer) => Destination::ResourceMetrics,
            _ => Destination::Extension(api.clone()),
        })
    }

    /// Whether `metrics.k8s.io` is served without an APIService. No object is stored for it, because Helm would refuse
    /// to install a metrics server over that object.
    fn serves_own_metrics(&self, kinds: &Kinds, services: &ApiServices) -> bool {
        services.find(resource_metrics::GROUP, resource_metrics::VERSION).is_none()
            && kinds.all().all(|served| served.kind.resource.group != resource_metrics::GROUP)
            && resource_metrics::has_agent(self.registry.reader())
    }

    /// Returns every group but the core group, in the order of discovery.
    pub(crate) fn groups<'a>(&self, kinds: &'a Kinds, services: &'a ApiServices) -> Vec<Group<'a>> {
        let metrics = (resource_metrics::GROUP, resource_metrics::VERSION, resource_metrics::PRIORITY);
        groups::merge(kinds, services, self.serves_own_metrics(kinds, services).then_some(metrics))
    }

    /// Returns a destination's resources in the form of aggregated discovery, or `None` if its server does not answer.
    pub(crate) fn resources(&self, destination: &Destination) -> Option<Value> {
        let Destination::Extension(api) = destination else {
            return Some(remote_discovery::from_legacy(&resource_metrics::resource_list()));
        };
        match self.findings.lock().get(&api.record.summary.uid) {
            Some(Finding::Resources(resources)) => Some(resources.clone()),
            _ => None,
        }
    }

    /// Maintains the APIServices. Of several servers, only the leader does, because only it can reach pods.
    pub(crate) async fn run(self: Arc<Self>, replica: Option<Arc<dyn Replica>>) {
        let maintain =
            || futures::future::join(local_api_services::run(&self.registry, &self.cache), self.monitor_all());
        let Some(replica) = replica else {
            maintain().await;
            return;
        };
        loop {
            let term = replica.elected().await;
            term.ended.run_until_cancelled(maintain()).await;
            self.findings.lock().clear();
            term.ended.cancelled().await;
        }
    }

    /// Keeps one task for each APIService that names a Service.
    async fn monitor_all(self: &Arc<Self>) {
        let watch = || self.registry.reader().list_and_watch(COLLECTION, Filter::default()).1;
        let mut changes = watch();
        let mut monitors: HashMap<String, AbortOnDropHandle<()>> = HashMap::new();
        loop {
            while changes.try_next().is_some() {}
            let services = self.api_services();
            let remote: HashSet<&String> = services.remote.iter().map(|api| &api.record.summary.uid).collect();
            monitors.retain(|uid, monitor| remote.contains(uid) && !monitor.is_finished());
            self.findings.lock().retain(|uid, _| remote.contains(uid));
            for uid in remote {
                let spawn = || AbortOnDropHandle::new(task::spawn(self.clone().monitor(uid.clone())));
                monitors.entry(uid.clone()).or_insert_with(spawn);
            }
            match changes.next().await {
                Ok(_) => {}
                Err(WatchEnd::Lagged) => changes = watch(),
                Err(WatchEnd::Closed) => return,
            }
        }
    }

    /// Checks one APIService from time to time, and whenever it, its Service or the Service's endpoints change.
    async fn monitor(self: Arc<Self>, uid: String) {
        let mut reported = HashSet::new();
        loop {
            let services = self.api_services();
            let Some(api) = services.remote.iter().find(|api| api.record.summary.uid == uid) else { return };
            let Some(service) = &api.service else { return };
            let checks = async {
                let mut retry_delay = MIN_RETRY_DELAY;
                loop {
                    let is_healthy = self.check(api, service, &mut reported).await;
                    Clock::system().sleep(if is_healthy { RECHECK_INTERVAL } else { retry_delay }).await;
                    retry_delay = (retry_delay * 2).min(MAX_RETRY_DELAY);
                }
            };
            tokio::select! {
                biased;
                is_open = self.changed(api, service) => if !is_open { return },
                () = checks => {}
            }
        }
    }

    /// Waits for a change to an APIService, its Service or its endpoints. Returns false if the store has closed.
    async fn changed(&self, api: &ApiService, service: &ServiceReference) -> bool {
        let reader = self.registry.reader();
        let named = |name: &str| {
            FieldSelector(vec![FieldTerm { field: "metadata.name".to_owned(), value: name.to_owned(), equal: true }])
        };
        let in_namespace = Filter { namespace: Some(service.key.namespace.clone()), ..Filter::default() };
        let labels = coracle_api::Labels::from([(SERVICE_LABEL.to_owned(), service.key.name.clone())]).into();
        let (own, mut own_changes) =
            reader.list_and_watch(COLLECTION, Filter { fields: named(api.name()), ..Filter::default() });
        let (_, mut service_changes) =
            reader.list_and_watch("services", Filter { fields: named(&service.key.name), ..in_namespace.clone() });
        let (_, mut endpoint_changes) = reader.list_and_watch(ENDPOINT_SLICES, Filter { labels, ..in_namespace });
        if own.items.first().map(|record| record.revision) != Some(api.record.revision) {
            return true;
        }
        let change = tokio::select! {
            change = own_changes.next() => change,
            change = service_changes.next() => change,
            change = endpoint_changes.next() => change,
        };
        !matches!(change, Err(WatchEnd::Closed))
    }

    /// Updates an APIService's finding, and then its condition. Returns whether all is well.
    ///
    /// `reported` has the messages that were written since the reason last changed. None is written twice, because
    /// endpoints that take turns and fail differently would otherwise cause writes for ever.
    async fn check(&self, api: &ApiService, service: &ServiceReference, reported: &mut HashSet<String>) -> bool {
        let is_metrics = resource_metrics::is_api(&api.group, &api.version);
        let (finding, failure) = match availability::check(self.registry.reader(), &self.client, api, service).await {
            Ok(()) => {
                let resources = remote_discovery::fetch(&self.client, api, service).await.inspect_err(|error| {
                    tracing::debug!(api_service = api.name(), error = format!("{error:#}"), "cannot read discovery");
                });
                (resources.ok().map(Finding::Resources), None)
            }
            Err(failure) if failure.is_simulated && is_metrics => (Some(Finding::SimulatedMetricsServer), None),
            Err(failure) => (None, Some(failure)),
        };
        let (reason, message) = match (&failure, &finding) {
            (Some(failure), _) => (failure.reason, failure.message.as_str()),
            (None, Some(Finding::SimulatedMetricsServer)) => ("Passed", "Coracle answers for the simulated pods"),
            (None, _) => ("Passed", "all checks passed"),
        };
        let is_healthy = matches!(finding, Some(Finding::Resources(_)));
        let uid = api.record.summary.uid.clone();
        match finding {
            Some(finding) => self.findings.lock().insert(uid, finding),
            None => self.findings.lock().remove(&uid),
        };
        let has_same_state = api.condition["reason"] == reason
            && api.is_available() == failure.is_none()
            && has_simulated_server(api) == failure.as_ref().is_some_and(|failure| failure.is_simulated);
        if !has_same_state {
            reported.clear();
        }
        let is_repeated = !reported.insert(message.to_owned());
        if has_same_state && (is_repeated || api.condition["message"] == message) {
            return is_healthy;
        }
        set_availability(&self.registry, api, failure.is_none(), reason, message).await.is_ok() && is_healthy
    }
}
