//! ResourceQuota.

use serde_json::Value;

use super::resources;
use crate::toolkit::column::{AGE, NAME, text};
use crate::toolkit::{Json, Row, STATUS};

pub(super) const ROW: Row = Row {
    name: "ResourceQuota",
    plural: "resourcequotas",
    short_names: &["quota"],
    subresources: &[STATUS],
    returns_deleted: true,
    defaults: &[("ResourceQuota", |quota| resources::round(quota, &["spec.hard", "status.hard", "status.used"]))],
    columns: &[
        NAME,
        text("Request", "What is requested, and the most that may be.", |quota| usage(quota, false)),
        text("Limit", "The sum of the limits, and the most that it may be.", |quota| usage(quota, true)),
        AGE,
    ],
    ..Row::NAMESPACED
};

fn usage(quota: &Value, of_limits: bool) -> String {
    let listed = quota.map("status.hard").filter(|(name, _)| name.starts_with("limits.") == of_limits);
    let used = |name: &str| quota.at("status.used")[name].as_str().unwrap_or("0");
    listed.map(|(name, hard)| format!("{name}: {}/{}", used(name), hard.text(""))).collect::<Vec<_>>().join(", ")
}
