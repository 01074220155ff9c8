//! From the values in a file to decoded objects of known kinds.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Status};
use coracle_custom::{DEFINITIONS, Definition, compute_status};
use coracle_json::{Value, json};
use coracle_registry::Registry;
use coracle_registry::catalog::ResourceInfo;
use coracle_registry::object::Metadata;
use coracle_registry::request::Request;
use coracle_registry::resources::NAMESPACES;

pub(super) struct Arrival {
    pub(super) request: Request,
    pub(super) object: Value,
    /// Such as `Pod default/web`.
    pub(super) label: String,
    /// It came without a uid, so it has never been in a cluster.
    pub(super) is_new: bool,
}

struct Decoder<'a> {
    registry: &'a Registry,
    /// By apiVersion and kind.
    kinds: HashMap<(String, String), Arc<ResourceInfo>>,
    uids: HashMap<(Arc<str>, ObjectKey), String>,
    taken_uids: HashSet<String>,
    arrivals: Vec<Arrival>,
}

pub(super) fn refusal(label: &str, error: &Status) -> Status {
    Status::bad_request(format_args!("{label}: {error}"))
}

fn type_of(served: &Arc<ResourceInfo>) -> ((String, String), Arc<ResourceInfo>) {
    ((served.api_version.clone(), served.kind.name.to_string()), served.clone())
}

/// Namespaces and definitions come first. Also gives the kinds that those definitions are to serve.
pub(super) fn arrivals(registry: &Registry, values: Vec<Value>) -> Result<(Vec<Arrival>, Vec<Arc<ResourceInfo>>)> {
    let current = registry.catalog().snapshot();
    let kinds = current.all().filter(|served| served.is_stored).map(type_of).collect();
    let mut decoder =
        Decoder { registry, kinds, uids: HashMap::new(), taken_uids: HashSet::new(), arrivals: Vec::new() };
    let (definitions, others): (Vec<_>, Vec<_>) = values.into_iter().enumerate().partition(|(_, value)| {
        value["kind"] == "CustomResourceDefinition" && value["apiVersion"] == DEFINITIONS.api_version()
    });
    definitions.into_iter().try_for_each(|(index, value)| decoder.read(index, value))?;

    let mut defined = Vec::new();
    for Arrival { object, label, .. } in &decoder.arrivals {
        // A definition must never give its objects a built-in kind's collection.
        if current.all().any(|served| !served.kind.custom && *served.collection == *object.name()) {
            continue;
        }
        let mut accepted = object.clone();
        accepted["status"] = compute_status(object, &[], registry.clock().now());
        let definition = Arc::new(Definition::new(&accepted).map_err(|error| refusal(label, &error))?);
        let serve = |kind| {
            Arc::new(ResourceInfo {
                definition: Some(definition.clone()),
                ..ResourceInfo::new(kind, definition.stored_kind())
            })
        };
        // A snapshot has objects in their storage version, which need not be served.
        decoder.kinds.extend([type_of(&serve(definition.stored_kind()))]);
        defined.extend(definition.kinds().into_iter().map(serve));
    }
    decoder.kinds.extend(defined.iter().map(type_of));
    others.into_iter().try_for_each(|(index, value)| decoder.read(index, value))?;
    decoder.add_missing_namespaces()?;

    let mut arrivals = decoder.arrivals;
    arrivals.sort_by_key(|arrival| *arrival.request.resource() != NAMESPACES);
    Ok((arrivals, defined))
}

impl Decoder<'_> {
    fn read(&mut self, index: usize, value: Value) -> Result<()> {
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| value[field].as_str().unwrap_or_default());
        if [api_version, kind, value.name()].contains(&"") {
            let number = index + 1;
            return Err(Status::bad_request(format_args!("object {number} needs an apiVersion, a kind and a name")));
        }
        let label = format!("{kind} {}", value.key());
        let Some(served) = self.kinds.get(&(api_version.to_owned(), kind.to_owned())) else {
            let why = format!("{api_version} {kind} is not served; a custom kind needs its CustomResourceDefinition");
            return Err(Status::bad_request(format_args!("{label}: {why}")));
        };
        let (request, mut object) =
            self.registry.decode_import(served, value).map_err(|error| refusal(&label, &error))?;
        let is_new = object.uid().is_empty();
        if is_new {
            object.set_meta("uid", uuid::Uuid::new_v4().to_string());
        }
        let uid = object.uid().to_owned();
        match self.uids.insert((served.collection.clone(), object.key()), uid.clone()) {
            // As when events are listed in both of their groups.
            Some(earlier) if earlier == uid => return Ok(()),
            Some(_) => return Err(Status::bad_request(format_args!("{label} is given twice"))),
            None if !self.taken_uids.insert(uid) => {
                return Err(Status::bad_request(format_args!("{label} has the uid of another object")));
            }
            None => self.arrivals.push(Arrival { request, object, label, is_new }),
        }
        Ok(())
    }

    fn add_missing_namespaces(&mut self) -> Result<()> {
        let collection: Arc<str> = NAMESPACES.to_string().into();
        let used: BTreeSet<String> = self.arrivals.iter().map(|arrival| arrival.object.key().namespace).collect();
        for name in used.into_iter().filter(|name| !name.is_empty()) {
            let place = (collection.clone(), ObjectKey::cluster(&name));
            if !self.uids.contains_key(&place) && self.registry.reader().get(&collection, &place.1).is_none() {
                self.read(0, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))?;
            }
        }
        Ok(())
    }
}
