//! The stored APIServices, parsed. They say which server answers for each group version.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::{ObjectKey, ResourceId, Revision};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use coracle_store::Record;
use parking_lot::Mutex;

use crate::object::Object;
use crate::storage::Reader;

/// The APIService resource.
pub const API_SERVICES: ResourceId = ResourceId::of("apiregistration.k8s.io", "v1", "apiservices");
/// The collection that stores APIServices.
pub const COLLECTION: &str = "apiservices.apiregistration.k8s.io";
/// The label of an APIService that the server has created. It is `onstart` for a built-in group, and `true` for the
/// group of a CustomResourceDefinition.
pub const AUTOMANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";

/// Where a group version stands in discovery. A higher number comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Priority {
    /// The least priority that the version's group has among the groups.
    pub group: i64,
    /// The version's priority within its group.
    pub version: i64,
}

impl Priority {
    /// The priority of a CustomResourceDefinition's versions.
    pub const CUSTOM: Self = Self { group: 1000, version: 100 };
}

/// The Service behind an APIService, and how its certificate is checked.
#[derive(Debug)]
pub struct ServiceReference {
    /// The Service's namespace and name.
    pub key: ObjectKey,
    /// The Service's own port.
    pub port: u16,
    /// The authorities in base64-encoded PEM, or `None` if any certificate is accepted.
    pub ca_bundle: Option<String>,
}

/// One APIService.
#[derive(Debug)]
pub struct ApiService {
    /// The object as it is stored.
    pub record: Arc<Record>,
    /// The API group, which is empty for the core group.
    pub group: String,
    /// The version within the group.
    pub version: String,
    /// The place in discovery.
    pub priority: Priority,
    /// `None` if this server answers for the group version itself.
    pub service: Option<ServiceReference>,
    /// The condition `Available`, or null.
    pub condition: Value,
}

impl ApiService {
    fn parse(record: Arc<Record>) -> Self {
        let object = Object(record.clone()).value().unwrap_or_default();
        let spec = &object["spec"];
        let service = spec.has("service").then(|| ServiceReference {
            key: ObjectKey::new(spec.text("service.namespace"), spec.text("service.name")),
            port: spec.int("service.port").try_into().unwrap_or_default(),
            ca_bundle: (!spec.flag("insecureSkipTLSVerify")).then(|| spec.text("caBundle").to_owned()),
        });
        let condition = object.list("status.conditions").iter().find(|each| each["type"] == "Available");
        Self {
            record,
            group: spec.text("group").to_owned(),
            version: spec.text("version").to_owned(),
            priority: Priority { group: spec.int("groupPriorityMinimum"), version: spec.int("versionPriority") },
            service,
            condition: condition.cloned().unwrap_or_default(),
        }
    }

    /// Returns the object's name, which is `VERSION.GROUP`.
    pub fn name(&self) -> &str {
        &self.record.key.name
    }

    /// Returns the value of the [`AUTOMANAGED`] label.
    pub fn automanaged(&self) -> Option<&str> {
        self.record.summary.labels.get(AUTOMANAGED).map(String::as_str)
    }

    /// Whether the condition `Available` is true.
    pub fn is_available(&self) -> bool {
        self.condition["status"] == "True"
    }
}

/// Every APIService at one revision.
#[derive(Default)]
pub struct ApiServices {
    /// All of them, by name.
    pub by_name: BTreeMap<String, Arc<ApiService>>,
    /// Those that name a Service.
    pub remote: Vec<Arc<ApiService>>,
}

impl ApiServices {
    /// Returns the APIService of a group version.
    pub fn find(&self, group: &str, version: &str) -> Option<&Arc<ApiService>> {
        self.by_name.get(&format!("{version}.{group}"))
    }

    /// Returns the APIService of a group version, if it names a Service. Every request asks this.
    pub fn find_remote(&self, group: &str, version: &str) -> Option<&Arc<ApiService>> {
        if self.remote.is_empty() {
            return None;
        }
        self.find(group, version).filter(|api| api.service.is_some() && api.group == group && api.version == version)
    }
}

/// Keeps the APIServices parsed. After a change, it parses only those that have changed.
#[derive(Default)]
pub struct ApiServiceCache(Mutex<(Revision, Arc<ApiServices>)>);

impl ApiServiceCache {
    /// Returns the APIServices that are stored now.
    pub fn get(&self, reader: &Reader) -> Arc<ApiServices> {
        let changed_at = reader.changed_at(COLLECTION);
        let (seen, cached) = &mut *self.0.lock();
        if *seen < changed_at {
            let mut services = ApiServices::default();
            for record in reader.all(COLLECTION, None) {
                let known = cached.by_name.get(&record.key.name).filter(|it| it.record.revision == record.revision);
                let service = known.cloned().unwrap_or_else(|| Arc::new(ApiService::parse(record)));
                services.remote.extend(service.service.is_some().then(|| service.clone()));
                services.by_name.insert(service.name().to_owned(), service);
            }
            *seen = changed_at;
            *cached = Arc::new(services);
        }
        cached.clone()
    }
}
