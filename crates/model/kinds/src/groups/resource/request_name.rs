//! Validates the references to a claim's requests.

use std::collections::HashSet;

use coracle_json::Value;

use super::list;
use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::syntax::dns_label;

/// Returns the names by which requests can be referenced: `request` and `request/subrequest`.
pub(super) fn request_names(devices: &Value) -> HashSet<String> {
    let mut names = HashSet::new();
    for request in devices.list("requests") {
        let name = request.text("name");
        names.extend(request.list("firstAvailable").iter().map(|choice| format!("{name}/{}", choice.text("name"))));
        names.insert(name.to_owned());
    }
    names
}

pub(super) fn validate_references(list: Cursor, known: &HashSet<String>) {
    let mut seen = HashSet::new();
    for name in list::items(list, 32) {
        validate_reference(name, known);
        name.unique(&mut seen);
    }
}

pub(super) fn validate_reference(name: Cursor, known: &HashSet<String>) {
    if name.text().matches('/').count() < 2 {
        name.check_syntax(|name| name.split('/').flat_map(dns_label).collect());
    }
    name.invalid_if(!known.contains(name.text()), "must be the name of a request, or request/subrequest");
}
