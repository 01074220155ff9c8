//! What differs from kind to kind in the one write pipeline.

use std::borrow::Cow;

use coracle_api::{Cause, Time};
use coracle_json::Value;
use coracle_schema::{Schema, TypeError};

/// The write that an object is going through.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    /// What is stored now, or `None` for a create.
    pub old: Option<&'a Value>,
    pub target: WriteTarget<'a>,
    pub now: Time,
    /// The paths of the lists and maps that the request gave as empty. The object no longer shows them.
    pub empty_fields: &'a [String],
}

impl<'a> Write<'a> {
    pub fn new(old: Option<&'a Value>, target: WriteTarget<'a>, now: Time) -> Self {
        Self { old, target, now, empty_fields: &[] }
    }
}

/// The route that a write came by: the object itself, or a subresource such as `status`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteTarget<'a> {
    Main,
    Subresource(&'a str),
}

impl WriteTarget<'_> {
    pub const STATUS: WriteTarget<'static> = WriteTarget::Subresource("status");
}

/// A column of `kubectl get`.
#[derive(Clone, Debug, PartialEq, Eq, Default)]
pub struct Column {
    pub name: Cow<'static, str>,
    /// `string`, `integer`, `number`, `boolean` or `date`.
    pub r#type: Cow<'static, str>,
    pub format: Cow<'static, str>,
    pub description: Cow<'static, str>,
    /// Above zero, the column shows only with `-o wide`.
    pub priority: i32,
}

/// The registry calls these in the order in which they stand. Objects carry `apiVersion` and `kind`.
pub trait Strategy: Send + Sync {
    /// Checks types and removes unknown fields, whose paths it returns.
    fn normalise(&self, schema: &Schema, object: &mut Value) -> Result<Vec<String>, TypeError> {
        coracle_schema::normalise_changes(schema, object)
    }

    /// Fills in defaults, and leaves the object normal. Runs after decoding and again after any admission
    /// that changed the object, so it is idempotent.
    fn default(&self, _schema: &Schema, _object: &mut Value) {}

    /// For a PUT: restores from `old` the fields that are Coracle's own, which typed clients drop.
    fn keep_extensions(&self, _object: &mut Value, _old: &Value) {}

    /// Warnings about what `prepare` rewrites. They are sent even if the object turns out to be invalid.
    fn warnings_before_prepare(&self, _object: &Value, _write: Write) -> Vec<String> {
        Vec::new()
    }

    /// Resets what this write may not set, derives what the server computes, and moves `metadata.generation`.
    /// The registry has already set the name, uid and timestamps, and copied the old generation.
    /// Leaves the object normal.
    fn prepare(&self, object: &mut Value, write: Write);

    /// The paths that a field manager does not come to own by a write to this route.
    fn reset_fields(&self, _target: WriteTarget) -> &'static [&'static [&'static str]] {
        &[]
    }

    /// Everything that is wrong with the object, its metadata included.
    fn validate(&self, object: &Value, write: Write) -> Vec<Cause>;

    /// Like `validate`, and also tells `warn` of each fault that it lets pass, even if others refuse the write.
    fn validate_and_warn(&self, object: &Value, write: Write, _warn: &dyn Fn(&str)) -> Vec<Cause> {
        self.validate(object, write)
    }

    /// Gives a valid object the form in which it is stored.
    fn canonicalize(&self, _object: &mut Value) {}

    /// Advice about a valid object, sent as `Warning` headers.
    fn warnings(&self, _object: &Value, _write: Write) -> Vec<String> {
        Vec::new()
    }

    /// The warning that every request for a deprecated kind gets.
    fn deprecation_warning(&self) -> Option<&'static str> {
        None
    }

    /// Turns a served object into the form of `Kind::stored_as`, apart from its `apiVersion`.
    fn to_stored(&self, _object: &mut Value) {}

    /// The reverse of `to_stored`.
    fn to_served(&self, _object: &mut Value) {}

    /// The seconds that a deletion waits, or `None` for a kind that is not deleted gracefully.
    fn grace_period(&self, _object: &Value, _requested: Option<i64>) -> Option<i64> {
        None
    }

    /// The label under which `fields` gives a field that selectors may name, or `None` if they may not.
    /// The name and the namespace are the registry's business.
    fn field_label<'a>(&self, _requested: &'a str) -> Option<&'a str> {
        None
    }

    /// Whether a field selector may name `metadata.namespace`, as it may even for most kinds that have none.
    fn selects_by_namespace(&self) -> bool {
        true
    }

    /// The selectable fields of a stored object. Empty ones may be left out.
    fn fields(&self, _object: &Value) -> Vec<(Cow<'static, str>, String)> {
        Vec::new()
    }

    fn columns(&self) -> Vec<Column>;

    /// One cell for each column.
    fn cells(&self, object: &Value, now: Time) -> Vec<Value>;
}
