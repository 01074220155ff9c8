//! `scheduling.k8s.io`.

use crate::Write;
use crate::toolkit::column::{AGE, NAME, any, count, field};
use crate::toolkit::{At, Group, Rechecks, Row, ValueExt};

pub(super) const GROUP: Group =
    Group { name: "scheduling.k8s.io", version: "v1", package: "api.scheduling.v1", rows: &[PRIORITY_CLASS] };

const HIGHEST_USER_PRIORITY: i64 = 1_000_000_000;
const SYSTEM_CLASSES: [(&str, i64); 2] =
    [("system-node-critical", 2_000_001_000), ("system-cluster-critical", 2_000_000_000)];

const PRIORITY_CLASS: Row = Row {
    name: "PriorityClass",
    plural: "priorityclasses",
    short_names: &["pc"],
    defaults: &[("PriorityClass", |class| class.set_default("preemptionPolicy", "PreemptLowerPriority"))],
    // It starts at one and never moves.
    generation: &["metadata.name"],
    rechecks: Rechecks::TRANSITION,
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

fn validate(class: At, write: Write) {
    let (name, value) = (class.field("metadata.name"), class.field("value"));
    if let Some(old) = write.old {
        value.forbidden_if(class.value.differs("value", old), "may not be changed in an update.");
        return class.keeps(old, &["preemptionPolicy"]);
    }
    if name.text().starts_with("system-") {
        let known = SYSTEM_CLASSES.contains(&(name.text(), value.int())) && !class.has("globalDefault");
        name.forbidden_if(!known, "names that begin with 'system-' are reserved for the two system classes");
    } else {
        value.forbidden_if(value.int() > HIGHEST_USER_PRIORITY, "a user's priority may be at most 1000000000");
    }
    class.field("preemptionPolicy").needs_one_of(&["PreemptLowerPriority", "Never"]);
}
