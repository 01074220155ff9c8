//! Builds objects from templates. A template stays JSON, so that no field is lost that the views do not know.

use coracle_api::Labels;
use coracle_objects::{OwnerReference, Resource};
use serde::Deserialize;
use serde_json::{Value, json};

/// The characters of a hash. There are no vowels, so that a hash cannot spell a word.
const DIGITS: &[u8; 10] = b"456789bcdf";

/// Builds a pod from `template`. It is controlled by `owner`, and its name is generated from the owner's.
pub(crate) fn pod<O: Resource>(owner: &O, template: &Value) -> Value {
    pod_controlled_by(&owner.as_controller(), template)
}

fn pod_controlled_by(owner: &OwnerReference, template: &Value) -> Value {
    let metadata = &template["metadata"];
    json!({
        "metadata": {
            "generateName": format!("{}-", owner.name),
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
            "finalizers": metadata["finalizers"],
            "ownerReferences": [owner],
        },
        "spec": template["spec"],
    })
}

pub(crate) fn labels(template: &Value) -> Labels {
    Labels::deserialize(&template["metadata"]["labels"]).unwrap_or_default()
}

/// Returns the value at `path`. Any step on the way that is not an object is replaced by one.
pub(crate) fn field<'a>(object: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(object, |parent, name| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[name]
    })
}

/// Changes the list at `path`, which starts empty if there is none.
pub(crate) fn edit_list(object: &mut Value, path: &[&str], edit: impl FnOnce(&mut Vec<Value>)) {
    let place = field(object, path);
    let mut list = place.as_array_mut().map(std::mem::take).unwrap_or_default();
    edit(&mut list);
    *place = list.into();
}

pub(crate) fn set_label(object: &mut Value, name: &str, value: &str) {
    *field(object, &["metadata", "labels", name]) = value.into();
}

/// Returns a short hash of a template, for names and labels. A different count of collisions gives a different hash.
pub(crate) fn hash(template: &Value, collisions: Option<i32>) -> String {
    let mut sorted = template.clone();
    sorted.sort_all_objects();
    let sum = crc32fast::hash(format!("{sorted}{}", collisions.unwrap_or(0)).as_bytes());
    sum.to_string().bytes().map(|digit| char::from(DIGITS[usize::from(digit - b'0')])).collect()
}

/// Returns `PREFIX-SUFFIX`, with the prefix shortened to keep the whole within `limit` bytes.
pub(crate) fn name(prefix: &str, suffix: &str, limit: usize) -> String {
    let prefix: String = prefix.chars().take(limit.saturating_sub(suffix.len() + 1)).collect();
    format!("{}-{suffix}", prefix.trim_end_matches('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_follows_content_and_collisions_but_not_the_order_of_fields() {
        let parsed = |text: &str, collisions| hash(&serde_json::from_str(text).unwrap(), collisions);
        let first = parsed(r#"{"a": 1, "b": 2}"#, None);
        assert_eq!(parsed(r#"{"b": 2, "a": 1}"#, Some(0)), first);
        assert_ne!(parsed(r#"{"a": 1, "b": 3}"#, None), first);
        assert_ne!(parsed(r#"{"a": 1, "b": 2}"#, Some(1)), first);
    }

    #[test]
    fn a_long_prefix_is_shortened_to_keep_the_suffix() {
        assert_eq!(
            [name("web", "45", 8), name("webserver", "45", 8), name("webs.example", "45", 8)],
            ["web-45", "webse-45", "webs-45"]
        );
    }
}
