//! Turns the rows of the kind table into [`Kind`]s. All of them share one strategy, which interprets a [`Row`].

use std::borrow::Cow;
use std::sync::Arc;

use coracle_api::names::path_segment;
use coracle_api::{Cause, Profile, ResourceId, Time};
use coracle_json::Value;
use coracle_schema::{Schema, StaticOrArc, TypeError, renormalise};

use crate::column::PrinterColumn;
use crate::groups::core::component_status;
use crate::row::{GenerationTrigger, Group, MetadataChecks, Paths, Row, STATUS};
use crate::validation::{Cursor, causes_of, metadata};
use crate::{Column, Kind, Strategy, ValueExt, Write, WriteTarget, defaulting, groups, with_path_checks};

/// Returns the stored built-in kinds that a profile serves, in the order in which discovery lists them.
pub fn builtin(profile: Profile) -> Vec<Kind> {
    all_builtin(profile).into_iter().filter_map(|(kind, is_served)| is_served.then_some(kind)).collect()
}

/// Returns the stored built-in kinds of all versions, each with whether the profile serves it. One that is not served
/// can still be the form in which another is stored.
pub fn all_builtin(profile: Profile) -> Vec<(Kind, bool)> {
    groups::ALL.iter().flat_map(|group| kinds_of(group, profile)).collect()
}

/// Returns the kind ComponentStatus, which is served but not stored.
pub fn component_status() -> Option<Kind> {
    kinds_of(&component_status::GROUP, Profile::default()).next().map(|(kind, _)| kind)
}

fn kinds_of(group: &'static Group, profile: Profile) -> impl Iterator<Item = (Kind, bool)> {
    let borrowed = |names: &[&'static str]| names.iter().copied().map(Cow::Borrowed).collect();
    group.rows.iter().copied().filter_map(move |mut row| {
        (row.adjust)(&mut row, profile);
        let type_name = format!("{}.{}", group.package, row.name);
        let in_version = coracle_schema::builtin::find_in(profile.version(), &type_name);
        let schema = in_version.or_else(|| coracle_schema::builtin::find(&type_name))?;
        let resource = ResourceId::of(group.name, group.version, row.plural);
        let is_served = in_version.is_some()
            && row.removed_in().is_none_or(|removed| profile.version().minor() < removed)
            && row.gates.iter().all(|gate| profile.has(*gate))
            && profile.enables_api(&resource);
        let deprecation_warning = deprecation_warning(&row, &resource, profile);
        let kind = Kind {
            name: row.name.into(),
            list_name: format!("{}List", row.name).into(),
            singular: row.name.to_lowercase().into(),
            short_names: borrowed(row.short_names),
            categories: borrowed(row.categories),
            namespaced: row.namespaced,
            stored_as: row.stored_as.unwrap_or(&resource).clone(),
            resource,
            schema: StaticOrArc::Static(schema),
            subresources: row.subresources.to_vec(),
            creates_on_update: row.creates_on_update,
            update_needs_version: row.update_needs_version,
            returns_deleted: row.returns_deleted,
            deletes_collection: row.deletes_collection,
            custom: false,
            strategy: with_path_checks(schema, Arc::new(BuiltinStrategy { row, schema, profile, deprecation_warning })),
        };
        Some((kind, is_served))
    })
}

fn deprecation_warning(row: &Row, resource: &ResourceId, profile: Profile) -> Option<Cow<'static, str>> {
    let deprecated = row.deprecated_in.filter(|deprecated| profile.version().minor() >= *deprecated);
    let Some((deprecated, removed)) = deprecated.zip(row.removed_in()) else {
        return row.deprecation_warning.map(Cow::Borrowed);
    };
    let kind = row.name;
    let replacement = row.stored_as.filter(|_| row.names_replacement);
    let advice = replacement.map(|stable| format!("; use {} {kind}", stable.api_version())).unwrap_or_default();
    let version = resource.api_version();
    Some(format!("{version} {kind} is deprecated in v1.{deprecated}+, unavailable in v1.{removed}+{advice}").into())
}

struct BuiltinStrategy {
    row: Row,
    schema: &'static Schema,
    profile: Profile,
    deprecation_warning: Option<Cow<'static, str>>,
}

impl BuiltinStrategy {
    fn has_status(&self) -> bool {
        self.row.subresources.contains(&STATUS)
    }

    /// Returns the paths that a write to `target` cannot change.
    fn kept_fields(&self, target: WriteTarget) -> Paths {
        match target {
            WriteTarget::STATUS => self.row.kept_on_status_update,
            WriteTarget::Main if self.has_status() => self.row.kept_on_update,
            WriteTarget::Subresource("approval") => &[&["spec"], &["status", "certificate"]],
            WriteTarget::Subresource("finalize" | "resize" | "ephemeralcontainers") if self.has_status() => {
                &[&["status"]]
            }
            _ => &[],
        }
    }

    fn changes_generation(&self, object: &Value, old: &Value) -> bool {
        self.row.generation.iter().any(|path| object.differs(path, old))
    }

    fn validate_metadata(&self, metadata: Cursor, write: Write) {
        let row = &self.row;
        let metadata_checks = match (write.old, write.target) {
            (None, _) if row.metadata_checks == MetadataChecks::NONE => MetadataChecks::NONE,
            (None, _) => MetadataChecks::OBJECT_META,
            (_, WriteTarget::Main) => row.metadata_checks,
            (_, WriteTarget::Subresource(name)) => (row.subresource_metadata_checks)(name),
        };
        for _ in 0..metadata_checks.object_meta {
            metadata::validate_object_meta(metadata, row.namespaced, row.name_check);
        }
        if let Some(old) = write.old.map(|old| old.at("metadata")) {
            metadata::validate_before_update(metadata, old, row.namespaced);
            (0..metadata_checks.update).for_each(|_| metadata::validate_update(metadata, old));
        }
        if !row.allows_unqualified_finalizers {
            for _ in 0..metadata_checks.object_meta + metadata_checks.update {
                metadata.items_at("finalizers").for_each(metadata::validate_finalizer_domain);
            }
        }
    }
}

/// Formats a warning as Kubernetes does. Operators filter their logs by phrases such as "spec.externalIPs is ignored".
fn format_warning(warning: &Cause) -> String {
    let continues = warning.message.starts_with("is ") || warning.message.starts_with("has ");
    format!("{}{} {}", warning.field, if continues { "" } else { ":" }, warning.message)
}

impl Strategy for BuiltinStrategy {
    fn normalise(&self, schema: &Schema, object: &mut Value) -> Result<Vec<String>, TypeError> {
        let unknown = coracle_schema::normalise_changes(schema, object)?;
        (self.row.check_types)(object).map(|()| unknown)
    }

    fn default(&self, _schema: &Schema, object: &mut Value) {
        defaulting::apply(self.schema, object, self.profile);
        renormalise(self.schema, object);
    }

    fn keep_extensions(&self, object: &mut Value, old: &Value) {
        (self.row.keep_extensions)(object, old);
    }

    fn warnings_before_prepare(&self, object: &Value, write: Write) -> Vec<String> {
        let warnings = if write.old.is_none() { (self.row.warn_before_create)(object) } else { Vec::new() };
        warnings.iter().map(format_warning).collect()
    }

    fn prepare(&self, object: &mut Value, write: Write) {
        let is_watched = |field: &String| self.row.generation.iter().any(|path| field.starts_with(path));
        let is_triggered = match self.row.generation_trigger {
            GenerationTrigger::Nothing => false,
            // If the field is present although it was sent empty, it has been defaulted, and that is not a change.
            // A path with a list index cannot be looked up, so it always counts.
            GenerationTrigger::EmptyField => {
                write.empty_fields.iter().any(|field| is_watched(field) && (field.contains('[') || !object.has(field)))
            }
            GenerationTrigger::DisabledField => {
                defaulting::trim_lists(self.schema, object);
                write.old.is_some_and(|old| self.changes_generation(object, old))
            }
        };
        defaulting::trim(self.schema, object, write);
        match write.old {
            None if self.has_status() && !self.row.creates_status => drop(object.remove_field("status")),
            None => {}
            Some(old) => self.kept_fields(write.target).iter().for_each(|path| object.restore(&path.join("."), old)),
        }
        (self.row.prepare)(object, write);
        renormalise(self.schema, object);
        let has_generation = write.target != WriteTarget::STATUS && !self.row.generation.is_empty();
        if has_generation && (is_triggered || write.old.is_none_or(|old| self.changes_generation(object, old))) {
            let before = write.old.map_or(0, |old| old.int("metadata.generation"));
            object.put("metadata.generation", before.saturating_add(1));
        }
    }

    fn reset_fields(&self, target: WriteTarget) -> Paths {
        match (target, self.row.status_reset_fields) {
            (WriteTarget::STATUS, Some(unowned)) => unowned,
            // In Kubernetes such a write gains ownership of every field that it sent, even those that are then
            // reverted.
            (WriteTarget::Subresource("resize" | "ephemeralcontainers"), _) => &[],
            _ => self.kept_fields(target),
        }
    }

    fn validate(&self, object: &Value, write: Write) -> Vec<Cause> {
        causes_of(write, object, |object| {
            if write.target == WriteTarget::Main && !object.passes(|_| (self.row.validate_first)(object, write)) {
                return;
            }
            let metadata = object.field("metadata");
            let valid = object.passes(|_| {
                self.validate_metadata(metadata, write);
                match (write.old, write.target) {
                    (Some(old), WriteTarget::Subresource(name)) => (self.row.validate_subresource)(object, old, name),
                    (Some(_), WriteTarget::Main) if self.row.validates_twice => {
                        (self.row.validate)(object, Write { old: None, ..write });
                        (self.row.validate)(object, write);
                    }
                    _ => (self.row.validate)(object, write),
                }
            });
            // Kubernetes runs its generic metadata validation last, and only if the kind's own validation found
            // nothing.
            if valid && self.row.metadata_checks == MetadataChecks::NONE {
                metadata::validate_object_meta(metadata, self.row.namespaced, path_segment);
            } else if valid {
                metadata.field("name").check_syntax(path_segment);
                metadata.if_set("generateName", |prefix| {
                    prefix.check_syntax_of(&format!("{}a", prefix.text()), path_segment)
                });
            }
        })
    }

    fn warnings(&self, object: &Value, write: Write) -> Vec<String> {
        let warnings = causes_of(write, object, |object| match write.target {
            WriteTarget::Main => (self.row.warn)(object, write),
            WriteTarget::STATUS => (self.row.warn_status)(object),
            WriteTarget::Subresource(_) => {}
        });
        warnings.iter().map(format_warning).collect()
    }

    fn deprecation_warning(&self) -> Option<&str> {
        self.deprecation_warning.as_deref()
    }

    fn to_stored(&self, object: &mut Value) {
        (self.row.to_stored)(object);
    }

    fn to_served(&self, object: &mut Value) {
        (self.row.to_served)(object);
    }

    fn grace_period(&self, object: &Value, requested: Option<i64>) -> Option<i64> {
        (self.row.grace_period)(object, requested)
    }

    fn field_label<'a>(&self, requested: &'a str) -> Option<&'a str> {
        let alias = self.row.field_aliases.iter().find(|(alias, _)| *alias == requested).map(|(_, label)| *label);
        alias.or_else(|| self.row.fields.iter().any(|(label, _)| *label == requested).then_some(requested))
    }

    fn selects_by_namespace(&self) -> bool {
        self.row.selects_by_namespace
    }

    fn fields(&self, object: &Value) -> Vec<(Cow<'static, str>, String)> {
        let all = self.row.fields.iter().map(|(label, read)| (Cow::Borrowed(*label), read(object)));
        let mut fields = Vec::with_capacity(self.row.fields.len());
        fields.extend(all.filter(|(_, value)| !value.is_empty()));
        fields
    }

    fn columns(&self) -> Vec<Column> {
        self.row.columns.iter().map(PrinterColumn::heading).collect()
    }

    fn cells(&self, object: &Value, now: Time) -> Vec<Value> {
        self.row.columns.iter().map(|column| column.cell(object, now)).collect()
    }
}
