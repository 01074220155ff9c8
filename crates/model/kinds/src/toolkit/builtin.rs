//! The one strategy of the built-in kinds, which interprets a row.

use std::borrow::Cow;
use std::sync::Arc;

use coracle_api::names::path_segment;
use coracle_api::{Cause, ResourceId, Time};
use coracle_json::Value;
use coracle_schema::{Schema, StaticOrArc, TypeError, renormalise};

use super::column::Printed;
use super::cursor::causes_at;
use super::row::Paths;
use super::{AlsoChanged, At, Group, Rechecks, Row, STATUS, ValueExt, causes, defaults, metadata};
use crate::{Column, Kind, Strategy, Write, WriteTarget};

impl Group {
    pub(crate) fn kinds(&'static self) -> impl Iterator<Item = Kind> {
        let borrowed = |names: &[&'static str]| names.iter().copied().map(Cow::Borrowed).collect();
        self.rows.iter().filter_map(move |row| {
            let schema = coracle_schema::builtin::find(&format!("{}.{}", self.package, row.name))?;
            let resource = ResourceId::of(self.name, self.version, row.plural);
            Some(Kind {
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
                strategy: Arc::new(Builtin { row, schema }),
            })
        })
    }
}

struct Builtin {
    row: &'static Row,
    schema: &'static Schema,
}

impl Builtin {
    fn has_status(&self) -> bool {
        self.row.subresources.contains(&STATUS)
    }

    /// What a write to this route leaves as it was.
    fn kept_fields(&self, part: WriteTarget) -> Paths {
        match part {
            WriteTarget::STATUS => self.row.status_keeps,
            WriteTarget::Main if self.has_status() => self.row.main_keeps,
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

    fn validate_metadata(&self, metadata: At, write: Write) {
        let row = self.row;
        let rechecks = match (write.old, write.target) {
            (None, _) if row.rechecks == Rechecks::NONE => Rechecks::NONE,
            (None, _) => Rechecks::WHOLE,
            (_, WriteTarget::Main) => row.rechecks,
            (_, WriteTarget::Subresource(part)) => (row.part_rechecks)(part),
        };
        for _ in 0..rechecks.whole {
            metadata::whole(metadata, row.namespaced, row.name_check);
        }
        if let Some(old) = write.old.map(|old| old.at("metadata")) {
            metadata::of_any_update(metadata, old, row.namespaced);
            (0..rechecks.transition).for_each(|_| metadata::transition(metadata, old));
        }
        if !row.bare_finalizers {
            for _ in 0..rechecks.whole + rechecks.transition {
                metadata.each("finalizers").for_each(metadata::finalizer_domain);
            }
        }
    }
}

/// A warning's text. Operators filter their logs by phrases such as "spec.externalIPs is ignored".
fn sentence(warning: &Cause) -> String {
    let continues = warning.message.starts_with("is ") || warning.message.starts_with("has ");
    format!("{}{} {}", warning.field, if continues { "" } else { ":" }, warning.message)
}

impl Strategy for Builtin {
    fn normalise(&self, schema: &Schema, object: &mut Value) -> Result<Vec<String>, TypeError> {
        let unknown = coracle_schema::normalise_changes(schema, object)?;
        (self.row.check_types)(object).map(|()| unknown)
    }

    fn default(&self, _schema: &Schema, object: &mut Value) {
        defaults::apply(self.schema, object);
        renormalise(self.schema, object);
    }

    fn keep_extensions(&self, object: &mut Value, old: &Value) {
        (self.row.keep_extensions)(object, old);
    }

    fn warnings_before_prepare(&self, object: &Value, write: Write) -> Vec<String> {
        let warnings = if write.old.is_none() { (self.row.warn_before_create)(object) } else { Vec::new() };
        warnings.iter().map(sentence).collect()
    }

    fn prepare(&self, object: &mut Value, write: Write) {
        let is_watched = |field: &String| self.row.generation.iter().any(|path| field.starts_with(path));
        let also_changed = match self.row.also_changed {
            AlsoChanged::Nothing => false,
            // A field that is there all the same has been given its default.
            AlsoChanged::EmptyField => write.empty_fields.iter().any(|field| is_watched(field) && !object.has(field)),
            AlsoChanged::DisabledField => {
                defaults::trim_lists(self.schema, object);
                write.old.is_some_and(|old| self.changes_generation(object, old))
            }
        };
        defaults::trim(self.schema, object);
        match write.old {
            None if self.has_status() && !self.row.creates_status => drop(object.remove_field("status")),
            None => {}
            Some(old) => self.kept_fields(write.target).iter().for_each(|path| object.restore(&path.join("."), old)),
        }
        (self.row.prepare)(object, write);
        renormalise(self.schema, object);
        let has_generation = write.target != WriteTarget::STATUS && !self.row.generation.is_empty();
        if has_generation && (also_changed || write.old.is_none_or(|old| self.changes_generation(object, old))) {
            let before = write.old.map_or(0, |old| old.int("metadata.generation"));
            object.put("metadata.generation", before.saturating_add(1));
        }
    }

    fn reset_fields(&self, part: WriteTarget) -> Paths {
        match (part, self.row.status_unowned) {
            (WriteTarget::STATUS, Some(unowned)) => unowned,
            // In Kubernetes such a write comes to own whatever it sent, even what is then undone.
            (WriteTarget::Subresource("resize" | "ephemeralcontainers"), _) => &[],
            _ => self.kept_fields(part),
        }
    }

    fn validate(&self, object: &Value, write: Write) -> Vec<Cause> {
        causes_at("", object, write.empty_fields, |object| {
            if write.target == WriteTarget::Main && !object.passes(|_| (self.row.validate_first)(object, write)) {
                return;
            }
            let metadata = object.field("metadata");
            let valid = object.passes(|_| {
                self.validate_metadata(metadata, write);
                match (write.old, write.target) {
                    (Some(old), WriteTarget::Subresource(part)) => (self.row.validate_part)(object, old, part),
                    (Some(_), WriteTarget::Main) if self.row.validates_twice => {
                        (self.row.validate)(object, Write { old: None, ..write });
                        (self.row.validate)(object, write);
                    }
                    _ => (self.row.validate)(object, write),
                }
            });
            // Kubernetes checks any new object's metadata last, and only if the kind found nothing wrong.
            if valid && self.row.rechecks == Rechecks::NONE {
                metadata::whole(metadata, self.row.namespaced, path_segment);
            } else if valid {
                metadata.field("name").syntax(path_segment);
                metadata.when("generateName", |prefix| prefix.syntax_of(&format!("{}a", prefix.text()), path_segment));
            }
        })
    }

    fn warnings(&self, object: &Value, write: Write) -> Vec<String> {
        let warnings = causes(object, |object| match write.target {
            WriteTarget::Main => (self.row.warn)(object, write),
            WriteTarget::STATUS => (self.row.warn_status)(object),
            WriteTarget::Subresource(_) => {}
        });
        warnings.iter().map(sentence).collect()
    }

    fn deprecation_warning(&self) -> Option<&'static str> {
        self.row.deprecation_warning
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
        all.filter(|(_, value)| !value.is_empty()).collect()
    }

    fn columns(&self) -> Vec<Column> {
        self.row.columns.iter().map(Printed::heading).collect()
    }

    fn cells(&self, object: &Value, now: Time) -> Vec<Value> {
        self.row.columns.iter().map(|column| column.cell(object, now)).collect()
    }
}
