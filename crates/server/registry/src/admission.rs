//! Admission control: the plugins that may change or reject a write, in addition to the validation of its kind.
//!
//! To add a plugin, implement `Plugin` in a new file and add a line to `PLUGINS`.

mod attributes;
mod certificates;
mod claim_status;
mod containers;
mod declared_features;
mod expression;
mod extended_resources;
mod external_ips;
mod hard_anti_affinity;
mod image_pulls;
mod ingress_class;
mod limit_range;
mod match_resources;
mod namespace_lifecycle;
mod namespace_provision;
mod node_restriction;
mod node_selector;
mod node_taint;
mod owner_permissions;
mod plugin;
mod pod_resize;
mod pod_security;
mod policy;
mod priority;
mod reinvocation;
mod resource_quota;
mod rule_index;
mod runtime_class;
mod service_account;
mod storage;
mod toleration_restriction;
mod tolerations;
mod topology_labels;
mod versioned_attributes;
mod webhooks;

use std::sync::{Arc, Weak};

use coracle_api::{Profile, Result};
use coracle_json::Value;

use self::DefaultState::{Off, On};
pub(crate) use self::attributes::{Attributes, Operation};
pub(crate) use self::namespace_provision::NamespaceCreator;
pub(crate) use self::plugin::ClusterView;
use self::plugin::Plugin;
use self::reinvocation::Reinvocation;
use crate::storage::Storage;

/// Every plugin under its Kubernetes name, in the order in which the plugins run.
const PLUGINS: &[(&str, DefaultState, Constructor)] = &[
    ("AlwaysAdmit", Off, |_| Box::new(AlwaysAdmit)),
    ("NamespaceAutoProvision", Off, |inputs| {
        Box::new(namespace_provision::NamespaceAutoProvision { creator: inputs.namespace_creator.clone() })
    }),
    ("NamespaceLifecycle", On, |_| Box::new(namespace_lifecycle::NamespaceLifecycle)),
    ("NamespaceExists", Off, |_| Box::new(namespace_provision::NamespaceExists)),
    ("LimitPodHardAntiAffinityTopology", Off, |_| Box::new(hard_anti_affinity::LimitPodHardAntiAffinityTopology)),
    ("LimitRanger", On, |_| Box::new(limit_range::LimitRanger::default())),
    ("ServiceAccount", On, |_| Box::new(service_account::ServiceAccount)),
    ("NodeRestriction", On, |inputs| {
        Box::new(node_restriction::NodeRestriction { audiences: inputs.audiences.to_vec() })
    }),
    ("TaintNodesByCondition", On, |_| Box::new(node_taint::TaintNodesByCondition)),
    ("AlwaysPullImages", Off, |_| Box::new(image_pulls::AlwaysPullImages)),
    ("PodSecurity", On, |_| Box::new(pod_security::PodSecurity)),
    ("PodNodeSelector", Off, |_| Box::new(node_selector::PodNodeSelector)),
    ("Priority", On, |_| Box::new(priority::Priority::default())),
    ("DefaultTolerationSeconds", On, |inputs| {
        Box::new(tolerations::DefaultTolerationSeconds::new(
            inputs.config.default_not_ready_toleration_seconds,
            inputs.config.default_unreachable_toleration_seconds,
        ))
    }),
    ("PodTolerationRestriction", Off, |_| Box::new(toleration_restriction::PodTolerationRestriction)),
    ("ExtendedResourceToleration", Off, |_| Box::new(extended_resources::ExtendedResourceToleration)),
    ("DefaultStorageClass", On, |_| Box::new(storage::DefaultStorageClass::default())),
    ("StorageObjectInUseProtection", On, |_| Box::new(storage::StorageObjectInUseProtection)),
    ("OwnerReferencesPermissionEnforcement", Off, |_| {
        Box::new(owner_permissions::OwnerReferencesPermissionEnforcement)
    }),
    ("PersistentVolumeClaimResize", On, |_| Box::new(storage::PersistentVolumeClaimResize)),
    ("RuntimeClass", On, |_| Box::new(runtime_class::RuntimeClass)),
    ("CertificateApproval", On, |_| Box::new(certificates::CertificateApproval)),
    ("CertificateSigning", On, |_| Box::new(certificates::CertificateSigning)),
    ("ClusterTrustBundleAttest", On, |_| Box::new(certificates::ClusterTrustBundleAttest)),
    ("CertificateSubjectRestriction", On, |_| Box::new(certificates::CertificateSubjectRestriction)),
    ("DefaultIngressClass", On, |_| Box::new(ingress_class::DefaultIngressClass::default())),
    ("DenyServiceExternalIPs", Off, |_| Box::new(external_ips::DenyServiceExternalIps)),
    ("PodTopologyLabels", On, |_| Box::new(topology_labels::PodTopologyLabels)),
    ("NodeDeclaredFeatureValidator", On, |_| Box::new(declared_features::NodeDeclaredFeatureValidator)),
    ("PodResizeValidator", On, |_| Box::new(pod_resize::PodResizeValidator)),
    ("MutatingAdmissionPolicy", On, |_| Box::new(policy::MutatingAdmissionPolicy::default())),
    ("MutatingAdmissionWebhook", On, |_| Box::new(webhooks::MutatingAdmissionWebhook::default())),
    ("ValidatingAdmissionPolicy", On, |_| Box::new(policy::ValidatingAdmissionPolicy::default())),
    ("ValidatingAdmissionWebhook", On, |_| Box::new(webhooks::ValidatingAdmissionWebhook::default())),
    // This is last because it locks the namespace until the commit, which must not wait for a webhook.
    ("ResourceQuota", On, |inputs| Box::new(resource_quota::ResourceQuotaPlugin::new(inputs.storage.clone()))),
];

/// Whether a plugin runs when no flag names it.
#[derive(PartialEq, Eq)]
enum DefaultState {
    On,
    Off,
}

type Constructor = fn(&PluginInputs) -> Box<dyn Plugin>;

/// The dependencies from which plugins are built. Each plugin keeps only the ones that it needs.
pub(crate) struct PluginInputs<'a> {
    pub(crate) profile: Profile,
    pub(crate) config: &'a AdmissionConfig,
    /// The API server's own token audiences.
    pub(crate) audiences: &'a [String],
    pub(crate) storage: &'a Arc<Storage>,
    pub(crate) namespace_creator: Weak<dyn NamespaceCreator>,
}

/// A plugin that admits everything. It exists so that the admission flags accept its name.
struct AlwaysAdmit;

impl Plugin for AlwaysAdmit {}

/// The names of all plugins, in the order in which they run.
pub fn plugin_names() -> impl Iterator<Item = &'static str> {
    PLUGINS.iter().map(|(name, ..)| *name)
}

/// The settings of admission.
#[derive(Clone, Debug)]
pub struct AdmissionConfig {
    /// Plugins to run in addition to the default ones. A plugin that is also in `disabled_plugins` still runs.
    pub enabled_plugins: Vec<String>,
    /// Default plugins to skip.
    pub disabled_plugins: Vec<String>,
    /// The `tolerationSeconds` for the not-ready taint that a pod gets if it does not tolerate that taint itself.
    pub default_not_ready_toleration_seconds: u32,
    /// The `tolerationSeconds` for the unreachable taint that a pod gets if it does not tolerate that taint itself.
    pub default_unreachable_toleration_seconds: u32,
}

impl AdmissionConfig {
    /// Whether the plugin of this name runs.
    pub(crate) fn enables(&self, plugin: &str) -> bool {
        let is_listed_in = |names: &[String]| names.iter().any(|name| name == plugin);
        let is_default = PLUGINS.iter().any(|(name, default_state, _)| *name == plugin && *default_state == On);
        is_listed_in(&self.enabled_plugins) || (is_default && !is_listed_in(&self.disabled_plugins))
    }
}

/// The chain of the plugins that are enabled.
pub(crate) struct Admission {
    cluster: ClusterView,
    plugins: Vec<Box<dyn Plugin>>,
}

impl Admission {
    pub(crate) fn new(cluster: ClusterView, inputs: &PluginInputs) -> Self {
        let enabled = PLUGINS.iter().filter(|(name, ..)| inputs.config.enables(name));
        // In Kubernetes this check is part of a claim's validation, so it comes first and no flag turns it off.
        let mut plugins: Vec<Box<dyn Plugin>> = vec![Box::new(claim_status::ClaimStatusAuthorization)];
        plugins.extend(enabled.map(|(.., construct)| construct(inputs)));
        plugins.retain(|plugin| plugin.is_active(inputs.profile));
        Self { cluster, plugins }
    }

    /// Returns the plugins that handle this request.
    fn plugins_for<'a>(&'a self, attributes: &Attributes) -> impl Iterator<Item = &'a Box<dyn Plugin>> + use<'a> {
        let is_review = !attributes.request.served.is_stored;
        self.plugins.iter().filter(move |plugin| !is_review || plugin.handles_reviews())
    }

    /// Runs the mutating phase on the object of a request. If a policy or a webhook changes the object, the phase runs a
    /// second time.
    pub(crate) async fn mutate(&self, attributes: &Attributes<'_>, object: &mut Value) -> Result<()> {
        let mut reinvocation = Reinvocation::default();
        loop {
            for plugin in self.plugins_for(attributes) {
                plugin.mutate(&self.cluster, attributes, object)?;
                if let Some(future) = plugin.mutate_async(&self.cluster, attributes, object, &mut reinvocation)? {
                    future.await?;
                }
            }
            if !reinvocation.begin_second_round() {
                return Ok(());
            }
        }
    }

    /// Runs the validating phase on the object as it will be stored.
    pub(crate) async fn validate(&self, attributes: &Attributes<'_>, object: Option<&Value>) -> Result<()> {
        for plugin in self.plugins_for(attributes) {
            plugin.validate(&self.cluster, attributes, object)?;
            if let Some(future) = plugin.validate_async(&self.cluster, attributes, object)? {
                future.await?;
            }
        }
        Ok(())
    }

    /// Runs both phases for a deletion, which has no new object.
    pub(crate) async fn admit_deletion(&self, attributes: &Attributes<'_>) -> Result<()> {
        let mut reinvocation = Reinvocation::default();
        for plugin in self.plugins_for(attributes) {
            if let Some(future) = plugin.mutate_async(&self.cluster, attributes, &mut Value::Null, &mut reinvocation)? {
                future.await?;
            }
        }
        self.validate(attributes, None).await
    }
}
