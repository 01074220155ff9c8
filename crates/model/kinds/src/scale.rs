//! The Scale that a workload's `scale` subresource shows.

use coracle_api::names::dns_subdomain;
use coracle_api::{Cause, Time};
use coracle_json::Value;

use crate::Column;
use crate::toolkit::column::{AGE, NAME, Printed, count};
use crate::toolkit::{causes, metadata};

const COLUMNS: [Printed; 4] = [
    NAME,
    count("Desired", "How many replicas are wanted.", "spec.replicas"),
    count("Available", "How many there are.", "status.replicas"),
    AGE,
];

/// What is wrong with a Scale.
pub fn validate_scale(scale: &Value) -> Vec<Cause> {
    causes(scale, |scale| {
        metadata::whole(scale.field("metadata"), true, dns_subdomain);
        scale.field("spec.replicas").non_negative();
    })
}

pub fn scale_columns() -> Vec<Column> {
    COLUMNS.iter().map(Printed::heading).collect()
}

pub fn scale_cells(scale: &Value, now: Time) -> Vec<Value> {
    COLUMNS.iter().map(|column| column.cell(scale, now)).collect()
}
