//! Validation and printer columns for Scale, the object of the `scale` subresource.

use coracle_api::names::dns_subdomain;
use coracle_api::{Cause, Time};
use coracle_json::Value;

use crate::Column;
use crate::column::{AGE, NAME, PrinterColumn, count};
use crate::validation::{causes, metadata};

const COLUMNS: [PrinterColumn; 4] = [
    NAME,
    count("Desired", "How many replicas are wanted.", "spec.replicas"),
    count("Available", "How many there are.", "status.replicas"),
    AGE,
];

/// Validates a Scale.
pub fn validate_scale(scale: &Value) -> Vec<Cause> {
    causes(scale, |scale| {
        metadata::validate_object_meta(scale.field("metadata"), true, dns_subdomain);
        scale.field("spec.replicas").non_negative();
    })
}

/// Returns the printer columns of a Scale.
pub fn scale_columns() -> Vec<Column> {
    COLUMNS.iter().map(PrinterColumn::heading).collect()
}

/// Returns a Scale's cell for each of [`scale_columns`].
pub fn scale_cells(scale: &Value, now: Time) -> Vec<Value> {
    COLUMNS.iter().map(|column| column.cell(scale, now)).collect()
}
