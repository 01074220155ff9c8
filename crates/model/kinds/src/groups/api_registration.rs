//! The API group `apiregistration.k8s.io`, whose only kind is APIService.

use coracle_json::{Value, json};

use crate::column::{AGE, NAME, text};
use crate::row::{Group, Row, SPEC_AND_ALL_METADATA, STATUS};
use crate::validation::Cursor;
use crate::validation::syntax::{dns_1035_label, dns_subdomain, path_segment};
use crate::{ValueExt, Write};

pub(super) const GROUP: Group = Group {
    name: "apiregistration.k8s.io",
    version: "v1",
    package: "kube-aggregator.pkg.apis.apiregistration.v1",
    rows: &[API_SERVICE],
};

const API_SERVICE: Row = Row {
    name: "APIService",
    plural: "apiservices",
    categories: &["api-extensions"],
    subresources: &[STATUS],
    kept_on_status_update: &[
        &["spec"],
        &["metadata", "labels"],
        &["metadata", "annotations"],
        &["metadata", "finalizers"],
        &["metadata", "ownerReferences"],
    ],
    status_reset_fields: Some(SPEC_AND_ALL_METADATA),
    update_needs_version: true,
    defaults: &[("ServiceReference", |service| service.set_default("port", 443))],
    prepare,
    name_check: path_segment,
    allows_unqualified_finalizers: true,
    validate,
    validate_subresource: |service, _, _| {
        service.items_at("status.conditions").for_each(|it| it.field("status").one_of(&["True", "False", "Unknown"]));
    },
    columns: &[
        NAME,
        text("Service", "The Service that answers for the group.", |service| match service.at("spec.service") {
            Value::Null => "Local".to_owned(),
            target => format!("{}/{}", target.text("namespace"), target.text("name")),
        }),
        text("Available", "Whether it answers.", availability),
        AGE,
    ],
    ..Row::CLUSTER
};

fn prepare(service: &mut Value, write: Write) {
    if write.old.is_none() && !service.has("spec.service") {
        let available = json!({
            "type": "Available", "status": "True", "lastTransitionTime": write.now,
            "reason": "Local", "message": "Local APIServices are always available",
        });
        service.append("status.conditions", available);
    }
}

fn validate(service: Cursor, _: Write) {
    let name = service.field("metadata.name");
    let spec = service.field("spec");
    let group = spec.field("group");
    let version = spec.field("version");
    let expected = format!("{}.{}", version.text(), group.text());
    let misnamed = |name: &str| !name.is_empty() && path_segment(name).is_empty() && name != expected;
    for name in [name, service.field("metadata.generateName")] {
        name.invalid_if(misnamed(name.text()), &format!("must be `spec.version+\".\"+spec.group`: {expected:?}"));
    }
    group.missing_if(group.is_empty() && version.text() != "v1", "only v1 may have an empty group");
    group.check_syntax_if_set(dns_subdomain);
    version.check_syntax(dns_1035_label);
    spec.field("groupPriorityMinimum").within(1..=20_000);
    spec.field("versionPriority").within(1..=1000);
    let bundle = spec.field("caBundle");
    let skips = spec.field("insecureSkipTLSVerify");
    let Some(target) = spec.field_if_set("service") else {
        return [bundle, skips].into_iter().for_each(|it| it.invalid_if(it.is_set(), "not for a local APIService"));
    };
    target.require_fields(&["namespace", "name"]);
    target.field("port").port();
    skips.invalid_if(skips.flag() && bundle.is_set(), "may not be true if caBundle is present");
}

fn availability(service: &Value) -> String {
    match service.list("status.conditions").iter().find(|condition| condition.text("type") == "Available") {
        None => "Unknown".to_owned(),
        Some(it) if it.text("status") == "True" || !it.has("reason") => it.text("status").to_owned(),
        Some(it) => format!("{} ({})", it.text("status"), it.text("reason")),
    }
}
