//! The kinds StorageClass and VolumeAttributesClass.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use coracle_api::Cause;
use coracle_json::Value;

use crate::column::{AGE, NAME, any, field, name_as};
use crate::row::{MetadataChecks, Row};
use crate::validation::syntax::qualified_name;
use crate::validation::{Cursor, warnings};
use crate::{ValueExt, Write};

/// Without this limit, the number of errors for a list of equal terms would grow with the square of its length.
const MAX_REPEATS: usize = 8;

pub(super) const STORAGE: Row = Row {
    name: "StorageClass",
    plural: "storageclasses",
    short_names: &["sc"],
    returns_deleted: true,
    defaults: &[("StorageClass", |class| {
        class.set_default("reclaimPolicy", "Delete");
        class.set_default("volumeBindingMode", "Immediate");
    })],
    validate: validate_storage,
    warn: |class, _| {
        let requirements = class.items_at("allowedTopologies").flat_map(|term| term.items_at("matchLabelExpressions"));
        requirements.for_each(|requirement| warnings::node_label(requirement.field("key")));
    },
    columns: &[
        name_as(marked_name),
        field("Provisioner", "What makes its volumes.", "provisioner"),
        field("ReclaimPolicy", "What happens to a released volume.", "reclaimPolicy"),
        field("VolumeBindingMode", "When a claim gets its volume.", "volumeBindingMode"),
        any("AllowVolumeExpansion", "Whether its volumes can grow.", |class| class.flag("allowVolumeExpansion").into()),
        AGE,
    ],
    ..Row::CLUSTER
};

pub(super) const ATTRIBUTES: Row = Row {
    name: "VolumeAttributesClass",
    plural: "volumeattributesclasses",
    short_names: &["vac"],
    returns_deleted: true,
    metadata_checks: MetadataChecks::OBJECT_META_TWICE,
    validate: validate_attributes,
    validates_twice: true,
    adjust: Row::validate_once_since_1_35,
    columns: &[NAME, field("DriverName", "The driver that reads its parameters.", "driverName"), AGE],
    ..Row::CLUSTER
};

fn marked_name(class: &Value) -> String {
    let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    let is_default = marks.iter().any(|mark| class.at("metadata.annotations")[mark] == "true");
    format!("{}{}", class.text("metadata.name"), if is_default { " (default)" } else { "" })
}

fn validate_storage(class: Cursor, write: Write) {
    validate_driver_and_parameters(class, "provisioner", write);
    class.field("reclaimPolicy").nonempty().into_iter().for_each(|policy| policy.one_of(&["Delete", "Retain"]));
    class.field("volumeBindingMode").one_of(&["Immediate", "WaitForFirstConsumer"]);
    let terms = class.field("allowedTopologies");
    let mut counts = HashMap::new();
    for term in terms.items() {
        let mut values_by_key = BTreeMap::new();
        for requirement in term.items_at("matchLabelExpressions") {
            let key = requirement.field("key");
            let values = requirement.field("values");
            values.required();
            let mut seen = HashSet::new();
            values.items().for_each(|value| value.unique(&mut seen));
            key.check_syntax(qualified_name);
            if values_by_key.insert(key.text(), BTreeSet::from_iter(seen)).is_some() {
                key.duplicate();
            }
        }
        // Kubernetes reports a term once for each earlier term that it equals, and treats an empty term as equal to all
        // terms.
        let if_empty = if values_by_key.is_empty() { terms.len() } else { 0 };
        let earlier = counts.entry(values_by_key).or_insert(0);
        (0..MAX_REPEATS.min(*earlier + if_empty)).for_each(|_| term.field("matchLabelExpressions").duplicate());
        *earlier += 1;
    }
    if let Some(old) = write.old {
        class.field("reclaimPolicy").forbidden_if(class.value.differs("reclaimPolicy", old), "field is immutable");
        class.check_immutable(old, &["volumeBindingMode"]);
    }
}

fn validate_attributes(class: Cursor, write: Write) {
    validate_driver_and_parameters(class, "driverName", write);
    class.field("parameters").required();
}

fn validate_driver_and_parameters<'a>(class: Cursor<'a>, driver: &'a str, write: Write) {
    const MAX_BYTES: usize = 256 * 1024;
    class.field(driver).require_syntax(|name| qualified_name(&name.to_lowercase()));
    let parameters = class.field("parameters");
    parameters.invalid_if(parameters.value.get("").is_some(), "a key may not be empty");
    let bytes: usize = parameters.entries().map(|(key, value)| key.len() + value.len()).sum();
    if parameters.len() > 512 || bytes > MAX_BYTES {
        parameters.report(Cause::too_long(parameters, MAX_BYTES));
    }
    for field in [driver, "parameters"] {
        // Kubernetes treats `{}` as different from absent parameters.
        let changed =
            write.old.is_some_and(|old| class.value.differs(field, old) || class.field(field).was_sent_empty());
        class.field(field).forbidden_if(changed, "field is immutable");
    }
}
