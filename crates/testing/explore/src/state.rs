//! The cluster's objects in a form that can be compared between runs.
//!
//! An object becomes a flat map from field paths to text. What differs between any two runs, such as times and
//! addresses, is replaced by a placeholder here. What is random only in this controller is learned in `baseline`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Names an object across runs: `Kind/namespace/name`, or `Kind/name`. A custom kind has its group, as in
/// `Widget.example.com`. A generated name is its prefix and `*`, so several objects can have one id.
pub(crate) type ObjectId = String;

/// The value at each path, such as `spec.containers[web].image`.
pub(crate) type Fields = BTreeMap<String, String>;

pub(crate) const UID: &str = "metadata.uid";
pub(crate) const NAME: &str = "metadata.name";
pub(crate) const DELETION_TIMESTAMP: &str = "metadata.deletionTimestamp";

/// Bookkeeping that depends on how many writes there were, and not on their result.
const SKIPPED_PATH_PREFIXES: [&str; 7] = [
    "apiVersion",
    "metadata.annotations.deployment.kubernetes.io/",
    "metadata.annotations.kopf.zalando.org/",
    "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
    "metadata.creationTimestamp",
    "metadata.managedFields",
    "status.kopf",
];
const OLD_GENERATION: &str = "an old generation";
const SECONDS_PER_DAY: f64 = 86_400.0;

/// Dates, times of day, and the addresses that the cluster gives to pods and Services.
#[expect(clippy::unwrap_used, reason = "the pattern is a constant")]
static TIME_OR_ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:?\d\d)?|\b10(\.\d{1,3}){3}\b(/\d+)?")
        .unwrap()
});

/// One object, as a worker has read it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Observed {
    pub(crate) id: ObjectId,
    pub(crate) fields: Fields,
}

/// The objects that share one id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Group {
    pub(crate) count: usize,
    /// The sorted values that the objects have at each path. Objects with generated names need no pairing this way.
    pub(crate) fields: BTreeMap<String, Vec<String>>,
}

pub(crate) type State = BTreeMap<ObjectId, Group>;

pub(crate) fn object_id(kind: &str, namespace: &str, name: &str) -> ObjectId {
    if namespace.is_empty() { format!("{kind}/{name}") } else { format!("{kind}/{namespace}/{name}") }
}

/// The id of a stored object.
pub(crate) fn observed_id(kind: &str, object: &Value) -> ObjectId {
    let metadata = |field: &str| object["metadata"][field].as_str().unwrap_or_default();
    let name = match metadata("generateName") {
        prefix if is_generated_from(metadata("name"), prefix) => format!("{prefix}*"),
        _ => metadata("name").to_owned(),
    };
    object_id(kind, metadata("namespace"), &name)
}

pub(crate) fn kind_of(id: &str) -> &str {
    id.split('/').next().unwrap_or_default()
}

pub(crate) fn is_generated(id: &str) -> bool {
    id.ends_with('*')
}

/// Whether this field holds a Secret's data, which is never shown.
pub(crate) fn is_secret_data(id: &str, path: &str) -> bool {
    kind_of(id) == "Secret" && path.starts_with("data.")
}

/// Whether the controller of this workload replaces its pods when this field changes.
pub(crate) fn is_in_pod_template(path: &str) -> bool {
    path.starts_with("spec.template.") || path.starts_with("spec.jobTemplate.")
}

/// Whether `path` is `parent` or lies inside it.
pub(crate) fn is_within(path: &str, parent: &str) -> bool {
    parent.is_empty() || path.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

impl Observed {
    /// Whether this is a custom object whose controller says that it has not finished with the newest spec.
    pub(crate) fn is_behind(&self) -> bool {
        kind_of(&self.id).contains('.')
            && self.fields.get("status.observedGeneration").is_some_and(|value| value == OLD_GENERATION)
    }

    /// Flattens an object. `now` is the Unix time, by which numbers that are timestamps are recognised.
    pub(crate) fn new(kind: &str, object: &Value, now: f64) -> Self {
        let id = observed_id(kind, object);
        let mut flattener =
            Flattener { id: &id, generation: &object["metadata"]["generation"], now, fields: Fields::new() };
        flattener.visit("", object);
        let mut fields = flattener.fields;
        if kind == "ClusterRole" && object["aggregationRule"].is_object() {
            // A built-in controller copies these rules from other roles, which are compared themselves.
            fields.retain(|path, _| !is_within(path, "rules"));
        }
        Self { id, fields }
    }
}

/// The server adds five characters to a prefix. A StatefulSet's pod has a `generateName` too, but an ordinal after it.
fn is_generated_from(name: &str, prefix: &str) -> bool {
    const MAX_PREFIX_BYTES: usize = 58;
    !prefix.is_empty() && name.len() == prefix.len().min(MAX_PREFIX_BYTES) + 5
}

impl Group {
    pub(crate) fn add(&mut self, fields: impl Iterator<Item = (String, String)>) {
        self.count += 1;
        for (path, value) in fields {
            let values = self.fields.entry(path).or_default();
            values.insert(values.partition_point(|other| *other < value), value);
        }
    }
}

struct Flattener<'a> {
    id: &'a str,
    generation: &'a Value,
    now: f64,
    fields: Fields,
}

impl Flattener<'_> {
    fn visit(&mut self, path: &str, value: &Value) {
        if SKIPPED_PATH_PREFIXES.iter().any(|prefix| path.starts_with(prefix)) {
            return;
        }
        match value {
            Value::Null => {}
            Value::Object(entries) => {
                for (key, value) in entries {
                    self.visit(&if path.is_empty() { key.clone() } else { format!("{path}.{key}") }, value);
                }
            }
            Value::Array(items) => self.visit_list(path, items),
            Value::String(text) => self.visit_leaf(path, value, text.clone()),
            other => self.visit_leaf(path, value, other.to_string()),
        }
    }

    /// The order of a list is not compared: a controller that fills one from a hash map has no bug.
    fn visit_list(&mut self, path: &str, items: &[Value]) {
        let keys = ["name", "type"].into_iter().find_map(|field| {
            let keyed: BTreeMap<_, _> = items.iter().filter_map(|item| Some((item[field].as_str()?, item))).collect();
            (keyed.len() == items.len()).then_some(keyed)
        });
        if let Some(keyed) = keys {
            keyed.into_iter().for_each(|(key, item)| self.visit(&format!("{path}[{key}]"), item));
        } else {
            let mut sorted = Vec::from_iter(items);
            sorted.sort_by_cached_key(ToString::to_string);
            sorted.into_iter().enumerate().for_each(|(index, item)| self.visit(&format!("{path}[{index}]"), item));
        }
    }

    fn visit_leaf(&mut self, path: &str, value: &Value, text: String) {
        let lowercase_path = path.to_lowercase();
        let text = if is_secret_data(self.id, path) {
            // Decoded, so that a copy of the value in another object is recognised.
            BASE64_STANDARD.decode(&text).ok().and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or(text)
        } else if path.ends_with("observedGeneration") {
            if value == self.generation { "the current generation" } else { OLD_GENERATION }.to_owned()
        } else if lowercase_path.ends_with("resourceversion")
            || (lowercase_path.ends_with("generation") && text.parse::<u64>().is_ok())
        {
            return;
        } else if is_in_pod_template(path) {
            // A time here restarts the pods whenever it changes, so it must stay visible.
            text
        } else {
            self.with_placeholders(text)
        };
        self.fields.insert(path.to_owned(), text);
    }

    fn with_placeholders(&self, text: String) -> String {
        // Unix times come in seconds, milliseconds, microseconds and nanoseconds.
        let is_near_now =
            |number: f64| [1.0, 1e3, 1e6, 1e9].iter().any(|unit| (number / unit - self.now).abs() < SECONDS_PER_DAY);
        if text.parse().is_ok_and(is_near_now) {
            return "<time>".to_owned();
        }
        // The pattern is slow, and most values have too few digits to match it.
        if text.bytes().filter(u8::is_ascii_digit).count() < 5 {
            return text;
        }
        let placeholder = |found: &regex_lite::Captures<'_>| match &found[0] {
            time if time.contains(':') => "<time>".to_owned(),
            range if range.contains('/') => range.to_owned(),
            _ => "<address>".to_owned(),
        };
        TIME_OR_ADDRESS.replace_all(&text, placeholder).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NOW: f64 = 1_800_000_000.0;

    #[test]
    fn times_addresses_order_and_bookkeeping_do_not_tell_objects_apart() {
        let widget = |time: &str, unix: u64, address: &str, generation: u64, zones: [&str; 2]| {
            let conditions = json!([{"type": "Ready", "lastTransitionTime": time, "observedGeneration": generation}]);
            let metadata = json!({"name": "a", "generation": generation, "resourceVersion": unix.to_string()});
            let status =
                json!({"conditions": conditions, "seen": unix, "url": format!("http://{address}:80"), "zones": zones});
            Observed::new("Widget.example.com", &json!({"metadata": metadata, "status": status}), NOW)
        };
        let first = widget("2027-01-15T08:00:00Z", 1_800_000_001, "10.96.0.7", 1, ["a", "b"]);
        assert_eq!(first, widget("2027-01-15T08:00:09.25+00:00", 1_800_000_002_000, "10.96.3.1", 4, ["b", "a"]));
        assert_eq!(first.fields["status.conditions[Ready].observedGeneration"], "the current generation");
        assert_eq!(first.fields["status.url"], "http://<address>:80");
    }

    #[test]
    fn a_generated_name_becomes_its_prefix_but_an_ordinal_stays() {
        let id = |name| {
            Observed::new("Pod", &json!({"metadata": {"name": name, "generateName": "web-", "namespace": "shop"}}), NOW)
                .id
        };
        assert_eq!([id("web-x7k2p"), id("web-0")], ["Pod/shop/web-*", "Pod/shop/web-0"]);
    }
}
