//! The strategy for custom resources. There is one instance for each version of a CRD.

mod columns;
pub(crate) mod extensions;
pub(crate) mod keywords;
pub(crate) mod prune;
pub(crate) mod rules;

use std::borrow::Cow;

use columns::Columns;
use coracle_api::names::dns_subdomain;
use coracle_api::{Cause, Profile, Time, Version};
use coracle_json::Value;
use coracle_kinds::{Column, Strategy, ValueExt, Write, WriteTarget, validate_metadata};
use coracle_schema::{Path, Schema, TypeError};

use crate::structural::{Structural, drop_zero_fractions};

/// The field name that Kubernetes gives to a cause about the whole object.
const ROOT_FIELD: &str = "<nil>";

/// CEL rules assume the types and sizes that the schema declares, so they are skipped after an error with one of these
/// reasons.
const BLOCKING_REASONS: [&str; 5] =
    ["FieldValueNotSupported", "FieldValueRequired", "FieldValueTooLong", "FieldValueTooMany", "FieldValueTypeInvalid"];

fn cause_field(path: &Path) -> String {
    if matches!(path, Path::Root) { ROOT_FIELD.to_owned() } else { path.to_string() }
}

/// Kubernetes never ratchets an object's own `apiVersion` and `kind`.
fn may_ratchet(parent: &Path, field: &str) -> bool {
    !matches!((parent, field), (Path::Root, "apiVersion" | "kind"))
}

pub(crate) struct CustomResourceStrategy {
    pub root: Structural,
    profile: Profile,
    namespaced: bool,
    subresources: Value,
    /// The paths of the selectable fields, without their leading dots.
    selectable: Vec<String>,
    columns: Columns,
}

impl CustomResourceStrategy {
    pub(crate) fn new(version: &Value, namespaced: bool, profile: Profile) -> Self {
        let selectable =
            version.list("selectableFields").iter().map(|field| field.text("jsonPath").trim_start_matches('.'));
        Self {
            root: Structural::root(version.at("schema.openAPIV3Schema")),
            profile,
            namespaced,
            subresources: version.at("subresources").clone(),
            selectable: selectable.map(str::to_owned).collect(),
            columns: Columns::new(version.list("additionalPrinterColumns")),
        }
    }

    fn has_status(&self) -> bool {
        self.subresources.has("status")
    }

    fn validate_scale_fields(&self, object: &Value, target: WriteTarget) -> Vec<Cause> {
        let path_fields = ["specReplicasPath", "statusReplicasPath", "labelSelectorPath"];
        let errors = path_fields.into_iter().skip((target == WriteTarget::STATUS).into()).filter_map(|path_field| {
            let path = self.subresources.at("scale").text(path_field);
            let mut value = object;
            for name in path.strip_prefix('.')?.split('.') {
                if !value.is_object() && !value.is_null() {
                    return Some(Cause::invalid(path, Value::Null, "lies within something that is not an object"));
                }
                value = value.get(name)?;
            }
            let problem = match value.as_i64() {
                _ if path_field == "labelSelectorPath" => Some("must be a string").filter(|_| !value.is_string())?,
                Some(0..=0x7fff_ffff) => return None,
                Some(1..) => "should be less than or equal to 2147483647",
                _ => "should be a non-negative integer",
            };
            Some(Cause::invalid(path, value, problem))
        });
        errors.collect()
    }
}

/// Returns whether two objects differ outside their metadata.
fn differ_in_content(a: &Value, b: &Value) -> bool {
    let is_content = |(name, _): &(&str, &Value)| *name != "metadata";
    a.map("").filter(is_content).ne(b.map("").filter(is_content))
}

impl Strategy for CustomResourceStrategy {
    fn normalise(&self, _schema: &Schema, object: &mut Value) -> Result<Vec<String>, TypeError> {
        let pruned = prune::prune(&self.root, object);
        pruned.malformed.map_or(Ok(pruned.unknown), Err)
    }

    fn default(&self, _schema: &Schema, object: &mut Value) {
        prune::fill_defaults(&self.root, object);
    }

    fn prepare(&self, object: &mut Value, write: Write) {
        if let (Some(old), WriteTarget::STATUS) = (write.old, write.target) {
            let given = std::mem::replace(object, old.clone());
            return ["status", "metadata.managedFields"].iter().for_each(|path| object.restore(path, &given));
        }
        if self.has_status() {
            object.restore("status", write.old.unwrap_or(&Value::Null));
        }
        if write.old.is_none_or(|old| differ_in_content(object, old)) {
            let before = write.old.map_or(0, |old| old.int("metadata.generation"));
            object.put("metadata.generation", before.saturating_add(1));
        }
    }

    fn reset_fields(&self, target: WriteTarget) -> &'static [&'static [&'static str]] {
        match target {
            WriteTarget::STATUS if self.profile.is_at_least(Version::V1_36) => &[&["metadata"], &["spec"]],
            WriteTarget::STATUS => &[&["spec"]],
            _ if self.has_status() => &[&["status"]],
            _ => &[],
        }
    }

    fn validate(&self, object: &Value, write: Write) -> Vec<Cause> {
        self.validate_and_warn(object, write, &|_| {})
    }

    fn validate_and_warn(&self, object: &Value, write: Write, warn: &dyn Fn(&str)) -> Vec<Cause> {
        let root = &self.root;
        let old = write.old;
        let mut causes = validate_metadata(object, write, self.namespaced, dns_subdomain);
        if write.target != WriteTarget::STATUS {
            causes.extend(keywords::check(root, object, old, &Path::Root, self.profile));
            causes.extend(extensions::validate_embedded_resources(root, object, &Path::Root));
        } else if let (Some(node), Some(status)) = (root.properties.get("status"), object.get("status")) {
            let path = Path::Field(&Path::Root, "status");
            causes.extend(keywords::check(node, status, old.and_then(|old| old.get("status")), &path, self.profile));
        }
        causes.extend(self.validate_scale_fields(object, write.target));
        let duplicates = extensions::validate_list_uniqueness(root, object);
        if !duplicates.is_empty() && old.is_none_or(|old| extensions::validate_list_uniqueness(root, old).is_empty()) {
            causes.extend(duplicates);
        }
        if root.has_rules_in_subtree && causes.iter().any(|cause| BLOCKING_REASONS.contains(&&*cause.reason)) {
            let detail = "some validation rules were not checked because the object was invalid";
            causes.push(Cause::invalid(ROOT_FIELD, Value::Null, detail));
        } else {
            let results = rules::evaluate_rules(root, object, old, true, &Path::Root, self.profile);
            results.ratcheted.iter().for_each(|cause| warn(&cause.to_string()));
            causes.extend(results.causes);
        }
        causes
    }

    fn canonicalize(&self, object: &mut Value) {
        drop_zero_fractions(object);
    }

    fn warnings(&self, object: &Value, write: Write) -> Vec<String> {
        let is_new =
            |name: &&str| write.old.is_none_or(|old| old.texts("metadata.finalizers").all(|each| each != *name));
        let is_bare =
            |name: &&str| !name.contains('/') && !matches!(*name, "kubernetes" | "orphan" | "foregroundDeletion");
        let bare = object.texts("metadata.finalizers").filter(is_bare).filter(is_new);
        let bare = bare.map(|name| format!("metadata.finalizers: {name:?}: prefer a domain-qualified finalizer name"));
        bare.collect()
    }

    fn to_stored(&self, object: &mut Value) {
        prune::prune(&self.root, object);
    }

    fn to_served(&self, object: &mut Value) {
        prune::prune(&self.root, object);
        prune::fill_defaults(&self.root, object);
    }

    fn field_label<'a>(&self, requested: &'a str) -> Option<&'a str> {
        self.selectable.iter().any(|label| label == requested).then_some(requested)
    }

    fn fields(&self, object: &Value) -> Vec<(Cow<'static, str>, String)> {
        let given = self.selectable.iter().map(|label| (label, object.at(label))).filter(|(_, value)| !value.is_null());
        given
            .map(|(label, value)| {
                (label.clone().into(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            })
            .collect()
    }

    fn columns(&self) -> Vec<Column> {
        self.columns.headings()
    }

    fn cells(&self, object: &Value, now: Time) -> Vec<Value> {
        self.columns.cells(object, now)
    }
}
