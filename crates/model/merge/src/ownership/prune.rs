//! Removes the fields that a manager has stopped applying, unless another manager owns them.
//!
//! A map or a list that loses its last child becomes null, and not empty. Kubernetes 1.34 does the same, which is why a
//! custom resource can fail validation when its `spec` is applied as `{}`.

use std::collections::BTreeMap;

use coracle_api::{Reason, Result, Status};
use coracle_json::Value;

use super::compare::to_field_set;
use super::field_set::{FieldSet, field_element};
use super::managed_fields::{Entry, ManagedFields};
use super::type_ref::{Children, TypeRef, is_null_or_empty, item_element};
use super::versions::{Converted, Converter};

/// Prunes `merged`, which is the live object merged with the new configuration. `claim` is the field set of that
/// configuration, and `previous` is the entry from the same manager's last apply.
pub(super) async fn prune<'a>(
    merged: Converted<'a>,
    claim: FieldSet,
    previous: &'a Entry,
    others: &'a ManagedFields,
    converter: &'a dyn Converter,
) -> Result<Value> {
    let own_version = merged.api_version;
    let mut owned = BTreeMap::new();
    owned.insert(own_version, claim);
    for entry in &others.entries {
        owned.entry(&entry.api_version).or_default().add(entry.fields.to_set());
    }
    // The previous entry's version goes first, because converting to the others may need the fields that it restores.
    let first = owned.remove_entry(&*previous.api_version);

    let convert = async |object: &Converted<'a>, version| {
        let obsolete = || Status::new(Reason::Unknown, format_args!("failed to prune fields: no version {version}"));
        object.to(version, converter).await?.ok_or_else(obsolete)
    };
    let whole = convert(&merged, &previous.api_version).await?;
    let last = with_named_fields(whole.type_ref(), previous.fields.to_set());
    let mut pruned = without(&whole, &last);
    let mut merged = whole.clone();
    for (version, owned) in first.into_iter().chain(owned) {
        merged = convert(&merged, version).await?;
        let mut unowned = missing_from(&convert(&pruned, version).await?, &merged);
        unowned.subtract(&with_named_fields(merged.type_ref(), owned));
        pruned = without(&merged, &unowned);
    }
    // A field that nobody owns is kept, unless this manager owned it before.
    let mut dropped = missing_from(&convert(&pruned, &previous.api_version).await?, &whole);
    dropped.intersect(&last);
    Ok(convert(&without(&whole, &dropped), own_version).await?.object)
}

/// Returns the paths that `whole` has and `part` lacks.
fn missing_from(part: &Converted, whole: &Converted) -> FieldSet {
    let paths = |of: &Converted| with_named_fields(of.type_ref(), to_field_set(of.type_ref(), &of.object));
    let mut missing = paths(whole);
    missing.subtract(&paths(part));
    missing
}

/// Adds each struct field that has an owned descendant to the set, like structured-merge-diff's
/// `EnsureNamedFieldsAreMembers`.
fn with_named_fields(type_ref: TypeRef, set: FieldSet) -> FieldSet {
    let children = set.children.into_iter().map(|(element, child)| {
        let child = with_named_fields(type_ref.element(&element), child);
        (element, child)
    });
    FieldSet { member: set.member || type_ref.named, children: children.collect() }
}

fn without<'a>(whole: &Converted<'a>, paths: &FieldSet) -> Converted<'a> {
    let mut rest = whole.clone();
    remove(whole.type_ref(), &mut rest.object, paths);
    rest
}

fn remove(type_ref: TypeRef, value: &mut Value, paths: &FieldSet) {
    let keep = |element: &str, part: &mut Value| match paths.children.get(element) {
        Some(below) if below.member => false,
        Some(below) => {
            remove(type_ref.element(element), part, below);
            true
        }
        None => true,
    };
    match (type_ref.children(value), &mut *value) {
        (Children::Fields, Value::Object(entries)) => entries.retain(|name, part| keep(&field_element(name), part)),
        (Children::Items(list), Value::Array(items)) => {
            items.retain_mut(|item| item_element(list, item).is_none_or(|element| keep(&element, item)));
        }
        (Children::None, Value::Object(_) | Value::Array(_)) => *value = Value::Null,
        _ => {}
    }
    if is_null_or_empty(value) {
        *value = Value::Null;
    }
}
