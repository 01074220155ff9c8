//! Kind-specific behaviour that needs more than the object itself, such as the allocation of a Service's addresses.
//!
//! The verbs do not refer to any kind. They look up its [`KindHooks`] here. A rule that needs only the object belongs
//! in the kind's strategy, in `coracle-kinds`.

mod certificate_request;
mod component_status;
mod definition;
mod kind_hooks;
mod namespace;
mod network_policy;
mod pod_certificate_request;
mod propagation;
mod rbac;
mod resource_claim;
mod secret;
mod service;

use std::ops::RangeInclusive;
use std::sync::Arc;

use coracle_objects::IpRanges;
use foldhash::HashMap;

use self::certificate_request::CertificateRequestHooks;
pub(crate) use self::component_status::ComponentStatuses;
use self::definition::{CustomResourceHooks, DefinitionHooks};
pub(crate) use self::kind_hooks::{KindHooks, Propagation};
use self::namespace::NamespaceHooks;
use self::network_policy::NetworkPolicyHooks;
use self::pod_certificate_request::PodCertificateRequestHooks;
use self::propagation::{EventHooks, JobHooks, ReplicationControllerHooks};
use self::rbac::RbacHooks;
use self::resource_claim::ResourceClaimHooks;
use self::secret::SecretHooks;
pub(crate) use self::service::AddressProgress;
use self::service::ServiceHooks;
use crate::authn::Authenticator;
use crate::authz::{Authorizer, policy};
use crate::catalog::Catalog;
use crate::request::Request;
use crate::storage::Reader;

/// The dependencies from which hooks are built. Each hook keeps only the ones that it needs.
pub(crate) struct HookInputs<'a> {
    pub(crate) reader: &'a Reader,
    pub(crate) catalog: &'a Arc<Catalog>,
    pub(crate) authorizer: &'a Arc<Authorizer>,
    pub(crate) component_statuses: &'a Arc<ComponentStatuses>,
    pub(crate) authenticator: &'a Arc<Authenticator>,
    pub(crate) address_progress: &'a AddressProgress,
    pub(crate) service_cluster_ip_range: IpRanges,
    pub(crate) service_node_port_range: RangeInclusive<u16>,
}

/// The hooks of every kind.
pub(crate) struct Hooks {
    by_collection: HashMap<&'static str, Arc<dyn KindHooks>>,
    custom_resources: CustomResourceHooks,
}

/// The hooks of a kind that needs none.
struct NoHooks;

impl KindHooks for NoHooks {}

impl Hooks {
    pub(crate) fn new(inputs: HookInputs) -> Self {
        let HookInputs { reader, catalog, authorizer, .. } = inputs;
        let services = ServiceHooks::new(
            reader.clone(),
            inputs.service_cluster_ip_range,
            inputs.service_node_port_range,
            inputs.address_progress.clone(),
        );
        let resource_claims = Arc::new(ResourceClaimHooks { reader: reader.clone() });
        let mut table: Vec<(&str, Arc<dyn KindHooks>)> = vec![
            ("certificatesigningrequests.certificates.k8s.io", Arc::new(CertificateRequestHooks)),
            ("componentstatuses", inputs.component_statuses.clone()),
            ("customresourcedefinitions.apiextensions.k8s.io", Arc::new(DefinitionHooks { catalog: catalog.clone() })),
            ("events", Arc::new(EventHooks)),
            ("jobs.batch", Arc::new(JobHooks)),
            ("namespaces", Arc::new(NamespaceHooks)),
            ("networkpolicies.networking.k8s.io", Arc::new(NetworkPolicyHooks::new(reader.clone()))),
            (
                "podcertificaterequests.certificates.k8s.io",
                Arc::new(PodCertificateRequestHooks { authorizer: authorizer.clone() }),
            ),
            ("replicationcontrollers", Arc::new(ReplicationControllerHooks)),
            ("resourceclaims.resource.k8s.io", resource_claims.clone()),
            ("resourceclaimtemplates.resource.k8s.io", resource_claims),
            ("secrets", Arc::new(SecretHooks { authenticator: inputs.authenticator.clone() })),
            ("servicecidrs.networking.k8s.io", Arc::new(services.for_service_cidrs())),
            ("services", Arc::new(services)),
        ];
        let rbac: Arc<dyn KindHooks> = Arc::new(RbacHooks { authorizer: authorizer.clone(), reader: reader.clone() });
        table.extend(policy::COLLECTIONS.map(|collection| (collection, rbac.clone())));
        Self {
            by_collection: table.into_iter().collect(),
            custom_resources: CustomResourceHooks { catalog: catalog.clone() },
        }
    }

    /// The hooks of the kind that a request is about.
    pub(crate) fn for_request(&self, request: &Request) -> &dyn KindHooks {
        if request.kind().custom {
            return &self.custom_resources;
        }
        self.by_collection.get(&*request.served.collection).map_or(&NoHooks, Arc::as_ref)
    }
}

#[cfg(test)]
mod tests {
    use coracle_store::Store;

    use super::*;

    #[test]
    fn every_hook_belongs_to_a_collection_that_is_served() {
        let reader = Reader::new(Store::memory(Default::default()));
        let profile = coracle_api::Profile::parse(coracle_api::Version::V1_36, "AllBeta=true", "api/beta=true");
        let catalog = Arc::new(Catalog::builtin(profile.unwrap()));
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, b"key");
        let authenticator = Authenticator::new(Default::default(), key, reader.clone(), coracle_api::Clock::system());
        let hooks = Hooks::new(HookInputs {
            reader: &reader,
            catalog: &catalog,
            authorizer: &Arc::new(Authorizer::new(reader.clone(), true)),
            component_statuses: &Arc::default(),
            authenticator: &Arc::new(authenticator.unwrap()),
            address_progress: &AddressProgress::default(),
            service_cluster_ip_range: "10.96.0.0/16".parse().unwrap(),
            service_node_port_range: 30000..=32767,
        });
        let kinds = catalog.snapshot();
        for collection in hooks.by_collection.keys() {
            assert!(kinds.all().any(|served| *served.collection == **collection), "{collection}");
        }
    }
}
