//! LimitRange.

use serde_json::Value;

use super::resources::{inherit, round};
use crate::toolkit::column::{NAME, field};
use crate::toolkit::{Json, Rechecks, Row};

const LISTS: [&str; 5] = ["max", "min", "default", "defaultRequest", "maxLimitRequestRatio"];

pub(super) const ROW: Row = Row {
    name: "LimitRange",
    plural: "limitranges",
    short_names: &["limits"],
    creates_on_update: true,
    defaults: &[("LimitRangeItem", default)],
    rechecks: Rechecks::WHOLE,
    columns: &[NAME, field("Created At", "When it was created.", "metadata.creationTimestamp").typed("date")],
    ..Row::NAMESPACED
};

fn default(item: &mut Value) {
    if item.text("type") == "Container" {
        inherit(item, "max", "default");
        inherit(item, "default", "defaultRequest");
        inherit(item, "min", "defaultRequest");
    }
    round(item, &LISTS);
}
