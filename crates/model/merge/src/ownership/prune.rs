//! Removes what an applier has stopped applying, unless someone else owns it.
//!
//! A map or a list that loses its last part becomes null, and not empty. That is how Kubernetes 1.34 does it, and
//! why a custom resource can fail validation when its `spec` is applied as `{}`.

use std::collections::BTreeMap;

use coracle_api::{Reason, Result, Status};
use coracle_json::Value;

use super::compare::claimed;
use super::ledger::{Entry, Ledger};
use super::set::{Set, field_step};
use super::shape::{Parts, Shape, is_hollow, item_step};
use super::versions::{Converted, Converter};

/// `merged` has the new configuration laid over it, `claim` is all that the configuration mentions, and `previous` is
/// what the same manager applied last time.
pub(super) async fn prune<'a>(
    merged: Converted<'a>,
    claim: Set,
    previous: &'a Entry,
    others: &'a Ledger,
    converter: &'a dyn Converter,
) -> Result<Value> {
    let own_version = merged.api_version;
    let mut owned = BTreeMap::from([(own_version, claim)]);
    for entry in &others.entries {
        owned.entry(&entry.api_version).or_default().add(entry.fields.to_set());
    }
    // The previous version goes first, because a conversion may need the fields that it puts back.
    let first = owned.remove_entry(&*previous.api_version);

    let convert = async |object: &Converted<'a>, version| {
        let obsolete = || Status::new(Reason::Unknown, format_args!("failed to prune fields: no version {version}"));
        object.to(version, converter).await?.ok_or_else(obsolete)
    };
    let whole = convert(&merged, &previous.api_version).await?;
    let last = with_named_fields(whole.shape(), previous.fields.to_set());
    let mut pruned = without(&whole, &last);
    let mut merged = whole.clone();
    for (version, owned) in first.into_iter().chain(owned) {
        merged = convert(&merged, version).await?;
        let mut unowned = missing_from(&convert(&pruned, version).await?, &merged);
        unowned.subtract(&with_named_fields(merged.shape(), owned));
        pruned = without(&merged, &unowned);
    }
    // What nobody owns stays, unless this manager used to.
    let mut dropped = missing_from(&convert(&pruned, &previous.api_version).await?, &whole);
    dropped.intersect(&last);
    Ok(convert(&without(&whole, &dropped), own_version).await?.object)
}

/// The paths that `whole` has and `part` lacks.
fn missing_from(part: &Converted, whole: &Converted) -> Set {
    let paths = |of: &Converted| with_named_fields(of.shape(), claimed(of.shape(), &of.object));
    let mut missing = paths(whole);
    missing.subtract(&paths(part));
    missing
}

/// A field that the schema names counts as held by whoever holds something within it.
fn with_named_fields(shape: Shape, set: Set) -> Set {
    let children = set.children.into_iter().map(|(step, child)| {
        let child = with_named_fields(shape.step(&step), child);
        (step, child)
    });
    Set { member: set.member || shape.named, children: children.collect() }
}

fn without<'a>(whole: &Converted<'a>, paths: &Set) -> Converted<'a> {
    let mut rest = whole.clone();
    remove(whole.shape(), &mut rest.object, paths);
    rest
}

fn remove(shape: Shape, value: &mut Value, paths: &Set) {
    let keep = |step: &str, part: &mut Value| match paths.children.get(step) {
        Some(below) if below.member => false,
        Some(below) => {
            remove(shape.step(step), part, below);
            true
        }
        None => true,
    };
    match (shape.parts(value), &mut *value) {
        (Parts::Fields, Value::Object(entries)) => entries.retain(|name, part| keep(&field_step(name), part)),
        (Parts::Items(list), Value::Array(items)) => {
            items.retain_mut(|item| item_step(list, item).is_none_or(|step| keep(&step, item)));
        }
        (Parts::None, Value::Object(_) | Value::Array(_)) => *value = Value::Null,
        _ => {}
    }
    if is_hollow(value) {
        *value = Value::Null;
    }
}
