//! The declarative description of a built-in kind.

use coracle_api::names::{Check, dns_subdomain};
use coracle_api::{Cause, Gate, Profile, ResourceId, Version};
use coracle_json::Value;
use coracle_schema::TypeError;

use crate::column::{AGE, NAME, PrinterColumn};
use crate::validation::Cursor;
use crate::{Subresource, Write};

pub(crate) const STATUS: Subresource = Subresource::Fields("status");

/// A value for `Row::kept_on_status_update`, for kinds whose status updates cannot change the metadata either.
pub(crate) const SPEC_AND_METADATA: Paths = &[
    &["spec"],
    &["metadata", "labels"],
    &["metadata", "annotations"],
    &["metadata", "finalizers"],
    &["metadata", "ownerReferences"],
    &["metadata", "deletionTimestamp"],
];

/// A value for `Row::status_reset_fields`.
pub(crate) const SPEC_AND_ALL_METADATA: Paths = &[&["spec"], &["metadata"]];

/// One version of an API group.
pub(crate) struct Group {
    pub name: &'static str,
    pub version: &'static str,
    /// The prefix of its types' names in the field table, such as `api.apps.v1`.
    pub package: &'static str,
    pub rows: &'static [Row],
}

/// A list of paths, each given as its field names.
pub(crate) type Paths = &'static [&'static [&'static str]];

/// Pairs of a type's name within its group's package and the function that sets its defaults.
pub(crate) type Defaults = &'static [(&'static str, fn(&mut Value))];

/// Like [`Defaults`], for those that depend on the version or on a gate.
pub(crate) type ProfileDefaults = &'static [(&'static str, fn(&mut Value, Profile))];

/// The label of a selectable field, and the function that reads it.
type Selectable = (&'static str, fn(&Value) -> String);

/// One built-in kind. Start from `Row::NAMESPACED` or `Row::CLUSTER`, and set only what differs. Undocumented fields
/// have the same meaning as in [`crate::Kind`] and [`crate::Strategy`].
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub name: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    pub categories: &'static [&'static str],
    pub namespaced: bool,
    /// The kind is served only if all of these are on, the version's field table has its type, and the runtime config
    /// enables it.
    pub gates: &'static [Gate],
    /// Changes this row for a version or a gate. It runs once, when the kind is made, and cannot change the defaults.
    pub adjust: fn(&mut Row, Profile),
    /// If this contains `STATUS`, only that subresource can write the status.
    pub subresources: &'static [Subresource],
    pub stored_as: Option<&'static ResourceId>,
    pub creates_on_update: bool,
    pub update_needs_version: bool,
    pub returns_deleted: bool,
    pub deletes_collection: bool,

    pub deprecation_warning: Option<&'static str>,
    /// The minor version of Kubernetes from which this beta kind is deprecated. It is removed three releases later.
    pub deprecated_in: Option<u32>,
    /// Whether the warning about `deprecated_in` names the stored version as the replacement.
    pub names_replacement: bool,

    /// Checks the types that the field table cannot express. A failure is a 400, as for any field of the wrong type.
    pub check_types: fn(&Value) -> Result<(), TypeError>,
    pub defaults: Defaults,
    /// These run after `defaults`.
    pub profile_defaults: ProfileDefaults,
    /// The paths that an update of the main resource cannot change, if the kind has a status subresource.
    pub kept_on_update: Paths,
    /// Whether a create may set the status, although the kind has a status subresource.
    pub creates_status: bool,
    /// The paths that a status update cannot change.
    pub kept_on_status_update: Paths,
    /// The paths that a status update cannot gain ownership of, if they differ from `kept_on_status_update`. Kubernetes
    /// has separate lists for the two, and for some kinds they disagree.
    pub status_reset_fields: Option<Paths>,
    /// The paths whose change increments the generation. If there are none, the kind has no generation.
    pub generation: &'static [&'static str],
    pub generation_trigger: GenerationTrigger,
    /// Runs on every write, after the unchangeable paths are restored and before the generation is incremented.
    pub prepare: fn(&mut Value, Write),
    pub keep_extensions: fn(&mut Value, &Value),

    pub name_check: Check,
    /// Whether finalizers without a domain are allowed.
    pub allows_unqualified_finalizers: bool,
    pub metadata_checks: MetadataChecks,
    /// The `metadata_checks` for a write to the named subresource.
    pub subresource_metadata_checks: fn(&str) -> MetadataChecks,
    /// Runs first on a write to the main resource. If it reports an error, the rest of validation is skipped.
    pub validate_first: fn(Cursor, Write),
    /// Validates everything but the metadata, on a create and on an update of the main resource.
    pub validate: fn(Cursor, Write),
    /// Whether Kubernetes validates an update first as if it were a create, which repeats those errors.
    pub validates_twice: bool,
    /// Validates a write to a subresource, given the old object and the subresource's name.
    pub validate_subresource: fn(Cursor, &Value, &str),
    pub warn_before_create: fn(&Value) -> Vec<Cause>,
    /// Reports warnings on a create or on an update of the main resource.
    pub warn: fn(Cursor, Write),
    pub warn_status: fn(Cursor),

    pub to_stored: fn(&mut Value),
    pub to_served: fn(&mut Value),
    pub grace_period: fn(&Value, Option<i64>) -> Option<i64>,
    pub fields: &'static [Selectable],
    pub selects_by_namespace: bool,
    /// Other names for the selectable `fields`, as pairs of an alias and the label that it stands for.
    pub field_aliases: &'static [(&'static str, &'static str)],
    pub columns: &'static [PrinterColumn],
}

/// What else increments the generation. Kubernetes compares the old and new objects before it drops these.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GenerationTrigger {
    Nothing,
    /// A list or map that is sent empty where none is stored.
    EmptyField,
    /// A field that is not stored, such as one whose feature gate is off.
    DisabledField,
}

/// How many extra times Kubernetes validates the metadata on an update of this kind. Each run repeats the errors, and
/// clients see the repeats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct MetadataChecks {
    /// The number of runs of `ValidateObjectMeta`.
    pub object_meta: u8,
    /// The number of runs of `ValidateObjectMetaUpdate`.
    pub update: u8,
}

impl MetadataChecks {
    pub(crate) const BOTH: Self = Self { object_meta: 1, update: 1 };
    /// The kind relies on the generic checks that every kind gets.
    pub(crate) const NONE: Self = Self { object_meta: 0, update: 0 };
    pub(crate) const UPDATE: Self = Self { object_meta: 0, update: 1 };
    pub(crate) const OBJECT_META_TWICE: Self = Self { object_meta: 2, update: 1 };
    pub(crate) const OBJECT_META: Self = Self { object_meta: 1, update: 0 };
}

impl Row {
    pub(crate) const NAMESPACED: Self = Self {
        name: "",
        plural: "",
        short_names: &[],
        categories: &[],
        namespaced: true,
        gates: &[],
        adjust: |_, _| {},
        subresources: &[],
        stored_as: None,
        creates_on_update: false,
        update_needs_version: false,
        returns_deleted: false,
        deletes_collection: true,
        deprecation_warning: None,
        deprecated_in: None,
        names_replacement: false,
        check_types: |_| Ok(()),
        defaults: &[],
        profile_defaults: &[],
        kept_on_update: &[&["status"]],
        creates_status: false,
        kept_on_status_update: &[&["spec"]],
        status_reset_fields: None,
        generation: &[],
        generation_trigger: GenerationTrigger::Nothing,
        prepare: |_, _| {},
        keep_extensions: |_, _| {},
        name_check: dns_subdomain,
        allows_unqualified_finalizers: false,
        metadata_checks: MetadataChecks::BOTH,
        subresource_metadata_checks: |_| MetadataChecks::UPDATE,
        validate_first: |_, _| {},
        validate: |_, _| {},
        validates_twice: false,
        validate_subresource: |_, _, _| {},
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

    /// Returns this stable kind's row for a beta version that has the same fields. Its types get the stable defaults.
    pub(crate) const fn beta(self, stored_as: &'static ResourceId, deprecated_in: u32) -> Self {
        Self {
            stored_as: Some(stored_as),
            deprecated_in: Some(deprecated_in),
            defaults: &[],
            profile_defaults: &[],
            ..self
        }
    }

    /// Returns the first minor version of Kubernetes that no longer serves this beta kind.
    pub(crate) fn removed_in(&self) -> Option<u32> {
        self.deprecated_in.map(|minor| minor + 3)
    }

    /// A value for `adjust`, for the kinds whose updates only Kubernetes 1.34 validates twice.
    pub(crate) fn validate_once_since_1_35(&mut self, profile: Profile) {
        if profile.is_at_least(Version::V1_35) {
            self.validates_twice = false;
            self.metadata_checks = MetadataChecks::BOTH;
        }
    }
}
