//! The snapshot format: a Kubernetes List with a version stamp.

use coracle_api::{ObjectKey, Result, Status, Time};
use coracle_json::Value;
use coracle_registry::Registry;
use coracle_registry::object::Metadata;
use coracle_registry::storage::clock::time_past;
use coracle_schema::text;
use coracle_store::{Filter, Page};

const STAMP: &str = "coracleSnapshot";
const FORMAT: u64 = 1;
/// The cluster's time, if its clock was ahead of the system's.
const TIME: &str = "coracleTime";

/// Whether each cluster makes this object for itself, so that another cluster's copy would be wrong or idle.
pub(crate) fn is_made_by_each_cluster(collection: &str, key: &ObjectKey, is_default_rbac: bool) -> bool {
    match collection {
        "services" | "endpoints" | "endpointslices.discovery.k8s.io" => {
            key.namespace == "default" && key.name == "kubernetes"
        }
        "configmaps" => key.name == "kube-root-ca.crt",
        "leases.coordination.k8s.io" => key.namespace == "kube-node-lease",
        "priorityclasses.scheduling.k8s.io" => key.name.starts_with("system-"),
        _ => is_default_rbac && collection.ends_with(".rbac.authorization.k8s.io"),
    }
}

pub(crate) const DEFAULT_RBAC_LABEL: &str = "kubernetes.io/bootstrapping";

/// Every object at one revision, as it is stored, one to a line.
pub(crate) fn take(registry: &Registry) -> Result<Vec<u8>> {
    let (kinds, at) = (registry.catalog().snapshot(), Some(registry.reader().revision()));
    let is_ahead = !registry.clock().offset().is_zero();
    let time = if is_ahead { format!(r#""{TIME}":"{}","#, registry.clock().now().micros()) } else { String::new() };
    let mut out = format!(r#"{{"apiVersion":"v1","kind":"List","{STAMP}":{FORMAT},{time}"items":["#).into_bytes();
    let mut separator: &[u8] = b"\n";
    for served in kinds.all().filter(|served| served.is_stored && kinds.is_preferred(served)) {
        let listing = registry.reader().list(&served.collection, &Filter::default(), Page { at, ..Page::default() });
        for record in listing.map_err(Status::internal)?.items {
            let is_default_rbac = record.summary.labels.contains_key(DEFAULT_RBAC_LABEL);
            if !is_made_by_each_cluster(&served.collection, &record.key, is_default_rbac) {
                out.extend_from_slice(std::mem::replace(&mut separator, b",\n"));
                out.extend_from_slice(&record.body);
            }
        }
    }
    out.extend_from_slice(b"\n]}\n");
    Ok(out)
}

pub(crate) struct Contents {
    pub(crate) objects: Vec<Value>,
    /// The time that their cluster had reached, if it is later than this cluster's.
    pub(crate) later_time: Option<Time>,
}

/// Reads a snapshot, or any YAML documents that are objects or lists of them.
pub(crate) fn read(bytes: &[u8], now: Time) -> Result<Contents> {
    let whole = str::from_utf8(bytes).map_err(|error| Status::bad_request(format_args!("not UTF-8: {error}")))?;
    let (mut objects, mut is_blank) = (Vec::new(), true);
    let mut later_time = None;
    for (line, document) in documents(whole) {
        let place = if line == 1 { String::new() } else { format!("in the document that starts at line {line}: ") };
        let refuse = |why: String| Status::bad_request(format_args!("{place}{why}"));
        let value = text::from_yaml(document.as_bytes()).map_err(|error| refuse(error.to_string()))?.value;
        if !value.is_null() {
            is_blank = false;
            let stated = value[TIME].as_str().map(str::parse::<Time>).transpose();
            let stated = stated.map_err(|_| refuse(format!("{TIME} must be a time in RFC 3339")))?;
            let items = items(value).map_err(refuse)?;
            let time = stated.or_else(|| items.iter().filter_map(|object| time_past(object, now)).max());
            later_time = later_time.max(time.filter(|time| *time > now));
            objects.extend(items);
        }
    }
    if is_blank { Err(Status::bad_request("the snapshot is empty")) } else { Ok(Contents { objects, later_time }) }
}

/// Each with the number of its first line. In YAML, `---` at the start of a line always begins a document.
fn documents(text: &str) -> Vec<(usize, &str)> {
    let (mut found, mut start, mut first_line, mut end) = (Vec::new(), 0, 1, 0);
    for (index, line) in text.split_inclusive('\n').enumerate() {
        if line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace)) {
            found.push((first_line, &text[start..end]));
            (start, first_line) = (end, index + 1);
        }
        end += line.len();
    }
    found.push((first_line, &text[start..]));
    found
}

fn items(mut document: Value) -> Result<Vec<Value>, String> {
    if !document.is_object() {
        return Err("expected a Kubernetes object or a List of them".to_owned());
    }
    if let Some(format) = document.get(STAMP).filter(|format| format.as_u64() != Some(FORMAT)) {
        return Err(format!("the snapshot has format {format}, and this Coracle reads format {FORMAT}"));
    }
    // A custom kind may be called AllowList and have items, but its objects have names.
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && document.name().is_empty();
    match document.get_mut("items").filter(|_| is_list).map(Value::take) {
        Some(Value::Array(items)) => Ok(items),
        Some(Value::Null) => Ok(Vec::new()),
        Some(_) => Err("the items of a List must be a list".to_owned()),
        None => Ok(vec![document]),
    }
}
