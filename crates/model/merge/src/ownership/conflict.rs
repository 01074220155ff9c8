//! Detects conflicts: an apply that would change fields that other managers own.

use coracle_api::{Cause, Details, Reason, Result, Status};

use super::field_set::FieldSet;
use super::managed_fields::{Entry, ManagedFields, Operation};
use super::versions::Comparison;

/// Returns a 409 that lists the conflicts, if there are any. The fields in `exempt` change owner without a conflict.
pub(super) fn check_conflicts(others: &ManagedFields, changes: &Comparison, exempt: &FieldSet) -> Result<()> {
    let mut causes = Vec::new();
    let mut summary = Vec::new();
    for entry in &others.entries {
        let owner = describe(entry);
        let mut paths = Vec::new();
        let mut taken = entry.fields.intersection(&changes.in_version(&entry.api_version).written);
        taken.subtract(exempt);
        taken.paths("", &mut paths);
        if !paths.is_empty() {
            summary.push(format!("conflicts with {owner}:\n- {}", paths.join("\n- ")));
        }
        causes.extend(
            paths.iter().map(|path| Cause::new("FieldManagerConflict", path, format!("conflict with {owner}"))),
        );
    }
    let message = match &causes[..] {
        [] => return Ok(()),
        [only] => format!("Apply failed with 1 conflict: {}: {}", only.message, only.field),
        _ => format!("Apply failed with {} conflicts: {}", causes.len(), summary.join("\n")),
    };
    Err(Status::new(Reason::Conflict, message).with_details(Details { causes, ..Details::default() }))
}

fn describe(entry: &Entry) -> String {
    let mut owner = format!("{:?}", entry.manager);
    if !entry.subresource.is_empty() {
        owner += &format!(" with subresource {:?}", entry.subresource);
    }
    if entry.operation == Operation::Update {
        owner += &format!(" using {}", entry.api_version);
    }
    owner
}
