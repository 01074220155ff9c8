//! Admission: the steps that may change or refuse a write, whatever its kind's own rules say.

mod certificates;
mod criteria;
mod expression;
mod extended_resources;
mod external_ips;
mod hard_anti_affinity;
mod image_pulls;
mod ingress_class;
mod limit_range;
pub(crate) mod namespace_lifecycle;
mod namespace_provision;
mod node_restriction;
mod node_selector;
mod node_taint;
mod owner_permissions;
mod pod_security;
mod policy;
mod priority;
mod reviews;
mod runtime_class;
mod service_account;
mod storage;
mod subject;
mod toleration_restriction;
mod tolerations;
mod webhooks;

use clap::builder::PossibleValuesParser;
use coracle_api::{ObjectKey, ResourceId, Result, Status};
use coracle_json::Value;

use crate::Config;
use crate::derived::Derived;
use crate::metadata::Metadata;
use crate::registry::{DeleteOptions, NAMESPACES, Registry, Request, WriteOptions};

/// In the order in which they run, under the names that Kubernetes gives them.
const STEPS: &[Step] = &[
    Step { name: "AlwaysAdmit", ..Step::OPTIONAL },
    namespace_provision::AUTOMATIC,
    namespace_lifecycle::STEP,
    namespace_provision::EXISTS,
    hard_anti_affinity::STEP,
    limit_range::STEP,
    service_account::STEP,
    node_restriction::STEP,
    node_taint::STEP,
    image_pulls::STEP,
    pod_security::STEP,
    node_selector::STEP,
    priority::STEP,
    tolerations::STEP,
    toleration_restriction::STEP,
    extended_resources::STEP,
    storage::DEFAULT_CLASS,
    storage::PROTECTION,
    owner_permissions::STEP,
    storage::RESIZE,
    runtime_class::STEP,
    certificates::APPROVAL,
    certificates::SIGNING,
    certificates::SUBJECT,
    ingress_class::STEP,
    external_ips::STEP,
    // These three wait for others, so `Admission` runs them itself.
    webhooks::MUTATING,
    policy::STEP,
    webhooks::VALIDATING,
    // The registry runs this one itself, together with the commit.
    Step { name: RESOURCE_QUOTA, ..Step::NOTHING },
];

pub(crate) const RESOURCE_QUOTA: &str = "ResourceQuota";

struct Step {
    name: &'static str,
    /// False for a step that only `--enable-admission-plugins` turns on.
    is_default: bool,
    /// Runs before the kind's validation, on creates and updates. It leaves the object normal and defaulted.
    mutate: fn(&Registry, &Review, &mut Value) -> Result<()>,
    /// Runs last, on the object as it will be stored. A deletion has none.
    validate: fn(&Registry, &Review, Option<&Value>) -> Result<()>,
}

impl Step {
    const NOTHING: Self = Self { name: "", is_default: true, mutate: |_, _, _| Ok(()), validate: |_, _, _| Ok(()) };
    const OPTIONAL: Self = Self { is_default: false, ..Self::NOTHING };
}

pub(crate) fn names() -> PossibleValuesParser {
    PossibleValuesParser::new(STEPS.iter().map(|step| step.name))
}

#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    Create(&'a WriteOptions),
    Update(&'a WriteOptions),
    Delete(&'a DeleteOptions),
    Connect,
}

impl Operation<'_> {
    fn name(self) -> &'static str {
        match self {
            Self::Create(_) => "CREATE",
            Self::Update(_) => "UPDATE",
            Self::Delete(_) => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

/// The write that is being admitted, apart from its object.
pub(crate) struct Review<'a> {
    pub(crate) request: &'a Request,
    pub(crate) operation: Operation<'a>,
    pub(crate) old: Option<&'a Value>,
}

impl<'a> Review<'a> {
    pub(crate) fn new(request: &'a Request, operation: Operation<'a>, old: Option<&'a Value>) -> Self {
        Self { request, operation, old }
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        match self.operation {
            Operation::Create(options) | Operation::Update(options) => options.dry_run,
            Operation::Delete(options) => options.is_dry_run(),
            Operation::Connect => false,
        }
    }

    fn namespace(&self) -> &str {
        &self.request.key.namespace
    }

    /// Empty in the deletion of a collection, and until a name has been generated.
    fn name<'o>(&'o self, object: Option<&'o Value>) -> &'o str {
        object.filter(|_| self.request.key.name.is_empty()).map_or(&self.request.key.name, Metadata::name)
    }

    /// Whether this is about an object of `resource` itself, and not one of its subresources.
    fn is_of(&self, resource: &ResourceId) -> bool {
        self.request.subresource.is_none() && self.request.resource() == resource
    }

    /// The value of an annotation on the namespace of the request.
    fn namespace_annotation(&self, registry: &Registry, key: &str) -> Result<Option<String>> {
        let namespace = registry.peek(&NAMESPACES.plural, &ObjectKey::cluster(self.namespace()))?;
        let namespace = namespace.ok_or_else(|| Status::not_found(&NAMESPACES, self.namespace()))?;
        Ok(namespace.meta("annotations")[key].as_str().map(str::to_owned))
    }

    fn creates(&self, resource: &ResourceId) -> bool {
        matches!(self.operation, Operation::Create(_)) && self.is_of(resource)
    }

    /// The object, if this is the deletion of one of `resource`.
    fn deleted(&self, resource: &ResourceId) -> Option<&Value> {
        self.old.filter(|_| matches!(self.operation, Operation::Delete(_)) && self.is_of(resource))
    }

    pub(crate) fn forbid(&self, object: &Value, why: impl std::fmt::Display) -> Status {
        let name = if object.name().is_empty() { object.meta_text("generateName") } else { object.name() };
        Status::forbidden(self.request.resource(), name, why)
    }
}

pub(crate) struct Admission {
    steps: Vec<&'static Step>,
    mutating: Option<webhooks::Hooks>,
    policies: Option<policy::Policies>,
    validating: Option<webhooks::Hooks>,
    provisions_namespaces: bool,
    default_priority: Derived<Result<Option<Value>>>,
}

impl Admission {
    pub(crate) fn new(config: &Config) -> Self {
        let is_on = |step: &&Step| {
            let is_among = |names: &[String]| names.iter().any(|name| name == step.name);
            is_among(&config.enable_admission_plugins)
                || (step.is_default && !is_among(&config.disable_admission_plugins))
        };
        Self {
            steps: STEPS.iter().filter(is_on).collect(),
            mutating: is_on(&&webhooks::MUTATING).then(webhooks::Hooks::mutating),
            policies: is_on(&&policy::STEP).then(policy::Policies::default),
            validating: is_on(&&webhooks::VALIDATING).then(webhooks::Hooks::validating),
            provisions_namespaces: is_on(&&namespace_provision::AUTOMATIC),
            default_priority: Derived::default(),
        }
    }

    pub(crate) fn runs(&self, name: &str) -> bool {
        self.steps.iter().any(|step| step.name == name)
    }

    pub(crate) async fn mutate(&self, registry: &Registry, review: &Review<'_>, object: &mut Value) -> Result<()> {
        let built_in =
            |object: &mut Value| self.steps.iter().try_for_each(|step| (step.mutate)(registry, review, object));
        if self.provisions_namespaces {
            namespace_provision::provide(registry, review).await?;
        }
        built_in(object)?;
        let Some(hooks) = &self.mutating else { return Ok(()) };
        hooks.mutate(registry, review, object, built_in).await
    }

    pub(crate) async fn validate(
        &self,
        registry: &Registry,
        review: &Review<'_>,
        object: Option<&Value>,
    ) -> Result<()> {
        self.steps.iter().try_for_each(|step| (step.validate)(registry, review, object))?;
        if let Some(policies) = &self.policies {
            policies.validate(registry, review, object).await?;
        }
        if let Some(hooks) = &self.validating {
            hooks.validate(registry, review, object).await?;
        }
        Ok(())
    }

    /// Both phases, for a write that has no new object.
    pub(crate) async fn check_deletion(&self, registry: &Registry, review: &Review<'_>) -> Result<()> {
        if let Some(hooks) = &self.mutating {
            hooks.mutate(registry, review, &mut Value::Null, |_| Ok(())).await?;
        }
        self.validate(registry, review, None).await
    }
}

/// A pod's main and init containers, each with what messages call it.
fn containers_mut(pod: &mut Value) -> impl Iterator<Item = (&'static str, &mut Value)> {
    let lists = pod["spec"].fields_mut().filter_map(|(field, list)| match field.as_str() {
        "containers" => Some(("container", list.as_array_mut()?)),
        "initContainers" => Some(("init container", list.as_array_mut()?)),
        _ => None,
    });
    lists.flat_map(|(noun, list)| list.iter_mut().map(move |container| (noun, container)))
}
