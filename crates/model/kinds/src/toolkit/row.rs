//! A kind written as data.

use coracle_api::names::{Check, dns_subdomain};
use coracle_api::{Cause, ResourceId};
use coracle_json::Value;
use coracle_schema::TypeError;

use super::At;
use super::column::{AGE, NAME, Printed};
use super::defaults::Defaults;
use crate::{Subresource, Write};

pub(crate) const STATUS: Subresource = Subresource::Fields("status");

/// For `Row::status_keeps`, where a write to the status cannot change the metadata either.
pub(crate) const SPEC_AND_METADATA: Paths = &[
    &["spec"],
    &["metadata", "labels"],
    &["metadata", "annotations"],
    &["metadata", "finalizers"],
    &["metadata", "ownerReferences"],
    &["metadata", "deletionTimestamp"],
];

/// For `Row::status_unowned`.
pub(crate) const SPEC_AND_ALL_METADATA: Paths = &[&["spec"], &["metadata"]];

/// One version of an API group.
pub(crate) struct Group {
    pub name: &'static str,
    pub version: &'static str,
    /// What its types' names begin with in the field table: `api.apps.v1`.
    pub package: &'static str,
    pub rows: &'static [Row],
}

pub(crate) type Paths = &'static [&'static [&'static str]];
type Selectable = (&'static str, fn(&Value) -> String);

/// Write only what differs from `Row::NAMESPACED` or `Row::CLUSTER`. See [`crate::Kind`] and
/// [`crate::Strategy`] for the fields that they share with this.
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

    pub deprecation_warning: Option<&'static str>,

    /// Refuses what the field table cannot, with the 400 of a field that has the wrong type.
    pub check_types: fn(&Value) -> Result<(), TypeError>,
    pub defaults: Defaults,
    /// What a write to the object itself leaves as it was, if there is a route for the status.
    pub main_keeps: Paths,
    /// A create may bring a status, although there is a route for it.
    pub creates_status: bool,
    /// What a write to `status` leaves as it was.
    pub status_keeps: Paths,
    /// What a write to `status` does not come to own, if that is not `status_keeps`. Kubernetes lists the two apart,
    /// and for some kinds they disagree.
    pub status_unowned: Option<Paths>,
    /// The paths whose change moves the generation. With none, the kind has no generation.
    pub generation: &'static [&'static str],
    pub also_changed: AlsoChanged,
    /// Runs on every route, after the status is set apart and before the generation moves.
    pub prepare: fn(&mut Value, Write),
    pub keep_extensions: fn(&mut Value, &Value),

    pub name_check: Check,
    /// A finalizer needs no domain.
    pub bare_finalizers: bool,
    pub rechecks: Rechecks,
    /// The same on a write to a subresource.
    pub part_rechecks: fn(&str) -> Rechecks,
    /// Runs first on a write to the object itself. If it finds a fault, nothing else is judged.
    pub validate_first: fn(At, Write),
    /// Judges all but the metadata, on a create and on an update of the object itself.
    pub validate: fn(At, Write),
    /// On an update, Kubernetes first judges the object as if it were new, which repeats those causes.
    pub validates_twice: bool,
    /// Judges a write to a subresource, given the old object and the subresource's name.
    pub validate_part: fn(At, &Value, &str),
    pub warn_before_create: fn(&Value) -> Vec<Cause>,
    /// Warnings on a create, or an update of the object itself. Each cause's message is shown after its field.
    pub warn: fn(At, Write),
    pub warn_status: fn(At),

    pub to_stored: fn(&mut Value),
    pub to_served: fn(&mut Value),
    pub grace_period: fn(&Value, Option<i64>) -> Option<i64>,
    pub fields: &'static [Selectable],
    pub selects_by_namespace: bool,
    /// Other labels for `fields`, each before the one that it stands for.
    pub field_aliases: &'static [(&'static str, &'static str)],
    pub columns: &'static [Printed],
}

/// What else counts as a change that moves the generation, because Kubernetes compares before it drops it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AlsoChanged {
    Nothing,
    /// A list or map that is sent empty, where none is stored.
    EmptyField,
    /// A field that is not stored, such as one whose feature gate is off.
    DisabledField,
}

/// How many more times Kubernetes checks the metadata on an update of this kind. Each time repeats the causes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Rechecks {
    /// As on a create.
    pub whole: u8,
    /// Against the old metadata.
    pub transition: u8,
}

impl Rechecks {
    pub(crate) const BOTH: Self = Self { whole: 1, transition: 1 };
    /// The kind leaves its metadata to the checks that every kind gets.
    pub(crate) const NONE: Self = Self { whole: 0, transition: 0 };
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
        deprecation_warning: None,
        check_types: |_| Ok(()),
        defaults: &[],
        main_keeps: &[&["status"]],
        creates_status: false,
        status_keeps: &[&["spec"]],
        status_unowned: None,
        generation: &[],
        also_changed: AlsoChanged::Nothing,
        prepare: |_, _| {},
        keep_extensions: |_, _| {},
        name_check: dns_subdomain,
        bare_finalizers: false,
        rechecks: Rechecks::BOTH,
        part_rechecks: |_| Rechecks::TRANSITION,
        validate_first: |_, _| {},
        validate: |_, _| {},
        validates_twice: false,
        validate_part: |_, _, _| {},
        warn_before_create: |_| Vec::new(),
        warn: |_, _| {},
        warn_status: |_| {},
        to_stored: |_| {},
        to_served: |_| {},
        grace_period: |_, _| None,
        fields: &[],
        selects_by_namespace: true,
        field_aliases: &[],
        columns: &[NAME, AGE],
    };
    pub(crate) const CLUSTER: Self = Self { namespaced: false, ..Self::NAMESPACED };
}
