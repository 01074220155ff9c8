//! Checks the field paths that strategies use against the schema, in debug builds.
//!
//! Strategies read and write objects by dotted paths, and a path that names no field reads as absent. A misspelt path
//! would therefore validate or default nothing, without any error. To catch that, each struct in an object carries a
//! [`PathCheck`] for its type while a strategy method runs. The checks are removed before the method returns, so other
//! code, which may probe an object of any kind for a field, is not affected.
//!
//! Paths must therefore be constants, or keys that the object has. To look up a name that a user chose, index the value
//! or use `Cursor::key`, which are not checked. To report an error under a name that is no field, use
//! `Cursor::pseudo_field` or `Cursor::field_as`.

#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use coracle_api::{Cause, Time};
use coracle_json::{PathCheck, Value};
use coracle_schema::{Schema, TypeError, builtin};
use foldhash::HashMap;

use crate::{Column, Strategy, Write, WriteTarget};

/// Groups of types that the same code handles. A path is accepted for a type if any type in its group has it.
const TYPES_THAT_SHARE_CODE: &[&[&str]] = &[
    &["api.admissionregistration.v1.MutatingWebhook", "api.admissionregistration.v1.ValidatingWebhook"],
    &["api.autoscaling.v1.HorizontalPodAutoscaler", "api.autoscaling.v2.HorizontalPodAutoscaler"],
    &["api.autoscaling.v1.HorizontalPodAutoscalerSpec", "api.autoscaling.v2.HorizontalPodAutoscalerSpec"],
    &[
        "api.autoscaling.v2.ExternalMetricSource",
        "api.autoscaling.v2.ObjectMetricSource",
        "api.autoscaling.v2.PodsMetricSource",
        "api.autoscaling.v2.ResourceMetricSource",
    ],
    &[
        "api.core.v1.ClusterTrustBundleProjection",
        "api.core.v1.ConfigMapProjection",
        "api.core.v1.DownwardAPIProjection",
        "api.core.v1.DownwardAPIVolumeSource",
        "api.core.v1.PodCertificateProjection",
        "api.core.v1.SecretVolumeSource",
        "api.core.v1.ServiceAccountTokenProjection",
    ],
    &["api.core.v1.LifecycleHandler", "api.core.v1.Probe"],
    &["api.core.v1.PodAffinityTerm", "api.core.v1.TopologySpreadConstraint"],
    &["api.core.v1.TypedLocalObjectReference", "api.core.v1.TypedObjectReference"],
    &["api.core.v1.Event", "api.events.v1.Event"],
    &["api.flowcontrol.v1.ExemptPriorityLevelConfiguration", "api.flowcontrol.v1.LimitedPriorityLevelConfiguration"],
    &["api.rbac.v1.ClusterRole", "api.rbac.v1.Role"],
];

/// The check for each built-in type, by the type's name.
static CHECKS: LazyLock<HashMap<&str, PathCheck>> = LazyLock::new(|| {
    let mut checks = HashMap::default();
    for (name, schema) in builtin::all() {
        let check = move |path: &str| {
            assert!(has_path(schema, path) || similar_type_has_path(name, path), "{name} has no field {path:?}");
        };
        checks.insert(name, PathCheck::new(check));
    }
    checks
});

/// Makes a strategy for objects of the built-in type `schema` panic if it uses a field path that the type does not have.
///
/// In a release build this returns `strategy` itself, so the checks cost nothing.
pub fn with_path_checks(schema: &'static Schema, strategy: Arc<dyn Strategy>) -> Arc<dyn Strategy> {
    if cfg!(debug_assertions) { Arc::new(CheckedStrategy { schema, inner: strategy }) } else { strategy }
}

/// Returns whether a dotted path exists in a type. Anything may follow a map, whose keys the schema does not know.
fn has_path(schema: &Schema, path: &str) -> bool {
    match schema {
        _ if path.is_empty() => true,
        Schema::Any(_) | Schema::Map(_) => true,
        Schema::Scalar(_) | Schema::List(_) => false,
        Schema::Struct(structure) => {
            let (name, rest) = path.split_once('.').unwrap_or((path, ""));
            structure.field(name).is_some_and(|field| has_path(&field.schema, rest))
        }
    }
}

fn similar_type_has_path(type_name: &str, path: &str) -> bool {
    let mut similar = TYPES_THAT_SHARE_CODE.iter().filter(|group| group.contains(&type_name)).copied().flatten();
    similar.any(|name| builtin::find(name).is_some_and(|schema| has_path(schema, path)))
}

/// Attaches its type's check to each struct in `value`.
///
/// This does not descend into a struct that is unchanged since it was stored. That would clear the mark that says so,
/// and debug builds would then take other branches than release builds.
fn attach_checks(schema: &Schema, value: &mut Value) {
    match (schema, value) {
        (Schema::List(list), Value::Array(items)) => items.iter_mut().for_each(|item| attach_checks(&list.items, item)),
        (Schema::Map(map), Value::Object(entries)) if !entries.is_as_stored() => {
            entries.values_mut().for_each(|entry| attach_checks(&map.values, entry));
        }
        (Schema::Struct(structure), Value::Object(fields)) => {
            fields.set_path_check(structure.name.and_then(|name| CHECKS.get(name)));
            if fields.is_as_stored() {
                return;
            }
            for (name, child) in fields {
                if matches!(child, Value::Object(_) | Value::Array(_))
                    && let Some(field) = structure.field(name)
                {
                    attach_checks(&field.schema, child);
                }
            }
        }
        _ => {}
    }
}

/// Removes all checks from `value`. It does not follow the schema, because a strategy may have moved a struct.
fn detach_checks(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(detach_checks),
        Value::Object(fields) => {
            fields.set_path_check(None);
            if !fields.is_as_stored() {
                fields.values_mut().for_each(detach_checks);
            }
        }
        _ => {}
    }
}

/// A strategy that passes objects with checks attached to another strategy.
struct CheckedStrategy {
    schema: &'static Schema,
    inner: Arc<dyn Strategy>,
}

impl CheckedStrategy {
    fn checked_copy(&self, object: &Value) -> Value {
        let mut copy = object.clone();
        attach_checks(self.schema, &mut copy);
        copy
    }

    /// Runs a method that changes the object.
    fn edit(&self, object: &mut Value, method: impl FnOnce(&mut Value)) {
        attach_checks(self.schema, object);
        method(object);
        detach_checks(object);
    }

    /// Runs a method that reads the new and the old object of a write.
    fn read<T>(&self, object: &Value, write: Write, method: impl FnOnce(&Value, Write) -> T) -> T {
        let old = write.old.map(|old| self.checked_copy(old));
        method(&self.checked_copy(object), Write { old: old.as_ref(), ..write })
    }
}

#[warn(
    clippy::missing_trait_methods,
    reason = "a method that is not forwarded would behave differently in debug builds"
)]
impl Strategy for CheckedStrategy {
    /// This method is not checked, because the object may still have fields of the wrong type.
    fn normalise(&self, schema: &Schema, object: &mut Value) -> Result<Vec<String>, TypeError> {
        self.inner.normalise(schema, object)
    }

    fn default(&self, schema: &Schema, object: &mut Value) {
        self.edit(object, |object| self.inner.default(schema, object));
    }

    fn keep_extensions(&self, object: &mut Value, old: &Value) {
        self.edit(object, |object| self.inner.keep_extensions(object, &self.checked_copy(old)));
    }

    fn warnings_before_prepare(&self, object: &Value, write: Write) -> Vec<String> {
        self.read(object, write, |object, write| self.inner.warnings_before_prepare(object, write))
    }

    fn prepare(&self, object: &mut Value, write: Write) {
        let old = write.old.map(|old| self.checked_copy(old));
        self.edit(object, |object| self.inner.prepare(object, Write { old: old.as_ref(), ..write }));
    }

    fn reset_fields(&self, target: WriteTarget) -> &'static [&'static [&'static str]] {
        self.inner.reset_fields(target)
    }

    fn validate(&self, object: &Value, write: Write) -> Vec<Cause> {
        self.read(object, write, |object, write| self.inner.validate(object, write))
    }

    fn validate_and_warn(&self, object: &Value, write: Write, warn: &dyn Fn(&str)) -> Vec<Cause> {
        self.read(object, write, |object, write| self.inner.validate_and_warn(object, write, warn))
    }

    fn canonicalize(&self, object: &mut Value) {
        self.inner.canonicalize(object);
    }

    fn warnings(&self, object: &Value, write: Write) -> Vec<String> {
        self.read(object, write, |object, write| self.inner.warnings(object, write))
    }

    fn deprecation_warning(&self) -> Option<&str> {
        self.inner.deprecation_warning()
    }

    /// Conversions are not checked, because they work on an object that is between two types.
    fn to_stored(&self, object: &mut Value) {
        self.inner.to_stored(object);
    }

    fn to_served(&self, object: &mut Value) {
        self.inner.to_served(object);
    }

    fn grace_period(&self, object: &Value, requested: Option<i64>) -> Option<i64> {
        self.inner.grace_period(&self.checked_copy(object), requested)
    }

    fn field_label<'a>(&self, requested: &'a str) -> Option<&'a str> {
        self.inner.field_label(requested)
    }

    fn selects_by_namespace(&self) -> bool {
        self.inner.selects_by_namespace()
    }

    fn fields(&self, object: &Value) -> Vec<(Cow<'static, str>, String)> {
        self.inner.fields(&self.checked_copy(object))
    }

    fn columns(&self) -> Vec<Column> {
        self.inner.columns()
    }

    fn cells(&self, object: &Value, now: Time) -> Vec<Value> {
        self.inner.cells(&self.checked_copy(object), now)
    }
}
