//! Adds the texts that `kubectl explain` shows to a finished document.

use coracle_api::Version;
use coracle_json::Value;

use crate::definitions::{GVK, all_mut};

/// Any kind says the same about the fields that all kinds have.
const ANY_KIND: &str = "io.k8s.api.core.v1.Pod";

/// Describes the types of a v2 or v3 document, and their fields. A custom kind keeps what its schema says.
///
/// `descriptions` is a JSON object. For the name of each type, it has an object with the text of each field. The text
/// of the type itself is under the empty name. Where a version's texts differ, they are under a name such as
/// `1.36/io.k8s.api.core.v1.PodSpec`.
pub fn add_descriptions(document: &mut Value, version: Version, descriptions: &str) {
    let descriptions: Value = serde_json::from_str(descriptions).unwrap_or_default();
    for (name, definition) in all_mut(document).into_iter().flat_map(|all| all.iter_mut()) {
        let of_version = descriptions.get(format!("{version}/{}", name.as_str()).as_str());
        let texts = of_version.unwrap_or(&descriptions[name.as_str()]);
        let kind = definition[GVK][0]["kind"].as_str().map(str::to_owned);
        let is_kind = kind.is_some();
        let listed = kind.as_deref().and_then(|kind| kind.strip_suffix("List"));
        if let Some(item) = listed.filter(|_| {
            definition["properties"]["items"].is_object() && definition["properties"]["metadata"].is_object()
        }) {
            describe(definition, &format!("A list of {item} objects.").into());
            describe(&mut definition["properties"]["items"], &"The objects.".into());
            describe(&mut definition["properties"]["metadata"], &"The list's own metadata.".into());
        }
        describe(definition, &texts[""]);
        let properties = definition.get_mut("properties").and_then(Value::as_object_mut);
        for (field, property) in properties.into_iter().flat_map(|all| all.iter_mut()) {
            let field = field.as_str();
            describe(property, &texts[field]);
            if is_kind && ["apiVersion", "kind", "metadata"].contains(&field) {
                describe(property, &descriptions[ANY_KIND][field]);
            }
        }
    }
}

fn describe(schema: &mut Value, text: &Value) {
    if !text.is_null() && schema.is_object() && schema.get("description").is_none() {
        schema["description"] = text.clone();
    }
}
