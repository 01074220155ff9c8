//! Validates a CRD's name, spec and stored versions.

use std::collections::HashSet;

use coracle_api::Cause;
use coracle_api::names::{Check, dns_1035_label, dns_subdomain};
use coracle_json::Value;
use coracle_kinds::{Cursor, ValueExt};

use super::conditions::has_condition;
use super::{conversion, version};

pub(super) fn validate(crd: Cursor, old: Option<&Value>) {
    let spec = crd.field("spec");
    let name = crd.field("metadata.name");
    let expected = format!("{}.{}", spec.value.text("names.plural"), spec.value.text("group"));
    for name in [name, crd.field("metadata.generateName")] {
        let is_wrong = old.is_none() && !name.is_empty() && name.text() != expected;
        name.invalid_if(is_wrong, r#"must be spec.names.plural+"."+spec.group"#);
    }
    validate_stored_versions(crd.field("status.storedVersions"), spec.value.list("versions"));
    if let Some(old) = old {
        if !crd.value.differs("spec", old) {
            return;
        }
        spec.check_immutable(old.at("spec"), &["group", "names.plural"]);
        if has_condition(old, "Established") {
            spec.check_immutable(old.at("spec"), &["scope", "names.kind"]);
        }
    }
    if let Some(group) =
        spec.field("group").required().filter(|group| group.passes(|group| validate_name_syntax(group, dns_subdomain)))
    {
        group.invalid_if(!group.text().contains('.'), "should be a domain with at least one dot");
    }
    spec.field("scope").require_one_of(&["Cluster", "Namespaced"]);
    spec.field("names").require_fields(&["plural", "singular", "kind", "listKind"]);
    validate_names(spec.field("names"));
    validate_versions(spec);
    conversion::validate(spec.field("conversion"), old);
    let preserves = spec.field("preserveUnknownFields");
    let strategy = spec.field("conversion.strategy");
    strategy.invalid_if(
        preserves.flag() && strategy.text() != "None",
        "must be None if spec.preserveUnknownFields is true",
    );
    preserves.invalid_if(
        preserves.flag(),
        "cannot set to true: set x-kubernetes-preserve-unknown-fields in the schema instead",
    );
}

/// Checks the syntax of a name, and reports all broken rules in a single cause, as Kubernetes does for CRDs.
pub(super) fn validate_name_syntax(place: Cursor, check: Check) {
    let errors = check(place.text());
    place.invalid_if(!errors.is_empty(), &errors.join(", "));
}

pub(super) fn validate_names(names: Cursor) {
    let given = |field| names.field(field).nonempty();
    let lowercase = ["plural", "singular"]
        .into_iter()
        .filter_map(given)
        .chain(names.items_at("shortNames"))
        .chain(names.items_at("categories"));
    lowercase.for_each(|name| validate_name_syntax(name, dns_1035_label));
    for kind in ["kind", "listKind"].into_iter().filter_map(given) {
        validate_name_syntax(kind, |kind| dns_1035_label(&kind.to_lowercase()));
    }
    if let Some(list_kind) = given("listKind") {
        list_kind.invalid_if(list_kind.text() == names.value.text("kind"), "kind and listKind may not be the same");
    }
}

fn validate_versions(spec: Cursor) {
    let all = spec.value.list("versions");
    let names: Vec<&str> = all.iter().map(|version| version.text("name")).collect();
    let report = |problem| spec.report(Cause::invalid("spec.versions", &names, problem));
    if names.iter().collect::<HashSet<_>>().len() < names.len() {
        report("must contain unique version names");
    }
    if all.iter().filter(|version| version.flag("storage")).count() != 1 {
        report("must have exactly one version marked as storage version");
    }
    if let Some(first) = spec.items_at("versions").next().and_then(|first| first.field("name").nonempty()) {
        validate_name_syntax(first.with_root_path("spec.version"), dns_1035_label);
    }
    version::validate_all(spec);
}

fn validate_stored_versions(stored: Cursor, versions: &[Value]) {
    if stored.is_empty() {
        return stored.invalid("must have at least one stored version");
    }
    for storage in versions.iter().filter(|version| version.flag("storage")).map(|version| version.text("name")) {
        stored.invalid_if(
            stored.value.texts("").all(|each| each != storage),
            &format!("must have the storage version {storage}"),
        );
    }
    for name in stored.items() {
        let problem =
            "must appear in spec.versions until its objects are migrated and it is taken out of status.storedVersions";
        name.invalid_if(versions.iter().all(|version| version.text("name") != name.text()), problem);
    }
}
