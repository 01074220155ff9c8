//! Server-side apply.

use std::borrow::Cow;

use coracle_api::{Result, Status};
use coracle_json::Value;
use coracle_schema::{Path, Schema};

use super::check::{Duplicates, check};
use super::combine::overlay;
use super::compare::{claimed, same, same_but_for_managers};
use super::conflict::refuse_conflicts;
use super::ledger::{Entry, Ledger, Operation, managed_fields, remove_managed_fields};
use super::prune::prune;
use super::shape::Shape;
use super::versions::{Baseline, Converted, untyped};
use super::{Manager, blank, is_builtin, last_applied, normalised, record_update};

/// Who owns the fields of an untracked object once someone applies to it.
const BEFORE_FIRST_APPLY: &str = "before-first-apply";

/// Merges a manager's whole intent into the object. The result has its `managedFields`, and still needs
/// normalising and defaults.
pub async fn apply(
    schema: &Schema,
    live: Option<&Value>,
    applied: Value,
    manager: &Manager<'_>,
    force: bool,
) -> Result<Value> {
    admit(schema, live, &applied, manager)?;
    let shape = Shape::root(schema);
    let old = &*live.map_or_else(|| Cow::Owned(blank(schema)), Cow::Borrowed);
    let mut new = old.clone();
    let mut ledger = Ledger::from_stored(remove_managed_fields(&mut new));
    if ledger.entries.is_empty() && live.is_some() {
        let first = Manager { name: BEFORE_FIRST_APPLY, ..*manager };
        record_update(&mut ledger, schema, &blank(schema), old, &first).await?;
    }
    let baseline = Baseline::new(schema, old, &mut ledger, manager).await?;
    let by_kubectl = manager.name == last_applied::KUBECTL;
    let to_record = (by_kubectl && last_applied::annotation(old).is_some()).then(|| applied.clone());

    let mut claim = claimed(shape, &applied);
    claim.remove_reset_fields(manager.reset_fields);
    let mut entry = Entry { fields: claim.clone().into_ownable().into(), ..Entry::of(manager, Operation::Apply) };
    let previous = ledger.take(&entry);
    let repeats =
        previous.as_ref().is_some_and(|last| last.api_version == entry.api_version && last.fields == entry.fields);
    overlay(shape, &mut new, applied);
    if let Some(previous) = previous.as_ref().filter(|_| !repeats) {
        let merged = Converted::own(new, schema, manager);
        new = Box::pin(prune(merged, claim, previous, &ledger, manager.converter)).await?;
    }

    let changes = baseline.compare(&new, &ledger).await?;
    if !force && !ledger.entries.is_empty() {
        let uncontested = if by_kubectl { last_applied::unchanged_fields(schema, old) } else { Default::default() };
        refuse_conflicts(&ledger, &changes, &uncontested)?;
    }
    ledger.release(&changes);

    entry.time = match same_but_for_managers(old, &new, same) || (repeats && same_once_normal(schema, old, &new)) {
        true => previous.and_then(|previous| previous.time),
        false => Some(manager.now.to_string().into()),
    };
    ledger.entries.push(entry);
    ledger.write_to(&mut new);
    if let Some(applied) = to_record {
        last_applied::record(&mut new, applied);
    }
    Ok(new)
}

fn admit(schema: &Schema, live: Option<&Value>, applied: &Value, manager: &Manager) -> Result<()> {
    let (version, kind) = (&applied["apiVersion"], &applied["kind"]);
    let kind_fits = kind.is_string() && live.and_then(|live| live.get("kind")).is_none_or(|live| live == kind);
    if version != manager.api_version || !kind_fits {
        let expected = manager.api_version;
        return Err(Status::bad_request(format_args!(
            "invalid object type: apiVersion {version} and kind {kind} are not those of this {expected} resource"
        )));
    }
    if managed_fields(applied).is_some() {
        return Err(Status::bad_request("metadata.managedFields must be nil"));
    }
    check(Shape::root(schema), applied, &Path::Root, Duplicates::Refused).map_err(untyped("patch"))
}

fn same_once_normal(schema: &Schema, old: &Value, new: &Value) -> bool {
    is_builtin(schema) && same_but_for_managers(old, &normalised(schema, new.clone()), same)
}
