//! A kind written as data, and the one strategy that interprets it.

use std::borrow::Cow;
use std::sync::Arc;

use coracle_api::names::{Check, dns_subdomain, path_segment};
use coracle_api::{Cause, ResourceId, Time};
use coracle_json::Value;
use coracle_schema::{Held, Schema, renormalise};

use super::column::{AGE, NAME, Printed};
use super::defaults::{self, Defaults};
use super::{At, Json, causes, metadata};
use crate::{Column, Kind, Part, Strategy, Subresource, Write};

pub(crate) const STATUS: Subresource = Subresource::Part("status");

/// For `Row::status_keeps`, where a write to the status cannot change the metadata either.
pub(crate) const SPEC_AND_METADATA: Paths = &[
    &["spec"],
    &["metadata", "labels"],
    &["metadata", "annotations"],
    &["metadata", "finalizers"],
    &["metadata", "ownerReferences"],
    &["metadata", "deletionTimestamp"],
];

/// One version of an API group.
pub(crate) struct Group {
    pub name: &'static str,
    pub version: &'static str,
    /// What its types' names begin with in the field table: `api.apps.v1`.
    pub package: &'static str,
    pub rows: &'static [Row],
}

type Paths = &'static [&'static [&'static str]];
type Selectable = (&'static str, fn(&Value) -> String);

/// Write only what differs from `Row::NAMESPACED` or `Row::CLUSTER`. See [`Kind`] and [`Strategy`] for the fields
/// that they share with this.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub name: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    pub categories: &'static [&'static str],
    pub namespaced: bool,
    /// With `STATUS` here, only that route writes the status.
    pub subresources: &'static [Subresource],
    pub stored_as: Option<&'static ResourceId>,
    pub creates_on_update: bool,
    pub update_needs_version: bool,
    pub returns_deleted: bool,
    pub deletes_collection: bool,

    pub defaults: Defaults,
    /// What a write to the object itself leaves as it was, if there is a route for the status.
    pub main_keeps: Paths,
    /// A create may bring a status, although there is a route for it.
    pub creates_status: bool,
    /// What a write to `status` leaves as it was.
    pub status_keeps: Paths,
    /// The paths whose change moves the generation. With none, the kind has no generation.
    pub generation: &'static [&'static str],
    /// Runs on every route, after the status is set apart and before the generation moves.
    pub prepare: fn(&mut Value, Write),
    pub keep_extensions: fn(&mut Value, &Value),

    pub name_check: Check,
    /// A finalizer needs no domain.
    pub bare_finalizers: bool,
    pub rechecks: Rechecks,
    /// Judges all but the metadata, on a create and on an update of the object itself.
    pub validate: fn(At, Write),
    /// On an update, Kubernetes first judges the object as if it were new, which repeats those causes.
    pub validates_twice: bool,
    /// Judges a write to a subresource, given the old object and the subresource's name.
    pub validate_part: fn(At, &Value, &str),
    /// Advice on a create, or an update of the object itself. Each cause's message is shown after its field.
    pub warn: fn(At, Write),

    pub to_stored: fn(&mut Value),
    pub to_served: fn(&mut Value),
    pub grace_period: fn(&Value, Option<i64>) -> Option<i64>,
    pub fields: &'static [Selectable],
    /// Other labels for `fields`, each before the one that it stands for.
    pub field_aliases: &'static [(&'static str, &'static str)],
    pub columns: &'static [Printed],
}

/// How many more times Kubernetes checks the metadata on an update of this kind. Each time repeats the causes.
#[derive(Clone, Copy)]
pub(crate) struct Rechecks {
    /// As on a create.
    pub whole: u8,
    /// Against the old metadata.
    pub transition: u8,
}

impl Rechecks {
    pub(crate) const BOTH: Self = Self { whole: 1, transition: 1 };
    pub(crate) const TRANSITION: Self = Self { whole: 0, transition: 1 };
    pub(crate) const TWICE: Self = Self { whole: 2, transition: 1 };
    pub(crate) const WHOLE: Self = Self { whole: 1, transition: 0 };
}

impl Row {
    pub(crate) const NAMESPACED: Self = Self {
        name: "",
        plural: "",
        short_names: &[],
        categories: &[],
        namespaced: true,
        subresources: &[],
        stored_as: None,
        creates_on_update: false,
        update_needs_version: false,
        returns_deleted: false,
        deletes_collection: true,
        defaults: &[],
        main_keeps: &[&["status"]],
        creates_status: false,
        status_keeps: &[&["spec"]],
        generation: &[],
        prepare: |_, _| {},
        keep_extensions: |_, _| {},
        name_check: dns_subdomain,
        bare_finalizers: false,
        rechecks: Rechecks::BOTH,
        validate: |_, _| {},
        validates_twice: false,
        validate_part: |_, _, _| {},
        warn: |_, _| {},
        to_stored: |_| {},
        to_served: |_| {},
        grace_period: |_, _| None,
        fields: &[],
        field_aliases: &[],
        columns: &[NAME, AGE],
    };
    pub(crate) const CLUSTER: Self = Self { namespaced: false, ..Self::NAMESPACED };
}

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
                schema: Held::Static(schema),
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

    fn validate_metadata(&self, metadata: At, write: Write) {
        let row = self.row;
        let rechecks = match (write.old, write.part) {
            (None, _) => Rechecks::WHOLE,
            (_, Part::Main) => row.rechecks,
            (_, Part::Sub(_)) => Rechecks::TRANSITION,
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

impl Strategy for Builtin {
    fn default(&self, _schema: &Schema, object: &mut Value) {
        defaults::apply(self.schema, object);
        renormalise(self.schema, object);
    }

    fn keep_extensions(&self, object: &mut Value, old: &Value) {
        (self.row.keep_extensions)(object, old);
    }

    fn prepare(&self, object: &mut Value, write: Write) {
        defaults::trim(self.schema, object);
        match write.old {
            None if self.has_status() && !self.row.creates_status => drop(object.cut("status")),
            None => {}
            Some(old) => self.reset_fields(write.part).iter().for_each(|path| object.restore(&path.join("."), old)),
        }
        (self.row.prepare)(object, write);
        renormalise(self.schema, object);
        let watched = if write.part == Part::STATUS { &[] } else { self.row.generation };
        if !watched.is_empty() && write.old.is_none_or(|old| watched.iter().any(|path| object.differs(path, old))) {
            let before = write.old.map_or(0, |old| old.int("metadata.generation"));
            object.put("metadata.generation", before.saturating_add(1));
        }
    }

    fn reset_fields(&self, part: Part) -> Paths {
        match part {
            Part::STATUS => self.row.status_keeps,
            Part::Main if self.has_status() => self.row.main_keeps,
            Part::Sub("approval") => &[&["spec"], &["status", "certificate"]],
            Part::Sub("finalize" | "resize" | "ephemeralcontainers") if self.has_status() => &[&["status"]],
            _ => &[],
        }
    }

    fn validate(&self, object: &Value, write: Write) -> Vec<Cause> {
        causes(object, |object| {
            let metadata = object.field("metadata");
            let valid = object.passes(|_| {
                self.validate_metadata(metadata, write);
                match (write.old, write.part) {
                    (Some(old), Part::Sub(part)) => (self.row.validate_part)(object, old, part),
                    (Some(_), Part::Main) if self.row.validates_twice => {
                        (self.row.validate)(object, Write { old: None, ..write });
                        (self.row.validate)(object, write);
                    }
                    _ => (self.row.validate)(object, write),
                }
            });
            if valid {
                metadata.field("name").syntax(path_segment);
            }
        })
    }

    fn warnings(&self, object: &Value, write: Write) -> Vec<String> {
        if write.part != Part::Main {
            return Vec::new();
        }
        causes(object, |object| (self.row.warn)(object, write)).iter().map(Cause::to_string).collect()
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
