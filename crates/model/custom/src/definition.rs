//! Turns a stored CRD into the kinds that it defines.

use std::cmp::Reverse;
use std::sync::Arc;

use coracle_api::{Profile, ResourceId, Result, Status};
use coracle_json::Value;
use coracle_kinds::{Kind, Scale, Subresource, ValueExt};

use crate::model::model;
use crate::object::CustomResourceStrategy;

/// A CRD whose names have been accepted, with a [`Kind`] for each of its versions.
pub struct Definition {
    spec: Value,
    /// One kind for each entry of `spec.versions`, in the same order.
    kinds: Vec<Kind>,
    storage: usize,
}

impl Definition {
    /// Reads a stored CRD. Its CEL rules and patterns are compiled later, when an object first needs them.
    pub fn new(crd: &Value, profile: Profile) -> Result<Self> {
        let spec = crd.at("spec");
        let names = crd.at("status.acceptedNames");
        let versions = spec.list("versions");
        let unusable = |why| Status::internal(format_args!("the definition {:?} {why}", crd.text("metadata.name")));
        let storage = versions
            .iter()
            .position(|version| version.flag("storage"))
            .ok_or_else(|| unusable("has no storage version"))?;
        if names.text("plural").is_empty() || names.text("kind").is_empty() {
            return Err(unusable("has no accepted names"));
        }
        let resource =
            |version: &Value| ResourceId::new(spec.text("group"), version.text("name"), names.text("plural"));
        let text = |name| names.text(name).to_owned().into();
        let texts = |name| names.texts(name).map(|each| each.to_owned().into()).collect();
        let namespaced = spec.text("scope") == "Namespaced";
        let kinds = versions.iter().map(|version| {
            let strategy = CustomResourceStrategy::new(version, namespaced, profile);
            Kind {
                resource: resource(version),
                name: text("kind"),
                list_name: text("listKind"),
                singular: text("singular"),
                short_names: texts("shortNames"),
                categories: texts("categories"),
                namespaced,
                stored_as: resource(&versions[storage]),
                schema: model(&strategy.root),
                subresources: subresources(version.at("subresources")),
                creates_on_update: false,
                update_needs_version: true,
                returns_deleted: false,
                deletes_collection: true,
                custom: true,
                strategy: Arc::new(strategy),
            }
        });
        Ok(Self { spec: spec.clone(), kinds: kinds.collect(), storage })
    }

    /// Returns the CRD's `spec`.
    pub fn spec(&self) -> &Value {
        &self.spec
    }

    /// Returns the kind of each served version.
    pub fn kinds(&self) -> Vec<Kind> {
        let all = self.kinds.iter().zip(self.spec.list("versions"));
        all.filter(|(_, version)| version.flag("served")).map(|(kind, _)| kind.clone()).collect()
    }

    /// Returns the kind of the storage version, even if that is not served.
    pub fn stored_kind(&self) -> Kind {
        self.kinds[self.storage].clone()
    }

    /// Returns the kind of a version, even if that is not served.
    pub fn kind(&self, version: &str) -> Option<&Kind> {
        self.kinds.iter().find(|kind| kind.resource.version == version)
    }

    /// Returns the kinds of all versions, including those that are not served.
    pub fn all_kinds(&self) -> &[Kind] {
        &self.kinds
    }

    /// Returns whether reading an object can add a default `status` to it. A create drops the status, so that default
    /// is never stored.
    pub fn defaults_status(&self) -> bool {
        let versions = self.spec.list("versions");
        versions.iter().any(|version| version.has("subresources.status"))
            && versions[self.storage].has("schema.openAPIV3Schema.properties.status.default")
    }

    fn version(&self, name: &str) -> Option<&Value> {
        self.spec.list("versions").iter().find(|version| version.text("name") == name)
    }

    /// Returns the `openAPIV3Schema` of a version.
    pub fn openapi_schema(&self, version: &str) -> Option<Value> {
        self.version(version)?.pointer("/schema/openAPIV3Schema").cloned()
    }

    /// Returns the warning for requests to a version, if that version is deprecated.
    pub fn deprecation_warning(&self, name: &str) -> Option<String> {
        let version = self.version(name).filter(|version| version.flag("deprecated"))?;
        if let Some(own) = version.at("deprecationWarning").as_str() {
            return Some(own.to_owned());
        }
        let current = self.spec.list("versions").iter().filter(|each| each.flag("served") && !each.flag("deprecated"));
        let newest = current.map(|each| each.text("name")).min_by_key(|each| version_priority(each));
        let group = self.spec.text("group");
        let kind = self.spec.text("names.kind");
        let advice = newest.filter(|newest| version_priority(newest) < version_priority(name));
        let advice = advice.map(|newest| format!("; use {group}/{newest} {kind}")).unwrap_or_default();
        Some(format!("{group}/{name} {kind} is deprecated{advice}"))
    }

    /// Returns `spec.conversion.webhook`, if the conversion strategy is `Webhook`.
    pub fn conversion_webhook(&self) -> Option<&Value> {
        self.spec.pointer("/conversion/webhook").filter(|_| self.spec.text("conversion.strategy") == "Webhook")
    }
}

fn subresources(given: &Value) -> Vec<Subresource> {
    let pointer = |path| given.at("scale").text(path).replace('~', "~0").replace('/', "~1").replace('.', "/").into();
    let scale = given.has("scale").then(|| {
        let selector = given.has("scale.labelSelectorPath").then(|| pointer("labelSelectorPath"));
        Subresource::Scale(Scale {
            spec_replicas: pointer("specReplicasPath"),
            status_replicas: pointer("statusReplicasPath"),
            selector,
        })
    });
    given.has("status").then_some(Subresource::Fields("status")).into_iter().chain(scale).collect()
}

/// Returns a sort key that puts the preferred version first: `v2`, `v1`, `v2beta1`, `v1alpha1`, and then other names
/// alphabetically.
pub fn version_priority(name: &str) -> impl Ord + use<> {
    let parsed = name.strip_prefix('v').and_then(|rest| {
        let (major, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
        let (maturity, minor) = match (rest.strip_prefix("alpha"), rest.strip_prefix("beta")) {
            (Some(minor), _) => (0, minor),
            (_, Some(minor)) => (1, minor),
            _ => rest.is_empty().then_some((2, "0"))?,
        };
        Some((maturity, major.parse::<u64>().ok()?, minor.parse::<u64>().ok()?))
    });
    (Reverse(parsed), name.to_owned())
}
