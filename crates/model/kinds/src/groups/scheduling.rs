//! The API group `scheduling.k8s.io`, whose only kind is PriorityClass.

use crate::column::{AGE, NAME, any, count, field};
use crate::row::{Group, MetadataChecks, Row};
use crate::validation::Cursor;
use crate::{ValueExt, Write};

pub(super) const GROUP: Group =
    Group { name: "scheduling.k8s.io", version: "v1", package: "api.scheduling.v1", rows: &[PRIORITY_CLASS] };

const MAX_USER_PRIORITY: i64 = 1_000_000_000;
const SYSTEM_CLASSES: [(&str, i64); 2] =
    [("system-node-critical", 2_000_001_000), ("system-cluster-critical", 2_000_000_000)];

const PRIORITY_CLASS: Row = Row {
    name: "PriorityClass",
    plural: "priorityclasses",
    short_names: &["pc"],
    defaults: &[("PriorityClass", |class| class.set_default("preemptionPolicy", "PreemptLowerPriority"))],
    // The name cannot change, so the generation starts at one and stays there.
    generation: &["metadata.name"],
    metadata_checks: MetadataChecks::UPDATE,
    validate,
    columns: &[
        NAME,
        count("Value", "The priority that its pods get.", "value"),
        any("Global-Default", "Whether pods with no class get it.", |class| class.flag("globalDefault").into())
            .typed("boolean"),
        AGE,
        field("PreemptionPolicy", "Whether its pods may displace others.", "preemptionPolicy"),
    ],
    ..Row::CLUSTER
};

fn validate(class: Cursor, write: Write) {
    let name = class.field("metadata.name");
    let value = class.field("value");
    if let Some(old) = write.old {
        value.forbidden_if(class.value.differs("value", old), "may not be changed in an update.");
        return class.check_immutable(old, &["preemptionPolicy"]);
    }
    if name.text().starts_with("system-") {
        let known = SYSTEM_CLASSES.contains(&(name.text(), value.int())) && !class.has("globalDefault");
        name.forbidden_if(!known, "names that begin with 'system-' are reserved for the two system classes");
    } else {
        value.forbidden_if(value.int() > MAX_USER_PRIORITY, "a user's priority may be at most 1000000000");
    }
    class.field("preemptionPolicy").require_one_of(&["PreemptLowerPriority", "Never"]);
}
