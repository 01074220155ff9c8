//! Writes and reads snapshots. A snapshot is a Kubernetes List with one more field, which gives its format version.

use coracle_api::{Labels, ObjectKey, Result, Status, Time, Version};
use coracle_json::Value;
use coracle_objects::network::{self, ServiceCIDR};
use coracle_registry::authz::DEFAULT_RBAC_LABEL;
use coracle_registry::controllers::bootstrap::AUTHENTICATION_CONFIG_MAP;
use coracle_registry::object::Metadata;
use coracle_registry::storage::clock::time_past;
use coracle_registry::{Registry, api_services};
use coracle_schema::text;
use coracle_store::{Filter, Page};

/// The field of the List that holds [`FORMAT`].
const FORMAT_FIELD: &str = "coracleSnapshot";
const FORMAT: u64 = 1;
/// The field of the List that holds the cluster's time, if its clock was ahead of the system's.
const TIME_FIELD: &str = "coracleTime";
/// The field of the List that holds the cluster's version of Kubernetes, if that was later than 1.34.
const VERSION_FIELD: &str = "coracleKubernetesVersion";

/// Returns whether each cluster makes this object for itself, so that another cluster's copy would be wrong or useless.
pub(crate) fn is_made_by_each_cluster(collection: &str, key: &ObjectKey, labels: &Labels) -> bool {
    match collection {
        "services" | "endpoints" | "endpointslices.discovery.k8s.io" => {
            key.namespace == "default" && key.name == "kubernetes"
        }
        "configmaps" => {
            key.name == "kube-root-ca.crt" || (key.namespace == "kube-system" && key.name == AUTHENTICATION_CONFIG_MAP)
        }
        api_services::COLLECTION => labels.contains_key(api_services::AUTOMANAGED),
        "leases.coordination.k8s.io" => key.namespace == "kube-node-lease",
        "priorityclasses.scheduling.k8s.io" => key.name.starts_with("system-"),
        "ipaddresses.networking.k8s.io" => network::is_cluster_ip(labels),
        "servicecidrs.networking.k8s.io" => key.name == ServiceCIDR::DEFAULT,
        _ => labels.contains_key(DEFAULT_RBAC_LABEL) && collection.ends_with(".rbac.authorization.k8s.io"),
    }
}

/// Returns a snapshot of every object at one revision. Each object is copied as it is stored, on a line of its own.
pub(crate) fn take(registry: &Registry) -> Result<Vec<u8>> {
    let kinds = registry.catalog().snapshot();
    let at = Some(registry.reader().revision());
    let is_ahead = !registry.clock().offset().is_zero();
    let time =
        if is_ahead { format!(r#""{TIME_FIELD}":"{}","#, registry.clock().now().micros()) } else { String::new() };
    let version = registry.profile().version();
    let version = if version > Version::V1_34 { format!(r#""{VERSION_FIELD}":"{version}","#) } else { String::new() };
    let mut out =
        format!(r#"{{"apiVersion":"v1","kind":"List","{FORMAT_FIELD}":{FORMAT},{version}{time}"items":["#).into_bytes();
    let mut separator: &[u8] = b"\n";
    for served in kinds.all().filter(|served| served.is_stored && kinds.is_preferred(served)) {
        let listing = registry.reader().list(&served.collection, &Filter::default(), Page { at, ..Page::default() });
        for record in listing.map_err(Status::internal)?.items {
            if !is_made_by_each_cluster(&served.collection, &record.key, &record.summary.labels) {
                out.extend_from_slice(std::mem::replace(&mut separator, b",\n"));
                out.extend_from_slice(&record.body.bytes());
            }
        }
    }
    out.extend_from_slice(b"\n]}\n");
    Ok(out)
}

/// The contents of a snapshot, before its objects are decoded.
pub(crate) struct Contents {
    pub(crate) objects: Vec<Value>,
    /// The time that the snapshot's cluster had reached, if it is later than this cluster's.
    pub(crate) later_time: Option<Time>,
}

/// Reads a snapshot, or any YAML documents that are objects or lists of them.
pub(crate) fn read(bytes: &[u8], now: Time, version: Version) -> Result<Contents> {
    let yaml = str::from_utf8(bytes).map_err(|error| Status::bad_request(format_args!("not UTF-8: {error}")))?;
    let mut objects = Vec::new();
    let mut is_blank = true;
    let mut later_time = None;
    for (line, document) in split_documents(yaml) {
        let location = if line == 1 { String::new() } else { format!("in the document that starts at line {line}: ") };
        let invalid = |message: String| Status::bad_request(format_args!("{location}{message}"));
        let value = text::from_yaml(document.as_bytes()).map_err(|error| invalid(error.to_string()))?.value;
        if !value.is_null() {
            is_blank = false;
            let taken_in = value[VERSION_FIELD].as_str().map(str::parse::<Version>).transpose().map_err(invalid)?;
            if let Some(later) = taken_in.filter(|taken_in| *taken_in > version) {
                return Err(invalid(format!(
                    "the snapshot is of Kubernetes {later}, and {version} would lose the fields that it does not have: \
                     use --kubernetes-version {later} or later"
                )));
            }
            let stated_time = value[TIME_FIELD].as_str().map(str::parse::<Time>).transpose();
            let stated_time = stated_time.map_err(|_| invalid(format!("{TIME_FIELD} must be a time in RFC 3339")))?;
            let items = items(value).map_err(invalid)?;
            let time = stated_time.or_else(|| items.iter().filter_map(|object| time_past(object, now)).max());
            later_time = later_time.max(time.filter(|time| *time > now));
            objects.extend(items);
        }
    }
    if is_blank { Err(Status::bad_request("the snapshot is empty")) } else { Ok(Contents { objects, later_time }) }
}

/// Splits YAML into documents, each with the number of its first line. No parsing is needed, because in YAML
/// `---` at the start of a line always begins a document.
fn split_documents(text: &str) -> Vec<(usize, &str)> {
    let mut found = Vec::new();
    let mut first_line = 1;
    let mut start = 0;
    let mut end = 0;
    for (index, line) in text.split_inclusive('\n').enumerate() {
        if line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace)) {
            found.push((first_line, &text[start..end]));
            start = end;
            first_line = index + 1;
        }
        end += line.len();
    }
    found.push((first_line, &text[start..]));
    found
}

/// Returns the items of a List, or the document itself if it is a single object.
fn items(mut document: Value) -> Result<Vec<Value>, String> {
    if !document.is_object() {
        return Err("expected a Kubernetes object or a List of them".to_owned());
    }
    if let Some(format) = document.get(FORMAT_FIELD).filter(|format| format.as_u64() != Some(FORMAT)) {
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
