//! Compares two states of an object in each version that a manager has used.
//!
//! An entry's paths are those of the version in which its manager wrote. A conversion may rename a field, so finding
//! what a write takes from that manager needs both states in that version.

use coracle_api::{Reason, Result, Status};
use coracle_json::{Text, Value};
use coracle_schema::{Path, Schema};
use futures::future::{BoxFuture, ready};

use super::check::{Duplicates, check};
use super::compare::Changes;
use super::ledger::Ledger;
use super::shape::Shape;
use super::{Manager, ResetFields, is_builtin};

/// Converts the objects of one kind between its versions.
pub trait Converter: Sync {
    /// `object` is in the version `from`. Gives `None` if entries in the version `to` are obsolete and should go.
    fn convert<'a>(&'a self, object: Value, from: &'a str, to: &'a str)
    -> BoxFuture<'a, Result<Option<Converted<'a>>>>;
}

/// An object in some version, with what ownership needs to know of that version.
#[derive(Clone)]
pub struct Converted<'a> {
    pub object: Value,
    pub api_version: &'a str,
    pub schema: &'a Schema,
    pub reset_fields: ResetFields,
}

/// The converter of a kind that has no other version.
pub struct SingleVersionConverter;

impl Converter for SingleVersionConverter {
    fn convert<'a>(&'a self, _: Value, _: &'a str, _: &'a str) -> BoxFuture<'a, Result<Option<Converted<'a>>>> {
        Box::pin(ready(Ok(None)))
    }
}

impl<'a> Converted<'a> {
    /// An object that is in the manager's own version.
    pub(super) fn own(object: Value, schema: &'a Schema, manager: &Manager<'a>) -> Self {
        Self { object, api_version: manager.api_version, schema, reset_fields: manager.reset_fields }
    }

    pub(super) fn shape(&self) -> Shape<'a> {
        Shape::root(self.schema)
    }

    /// The same object in another version, whose schema it has to fit.
    pub(super) async fn to(&self, api_version: &'a str, converter: &'a dyn Converter) -> Result<Option<Self>> {
        if api_version == self.api_version {
            return Ok(Some(self.clone()));
        }
        let converted = converter.convert(self.object.clone(), self.api_version, api_version).await?;
        if let Some(converted) = &converted {
            check(converted.shape(), &converted.object, &Path::Root, Duplicates::Refused)
                .map_err(|fault| Status::new(Reason::Unknown, fault))?;
        }
        Ok(converted)
    }
}

/// The object before a write, in the writer's version and in those of the other managers.
pub(super) struct Baseline<'a> {
    schema: &'a Schema,
    object: &'a Value,
    manager: &'a Manager<'a>,
    others: Vec<(Text, Value)>,
}

/// What a write changes, in each of those versions.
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
    /// Also brings the entries up to date with the schemas: those of obsolete versions go, and the owner of a part of
    /// a value that is now atomic comes to own the value.
    pub(super) async fn new(
        schema: &'a Schema,
        object: &'a Value,
        ledger: &mut Ledger,
        manager: &'a Manager<'a>,
    ) -> Result<Self> {
        // Decoding has checked the types of a built-in kind, whose schema never changes.
        if !is_builtin(schema) {
            check(Shape::root(schema), object, &Path::Root, Duplicates::Allowed).map_err(untyped("live"))?;
        }
        if !is_builtin(schema) || ledger.is_from_client {
            ledger.collapse_atomic(manager.api_version, Shape::root(schema));
        }
        let mut others = Vec::new();
        for version in ledger.versions_besides(manager.api_version) {
            let own = Converted::own(object.clone(), schema, manager);
            match Box::pin(own.to(&version, manager.converter)).await? {
                Some(converted) => {
                    ledger.collapse_atomic(&version, converted.shape());
                    others.push((version.clone(), converted.object));
                }
                None => ledger.entries.retain(|entry| entry.api_version != version),
            }
        }
        Ok(Self { schema, object, manager, others })
    }

    /// Converts `new` only to the versions that `ledger` still has entries in.
    pub(super) async fn compare(&self, new: &Value, ledger: &Ledger) -> Result<Comparison> {
        let Self { schema, object, manager, .. } = *self;
        let own = Changes::between(schema, object, new, manager.reset_fields);
        if !is_builtin(schema) || own.met_keyless_item {
            for state in [object, new] {
                check(Shape::root(schema), state, &Path::Root, Duplicates::Allowed).map_err(untyped("new"))?;
            }
        }
        let mut others = Vec::new();
        for (version, old) in &self.others {
            if !ledger.entries.iter().any(|entry| entry.api_version == *version) {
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

/// The error for an object that does not fit its schema. `which` says which object of the write that is.
pub(super) fn untyped(which: &str) -> impl Fn(String) -> Status {
    move |fault| Status::new(Reason::Unknown, format_args!("failed to create typed {which} object: {fault}"))
}
