//! The [`Strategy`] trait, through which the API server's write path calls the code that is specific to a kind.

use std::borrow::Cow;

use coracle_api::{Cause, Gate, Profile, Time};
use coracle_json::Value;
use coracle_schema::{Schema, TypeError, builtin, uses_gate};

/// The context of a create or an update.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    /// The stored object, or `None` for a create.
    pub old: Option<&'a Value>,
    pub target: WriteTarget<'a>,
    pub now: Time,
    /// The paths of the lists and maps that the request sent as empty. Normalising has removed them from the object.
    pub empty_fields: &'a [String],
    pub profile: Profile,
}

impl<'a> Write<'a> {
    /// Describes a write under the default profile, in which no field was sent empty.
    pub fn new(old: Option<&'a Value>, target: WriteTarget<'a>, now: Time) -> Self {
        Self { old, target, now, empty_fields: &[], profile: Profile::default() }
    }

    /// Returns whether the gate is on, or the old object has a field that is behind it.
    pub fn allows(self, gate: Gate) -> bool {
        let is_used = |old| builtin::type_of(old).is_some_and(|schema| uses_gate(schema, old, gate));
        self.profile.has(gate) || self.old.is_some_and(is_used)
    }
}

/// What a write is addressed to: the main resource, or a subresource such as `status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteTarget<'a> {
    Main,
    Subresource(&'a str),
}

impl WriteTarget<'_> {
    /// The `status` subresource.
    pub const STATUS: WriteTarget<'static> = WriteTarget::Subresource("status");
}

/// The definition of a column that `kubectl get` shows.
#[derive(Clone, Debug, PartialEq, Eq, Default)]
pub struct Column {
    pub name: Cow<'static, str>,
    /// One of `string`, `integer`, `number`, `boolean` and `date`.
    pub r#type: Cow<'static, str>,
    pub format: Cow<'static, str>,
    pub description: Cow<'static, str>,
    /// A column with a priority above zero is shown only with `-o wide`.
    pub priority: i32,
}

/// The behaviour of one kind, corresponding to the REST strategies of Kubernetes. On a write, the registry calls the
/// methods in the order in which they are declared. Objects always have `apiVersion` and `kind`.
pub trait Strategy: Send + Sync {
    /// Checks types and removes unknown fields, and returns the paths of those fields.
    fn normalise(&self, schema: &Schema, object: &mut Value) -> Result<Vec<String>, TypeError> {
        coracle_schema::normalise_changes(schema, object)
    }

    /// Fills in defaults, and leaves the object normalised. It must be idempotent, because it runs after decoding and
    /// again after each admission step that changes the object.
    fn default(&self, _schema: &Schema, _object: &mut Value) {}

    /// On a PUT, restores from `old` the fields that are Coracle extensions, because typed clients drop them.
    fn keep_extensions(&self, _object: &mut Value, _old: &Value) {}

    /// Returns warnings about fields that `prepare` will rewrite. They are sent even if the object turns out to be
    /// invalid.
    fn warnings_before_prepare(&self, _object: &Value, _write: Write) -> Vec<String> {
        Vec::new()
    }

    /// Resets the fields that this write may not set, computes the fields that the server owns, and updates
    /// `metadata.generation`. The registry has already set the name, UID and timestamps, and copied the old generation.
    /// The object must be left normalised.
    fn prepare(&self, object: &mut Value, write: Write);

    /// Returns the paths that a field manager cannot gain ownership of by writing to `target`.
    fn reset_fields(&self, _target: WriteTarget) -> &'static [&'static [&'static str]] {
        &[]
    }

    /// Returns all validation errors of the object, including those in its metadata.
    fn validate(&self, object: &Value, write: Write) -> Vec<Cause>;

    /// Like `validate`, but also calls `warn` for each error that ratcheting lets pass, even if other errors reject the
    /// write.
    fn validate_and_warn(&self, object: &Value, write: Write, _warn: &dyn Fn(&str)) -> Vec<Cause> {
        self.validate(object, write)
    }

    /// Converts a valid object to the canonical form in which it is stored.
    fn canonicalize(&self, _object: &mut Value) {}

    /// Returns the warnings about a valid object, which are sent as `Warning` headers.
    fn warnings(&self, _object: &Value, _write: Write) -> Vec<String> {
        Vec::new()
    }

    /// Returns the warning that every request gets if the kind is deprecated.
    fn deprecation_warning(&self) -> Option<&str> {
        None
    }

    /// Converts a served object to the form of `Kind::stored_as`. The caller sets the `apiVersion`.
    fn to_stored(&self, _object: &mut Value) {}

    /// Converts a stored object to the served form, which reverses `to_stored`.
    fn to_served(&self, _object: &mut Value) {}

    /// Returns the grace period of a deletion in seconds, or `None` if the kind is not deleted gracefully.
    fn grace_period(&self, _object: &Value, _requested: Option<i64>) -> Option<i64> {
        None
    }

    /// Maps a field that a selector names to its label in `fields`, or returns `None` if it is not selectable. The
    /// registry handles `metadata.name` and `metadata.namespace` itself.
    fn field_label<'a>(&self, _requested: &'a str) -> Option<&'a str> {
        None
    }

    /// Returns whether a field selector may name `metadata.namespace`. Kubernetes allows that even for most
    /// cluster-scoped kinds.
    fn selects_by_namespace(&self) -> bool {
        true
    }

    /// Returns the selectable fields of a stored object. Empty ones may be left out.
    fn fields(&self, _object: &Value) -> Vec<(Cow<'static, str>, String)> {
        Vec::new()
    }

    /// Returns the columns that `kubectl get` shows.
    fn columns(&self) -> Vec<Column>;

    /// Returns the object's cell for each of the columns.
    fn cells(&self, object: &Value, now: Time) -> Vec<Value>;
}
