//! Adds the values of the built-in kinds' enums to a finished document.

use coracle_api::Version;
use coracle_json::Value;

use crate::definitions::all_mut;

/// Each row has a type, a field, a version, and the field's values from that version on. A field's rows are in the
/// order of their versions.
const ENUM_VALUES: &str = include_str!("../enum-values.tsv");

/// Gives `enum` to each field of a v2 or v3 document that has one in Kubernetes, or to the field's items.
pub fn add_enum_values(document: &mut Value, version: Version) {
    let Some(definitions) = all_mut(document) else { return };
    for line in ENUM_VALUES.lines().skip(1) {
        let [owner, field, since, values] = line.split('\t').collect::<Vec<_>>()[..] else { continue };
        let applies = since.parse::<Version>().is_ok_and(|since| since.minor() <= version.minor());
        let definition = definitions.get_mut(format!("io.k8s.{owner}").as_str()).filter(|_| applies);
        let Some(property) = definition.and_then(|it| it.get_mut("properties")?.get_mut(field)) else { continue };
        let inner = ["items", "additionalProperties"].into_iter().find(|keyword| property.get(keyword).is_some());
        let schema = match inner {
            Some(keyword) => &mut property[keyword],
            None => property,
        };
        match serde_json::from_str::<Value>(values) {
            Ok(values) if !values.items().is_empty() => schema["enum"] = values,
            _ => drop(schema.as_object_mut().and_then(|keywords| keywords.remove("enum"))),
        }
    }
}
