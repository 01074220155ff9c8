//! StorageClass and VolumeAttributesClass.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use coracle_api::Cause;
use coracle_json::Value;

use crate::Write;
use crate::toolkit::column::{AGE, NAME, any, field, name_as};
use crate::toolkit::syntax::qualified_name;
use crate::toolkit::{At, Rechecks, Row, ValueExt, warnings};

/// Keeps the causes of a long list of equal terms from growing with its square.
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
    validate: storage,
    warn: |class, _| {
        let requirements = class.each("allowedTopologies").flat_map(|term| term.each("matchLabelExpressions"));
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
    rechecks: Rechecks::TWICE,
    validate: attributes,
    validates_twice: true,
    columns: &[NAME, field("DriverName", "The driver that reads its parameters.", "driverName"), AGE],
    ..Row::CLUSTER
};

fn marked_name(class: &Value) -> String {
    let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    let is_default = marks.iter().any(|mark| class.at("metadata.annotations")[mark] == "true");
    format!("{}{}", class.text("metadata.name"), if is_default { " (default)" } else { "" })
}

fn storage(class: At, write: Write) {
    driver_and_parameters(class, "provisioner", write);
    class.field("reclaimPolicy").nonempty().into_iter().for_each(|policy| policy.one_of(&["Delete", "Retain"]));
    class.field("volumeBindingMode").one_of(&["Immediate", "WaitForFirstConsumer"]);
    let terms = class.field("allowedTopologies");
    let mut counts = HashMap::new();
    for term in terms.items() {
        let mut values_by_key = BTreeMap::new();
        for requirement in term.each("matchLabelExpressions") {
            let (key, values) = (requirement.field("key"), requirement.field("values"));
            values.required();
            let mut seen = HashSet::new();
            values.items().for_each(|value| value.unique(&mut seen));
            key.syntax(qualified_name);
            if values_by_key.insert(key.text(), BTreeSet::from_iter(seen)).is_some() {
                key.duplicate();
            }
        }
        // Kubernetes reports a term once for each earlier one that it equals. It takes an empty term to equal all of them.
        let if_empty = if values_by_key.is_empty() { terms.len() } else { 0 };
        let earlier = counts.entry(values_by_key).or_insert(0);
        (0..MAX_REPEATS.min(*earlier + if_empty)).for_each(|_| term.field("matchLabelExpressions").duplicate());
        *earlier += 1;
    }
    if let Some(old) = write.old {
        class.field("reclaimPolicy").forbidden_if(class.value.differs("reclaimPolicy", old), "field is immutable");
        class.keeps(old, &["volumeBindingMode"]);
    }
}

fn attributes(class: At, write: Write) {
    driver_and_parameters(class, "driverName", write);
    class.field("parameters").required();
}

fn driver_and_parameters<'a>(class: At<'a>, driver: &'a str, write: Write) {
    const MOST_BYTES: usize = 256 * 1024;
    class.field(driver).needs(|name| qualified_name(&name.to_lowercase()));
    let parameters = class.field("parameters");
    parameters.invalid_if(parameters.value.get("").is_some(), "a key may not be empty");
    let bytes: usize = parameters.entries().map(|(key, value)| key.len() + value.len()).sum();
    if parameters.len() > 512 || bytes > MOST_BYTES {
        parameters.report(Cause::too_long(parameters, MOST_BYTES));
    }
    for field in [driver, "parameters"] {
        // To Kubernetes, `{}` differs from no parameters.
        let changed =
            write.old.is_some_and(|old| class.value.differs(field, old) || class.field(field).was_sent_empty());
        class.field(field).forbidden_if(changed, "field is immutable");
    }
}
