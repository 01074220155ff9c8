//! Admission: the plugins that may change or refuse a write, whatever its kind's own rules say.
//!
//! To add a plugin, implement `Plugin` in a new file and add a line to `PLUGINS`.

mod certificates;
mod containers;
mod criteria;
mod expression;
mod extended_resources;
mod external_ips;
mod hard_anti_affinity;
mod image_pulls;
mod ingress_class;
mod limit_range;
mod namespace_lifecycle;
mod namespace_provision;
mod node_restriction;
mod node_selector;
mod node_taint;
mod owner_permissions;
mod plugin;
mod pod_security;
mod policy;
mod priority;
mod resource_quota;
mod review;
mod runtime_class;
mod service_account;
mod storage;
mod subject;
mod toleration_restriction;
mod tolerations;
mod webhooks;

use std::sync::{Arc, Weak};

use coracle_api::Result;
use coracle_json::Value;

use self::ByDefault::{Off, On};
pub(crate) use self::namespace_provision::NamespaceCreator;
pub(crate) use self::plugin::ClusterView;
use self::plugin::Plugin;
pub(crate) use self::review::{Operation, Review};
use crate::storage::Storage;

/// Every plugin, in the order in which they run, under the name that Kubernetes gives it.
const PLUGINS: &[(&str, ByDefault, Constructor)] = &[
    ("AlwaysAdmit", Off, |_| Box::new(AlwaysAdmit)),
    ("NamespaceAutoProvision", Off, |inputs| {
        Box::new(namespace_provision::NamespaceAutoProvision { creator: inputs.namespace_creator.clone() })
    }),
    ("NamespaceLifecycle", On, |_| Box::new(namespace_lifecycle::NamespaceLifecycle)),
    ("NamespaceExists", Off, |_| Box::new(namespace_provision::NamespaceExists)),
    ("LimitPodHardAntiAffinityTopology", Off, |_| Box::new(hard_anti_affinity::LimitPodHardAntiAffinityTopology)),
    ("LimitRanger", On, |_| Box::new(limit_range::LimitRanger)),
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
        Box::new(tolerations::DefaultTolerationSeconds {
            not_ready_seconds: inputs.config.default_not_ready_toleration_seconds,
            unreachable_seconds: inputs.config.default_unreachable_toleration_seconds,
        })
    }),
    ("PodTolerationRestriction", Off, |_| Box::new(toleration_restriction::PodTolerationRestriction)),
    ("ExtendedResourceToleration", Off, |_| Box::new(extended_resources::ExtendedResourceToleration)),
    ("DefaultStorageClass", On, |_| Box::new(storage::DefaultStorageClass)),
    ("StorageObjectInUseProtection", On, |_| Box::new(storage::StorageObjectInUseProtection)),
    ("OwnerReferencesPermissionEnforcement", Off, |_| {
        Box::new(owner_permissions::OwnerReferencesPermissionEnforcement)
    }),
    ("PersistentVolumeClaimResize", On, |_| Box::new(storage::PersistentVolumeClaimResize)),
    ("RuntimeClass", On, |_| Box::new(runtime_class::RuntimeClass)),
    ("CertificateApproval", On, |_| Box::new(certificates::CertificateApproval)),
    ("CertificateSigning", On, |_| Box::new(certificates::CertificateSigning)),
    ("CertificateSubjectRestriction", On, |_| Box::new(certificates::CertificateSubjectRestriction)),
    ("DefaultIngressClass", On, |_| Box::new(ingress_class::DefaultIngressClass)),
    ("DenyServiceExternalIPs", Off, |_| Box::new(external_ips::DenyServiceExternalIps)),
    ("MutatingAdmissionWebhook", On, |_| Box::new(webhooks::MutatingAdmissionWebhook::default())),
    ("ValidatingAdmissionPolicy", On, |_| Box::new(policy::ValidatingAdmissionPolicy::default())),
    ("ValidatingAdmissionWebhook", On, |_| Box::new(webhooks::ValidatingAdmissionWebhook::default())),
    // This is last because it locks the namespace until the commit, which must not wait for a webhook.
    ("ResourceQuota", On, |inputs| Box::new(resource_quota::ResourceQuotaPlugin::new(inputs.storage.clone()))),
];

/// Whether a plugin runs when no flag names it.
#[derive(PartialEq, Eq)]
enum ByDefault {
    On,
    Off,
}

type Constructor = fn(&PluginInputs) -> Box<dyn Plugin>;

/// What plugins are built from. Each keeps only the part that it needs.
pub(crate) struct PluginInputs<'a> {
    pub(crate) config: &'a AdmissionConfig,
    /// The API server's own token audiences.
    pub(crate) audiences: &'a [String],
    pub(crate) storage: &'a Arc<Storage>,
    pub(crate) namespace_creator: Weak<dyn NamespaceCreator>,
}

/// Admits everything. It exists so that its name is accepted.
struct AlwaysAdmit;

impl Plugin for AlwaysAdmit {}

/// The names of all plugins, in the order in which they run.
pub fn plugin_names() -> impl Iterator<Item = &'static str> {
    PLUGINS.iter().map(|(name, ..)| *name)
}

/// The settings of admission.
#[derive(Clone, Debug)]
pub struct AdmissionConfig {
    /// Plugins to run besides the default ones. This wins over `disabled_plugins`.
    pub enabled_plugins: Vec<String>,
    /// Default plugins to skip.
    pub disabled_plugins: Vec<String>,
    /// How long a pod that does not say otherwise stays on a node that is not ready.
    pub default_not_ready_toleration_seconds: u32,
    /// How long a pod that does not say otherwise stays on a node that is unreachable.
    pub default_unreachable_toleration_seconds: u32,
}

impl AdmissionConfig {
    /// Whether the plugin of this name runs.
    pub(crate) fn enables(&self, plugin: &str) -> bool {
        let is_among = |names: &[String]| names.iter().any(|name| name == plugin);
        let is_default = PLUGINS.iter().any(|(name, by_default, _)| *name == plugin && *by_default == On);
        is_among(&self.enabled_plugins) || (is_default && !is_among(&self.disabled_plugins))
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
        Self { cluster, plugins: enabled.map(|(.., construct)| construct(inputs)).collect() }
    }

    /// The plugins that are asked about this request.
    fn plugins_for<'a>(&'a self, review: &Review) -> impl Iterator<Item = &'a Box<dyn Plugin>> + use<'a> {
        let is_review = !review.request.served.is_stored;
        self.plugins.iter().filter(move |plugin| !is_review || plugin.handles_reviews())
    }

    /// Runs the mutating phase on the object of a request.
    pub(crate) async fn mutate(&self, review: &Review<'_>, object: &mut Value) -> Result<()> {
        let cluster = &self.cluster;
        let reinvoke =
            |object: &mut Value| self.plugins_for(review).try_for_each(|plugin| plugin.mutate(cluster, review, object));
        for plugin in self.plugins_for(review) {
            plugin.mutate(cluster, review, object)?;
            if let Some(deferred) = plugin.mutate_async(cluster, review, object, &reinvoke)? {
                deferred.await?;
            }
        }
        Ok(())
    }

    /// Runs the validating phase on the object as it will be stored.
    pub(crate) async fn validate(&self, review: &Review<'_>, object: Option<&Value>) -> Result<()> {
        for plugin in self.plugins_for(review) {
            plugin.validate(&self.cluster, review, object)?;
            if let Some(deferred) = plugin.validate_async(&self.cluster, review, object)? {
                deferred.await?;
            }
        }
        Ok(())
    }

    /// Runs both phases for a deletion, which has no new object.
    pub(crate) async fn admit_deletion(&self, review: &Review<'_>) -> Result<()> {
        for plugin in self.plugins_for(review) {
            if let Some(deferred) = plugin.mutate_async(&self.cluster, review, &mut Value::Null, &|_| Ok(()))? {
                deferred.await?;
            }
        }
        self.validate(review, None).await
    }
}
