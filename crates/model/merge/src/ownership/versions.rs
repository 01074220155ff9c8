//! Compares the old and new object in each API version that a manager has used.
//!
//! The paths of an entry belong to the version in which its manager wrote. A conversion may rename a field, so both
//! objects must be converted to that version to find out which of the manager's fields a write changes.

use coracle_api::{Reason, Result, Status};
use coracle_json::{Text, Value};
use coracle_schema::{Path, Schema};
use futures::future::{BoxFuture, ready};

use super::compare::Changes;
use super::conformance::{Duplicates, check};
use super::managed_fields::ManagedFields;
use super::type_ref::TypeRef;
use super::{Manager, ResetFields, is_builtin};

/// Converts the objects of one kind between its versions.
pub trait Converter: Sync {
    /// Converts `object` from the version `from` to `to`. Returns `None` if `to` is obsolete, so that its entries are
    /// dropped.
    fn convert<'a>(&'a self, object: Value, from: &'a str, to: &'a str)
    -> BoxFuture<'a, Result<Option<Converted<'a>>>>;
}

/// An object in one API version, with the schema and the reset fields of that version.
#[derive(Clone)]
pub struct Converted<'a> {
    pub object: Value,
    pub api_version: &'a str,
    pub schema: &'a Schema,
    pub reset_fields: ResetFields,
}

/// The converter for a kind that has only one version.
pub struct SingleVersionConverter;

impl Converter for SingleVersionConverter {
    fn convert<'a>(&'a self, _: Value, _: &'a str, _: &'a str) -> BoxFuture<'a, Result<Option<Converted<'a>>>> {
        Box::pin(ready(Ok(None)))
    }
}

impl<'a> Converted<'a> {
    /// Wraps an object that is already in the manager's version.
    pub(super) fn own(object: Value, schema: &'a Schema, manager: &Manager<'a>) -> Self {
        Self { object, api_version: manager.api_version, schema, reset_fields: manager.reset_fields }
    }

    pub(super) fn type_ref(&self) -> TypeRef<'a> {
        TypeRef::root(self.schema)
    }

    /// Converts the object to another version, and checks the result against that version's schema.
    pub(super) async fn to(&self, api_version: &'a str, converter: &'a dyn Converter) -> Result<Option<Self>> {
        if api_version == self.api_version {
            return Ok(Some(self.clone()));
        }
        let converted = converter.convert(self.object.clone(), self.api_version, api_version).await?;
        if let Some(converted) = &converted {
            check(converted.type_ref(), &converted.object, &Path::Root, Duplicates::Rejected)
                .map_err(|error| Status::new(Reason::Unknown, error))?;
        }
        Ok(converted)
    }
}

/// The object before a write, in the writer's version and in the versions of the other managers.
pub(super) struct Baseline<'a> {
    schema: &'a Schema,
    object: &'a Value,
    manager: &'a Manager<'a>,
    others: Vec<(Text, Value)>,
}

/// The changes that a write makes, in each version of a [`Baseline`].
pub(super) struct Comparison {
    pub(super) own: Changes,
    others: Vec<(Text, Changes)>,
}

impl Comparison {
    pub(super) fn in_version(&self, api_version: &str) -> &Changes {
        self.others.iter().find(|(version, _)| version == api_version).map_or(&self.own, |(_, changes)| changes)
    }
}

impl<'a> Baseline<'a> {
    /// Converts the old object to each version in use, and reconciles the entries with the current schemas. Entries of
    /// obsolete versions are dropped, and a manager that owns part of a value that has become atomic gets the whole
    /// value.
    pub(super) async fn new(
        schema: &'a Schema,
        object: &'a Value,
        managed: &mut ManagedFields,
        manager: &'a Manager<'a>,
    ) -> Result<Self> {
        // A built-in kind needs no check, because decoding has checked its types and its schema never changes.
        if !is_builtin(schema) {
            check(TypeRef::root(schema), object, &Path::Root, Duplicates::Allowed)
                .map_err(typed_object_error("live"))?;
        }
        if !is_builtin(schema) || managed.is_from_client {
            managed.collapse_atomic(manager.api_version, TypeRef::root(schema));
        }
        let mut others = Vec::new();
        for version in managed.versions_besides(manager.api_version) {
            let own = Converted::own(object.clone(), schema, manager);
            match Box::pin(own.to(&version, manager.converter)).await? {
                Some(converted) => {
                    managed.collapse_atomic(&version, converted.type_ref());
                    others.push((version.clone(), converted.object));
                }
                None => managed.entries.retain(|entry| entry.api_version != version),
            }
        }
        Ok(Self { schema, object, manager, others })
    }

    /// Compares `new` with the old object. It is converted only to the versions that still have entries in `managed`.
    pub(super) async fn compare(&self, new: &Value, managed: &ManagedFields) -> Result<Comparison> {
        let Self { schema, object, manager, .. } = *self;
        let own = Changes::between(schema, object, new, manager.reset_fields);
        if !is_builtin(schema) || own.has_item_without_key {
            for state in [object, new] {
                check(TypeRef::root(schema), state, &Path::Root, Duplicates::Allowed)
                    .map_err(typed_object_error("new"))?;
            }
        }
        let mut others = Vec::new();
        for (version, old) in &self.others {
            if !managed.entries.iter().any(|entry| entry.api_version == *version) {
                continue;
            }
            let new = Converted::own(new.clone(), schema, manager);
            if let Some(new) = Box::pin(new.to(version, manager.converter)).await? {
                others.push((version.clone(), Changes::between(new.schema, old, &new.object, new.reset_fields)));
            }
        }
        Ok(Comparison { own, others })
    }
}

/// Builds the error for an object that does not fit its schema. `which` names the object, such as `live` or `patch`.
pub(super) fn typed_object_error(which: &str) -> impl Fn(String) -> Status {
    move |error| Status::new(Reason::Unknown, format_args!("failed to create typed {which} object: {error}"))
}
