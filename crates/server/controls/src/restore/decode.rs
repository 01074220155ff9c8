//! Decodes the values of a snapshot into objects of known kinds, including the kinds that its own CRDs define.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use coracle_api::{ObjectKey, Result, Status};
use coracle_custom::{DEFINITIONS, Definition, compute_status};
use coracle_json::{Value, json};
use coracle_registry::Registry;
use coracle_registry::catalog::{ResourceInfo, all_builtin};
use coracle_registry::object::Metadata;
use coracle_registry::request::Request;
use coracle_registry::resources::NAMESPACES;

/// One decoded object that a restore is to store.
pub(super) struct ImportedObject {
    /// The internal request on whose behalf the object is validated.
    pub(super) request: Request,
    pub(super) object: Value,
    /// Names the object in errors and warnings, such as `Pod default/web`.
    pub(super) label: String,
    /// Whether the object came without a uid, which means that it has never been in a cluster.
    pub(super) is_new: bool,
}

/// The result of [`decode_objects`].
pub(super) struct DecodedObjects {
    /// Namespaces come first, then CRDs, and then the other objects in the order of the file.
    pub(super) objects: Vec<ImportedObject>,
    /// The kinds that will be served once the CRDs among `objects` are stored.
    pub(super) defined_kinds: Vec<Arc<ResourceInfo>>,
}

struct Decoder<'a> {
    registry: &'a Registry,
    /// The known kinds, by apiVersion and kind.
    kinds: HashMap<(String, String), Arc<ResourceInfo>>,
    /// The uid of each object so far, by collection and key.
    uids: HashMap<(Arc<str>, ObjectKey), String>,
    taken_uids: HashSet<String>,
    objects: Vec<ImportedObject>,
}

/// Turns `error` into a 400 status that names the object at fault.
pub(super) fn labelled_error(label: &str, error: &Status) -> Status {
    Status::bad_request(format_args!("{label}: {error}"))
}

fn kind_entry(served: &Arc<ResourceInfo>) -> ((String, String), Arc<ResourceInfo>) {
    ((served.api_version.clone(), served.kind.name.to_string()), served.clone())
}

/// Decodes `values`, and adds each namespace that they use and that is neither among them nor stored.
pub(super) fn decode_objects(registry: &Registry, values: Vec<Value>) -> Result<DecodedObjects> {
    let current = registry.catalog().snapshot();
    // A snapshot has a beta kind's objects in their storage version, which may be one that only a later release serves.
    let is_stored_form =
        |each: &&Arc<ResourceInfo>| current.all().any(|served| served.kind.stored_as == each.kind.resource);
    let stored_forms =
        all_builtin(registry.profile()).filter(is_stored_form).filter(|each| each.is_stored).map(kind_entry);
    let kinds = stored_forms.chain(current.all().filter(|served| served.is_stored).map(kind_entry)).collect();
    let mut decoder =
        Decoder { registry, kinds, uids: HashMap::new(), taken_uids: HashSet::new(), objects: Vec::new() };
    let (definitions, others): (Vec<_>, Vec<_>) = values.into_iter().enumerate().partition(|(_, value)| {
        value["kind"] == "CustomResourceDefinition" && value["apiVersion"] == DEFINITIONS.api_version()
    });
    definitions.into_iter().try_for_each(|(index, value)| decoder.read(index, value))?;

    let mut defined_kinds = Vec::new();
    for ImportedObject { object, label, .. } in &decoder.objects {
        // A definition must never give its objects a built-in kind's collection.
        if current.all().any(|served| !served.kind.custom && *served.collection == *object.name()) {
            continue;
        }
        let mut accepted = object.clone();
        accepted["status"] = compute_status(object, &[], registry.clock().now());
        let definition =
            Arc::new(Definition::new(&accepted, registry.profile()).map_err(|error| labelled_error(label, &error))?);
        let resource_info = |kind| {
            Arc::new(ResourceInfo {
                definition: Some(definition.clone()),
                ..ResourceInfo::new(kind, definition.stored_kind())
            })
        };
        // A snapshot has objects in their storage version, which need not be served.
        decoder.kinds.extend([kind_entry(&resource_info(definition.stored_kind()))]);
        defined_kinds.extend(definition.kinds().into_iter().map(resource_info));
    }
    decoder.kinds.extend(defined_kinds.iter().map(kind_entry));
    others.into_iter().try_for_each(|(index, value)| decoder.read(index, value))?;
    decoder.add_missing_namespaces()?;

    let mut objects = decoder.objects;
    objects.sort_by_key(|imported| *imported.request.resource() != NAMESPACES);
    Ok(DecodedObjects { objects, defined_kinds })
}

impl Decoder<'_> {
    /// Decodes one value. `index` is its position in the file, for the error about a value that has no name.
    fn read(&mut self, index: usize, value: Value) -> Result<()> {
        let [api_version, kind] = ["apiVersion", "kind"].map(|field| value[field].as_str().unwrap_or_default());
        if [api_version, kind, value.name()].contains(&"") {
            let number = index + 1;
            return Err(Status::bad_request(format_args!("object {number} needs an apiVersion, a kind and a name")));
        }
        let label = format!("{kind} {}", value.key());
        let Some(served) = self.kinds.get(&(api_version.to_owned(), kind.to_owned())) else {
            let message =
                format!("{api_version} {kind} is not served; a custom kind needs its CustomResourceDefinition");
            return Err(Status::bad_request(format_args!("{label}: {message}")));
        };
        let (request, mut object) =
            self.registry.decode_import(served, value).map_err(|error| labelled_error(&label, &error))?;
        let is_new = object.uid().is_empty();
        if is_new {
            object.set_meta("uid", uuid::Uuid::new_v4().to_string());
        }
        let uid = object.uid().to_owned();
        match self.uids.insert((served.collection.clone(), object.key()), uid.clone()) {
            // The same object may appear twice, as an event does if it is listed in both of its API groups.
            Some(earlier) if earlier == uid => return Ok(()),
            Some(_) => return Err(Status::bad_request(format_args!("{label} is given twice"))),
            None if !self.taken_uids.insert(uid) => {
                return Err(Status::bad_request(format_args!("{label} has the uid of another object")));
            }
            None => self.objects.push(ImportedObject { request, object, label, is_new }),
        }
        Ok(())
    }

    fn add_missing_namespaces(&mut self) -> Result<()> {
        let collection: Arc<str> = NAMESPACES.to_string().into();
        let used: BTreeSet<String> = self.objects.iter().map(|imported| imported.object.key().namespace).collect();
        for name in used.into_iter().filter(|name| !name.is_empty()) {
            let stored_key = (collection.clone(), ObjectKey::cluster(&name));
            if !self.uids.contains_key(&stored_key) && self.registry.reader().get(&collection, &stored_key.1).is_none()
            {
                self.read(0, json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))?;
            }
        }
        Ok(())
    }
}
