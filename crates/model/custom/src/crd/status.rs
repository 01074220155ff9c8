//! Computes a CRD's accepted names and conditions, and manages its cleanup finalizer.

use std::collections::HashSet;

use coracle_api::Time;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use super::approval::Approval;
use super::conditions::{has_condition, set_condition};
use super::conversion::has_invalid_ca_bundle;

const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

/// Returns the `status` that a CRD should have. Of the other CRDs in its group, only `status.acceptedNames` is read.
pub fn compute_status(crd: &Value, others_in_group: &[&Value], now: Time) -> Value {
    let mut status = crd.at("status").clone();
    let conflict = accept_names(crd.at("spec.names"), &mut status, others_in_group);
    let mut set =
        |name, is_true, reason, message: &str| set_condition(&mut status, name, is_true, reason, message, now);
    match &conflict {
        None => set("NamesAccepted", true, "NoConflicts", "no conflicts found"),
        Some((reason, name)) => set("NamesAccepted", false, reason, &format!("{name:?} is already in use")),
    }
    // An established CRD stays established, under the names that it already has.
    match (has_condition(crd, "Established"), &conflict) {
        (true, _) => {}
        (false, None) if has_invalid_ca_bundle(crd) => {
            set("Established", false, "InvalidCABundle", "the conversion webhook's caBundle holds no certificate");
        }
        (false, None) => set("Established", true, "InitialNamesAccepted", "the initial names have been accepted"),
        (false, Some(_)) => set("Established", false, "NotAccepted", "not all names are accepted"),
    }
    let approval = Approval::of(crd).map(|approval| match approval {
        Approval::Approved(link) => (true, "ApprovedAnnotation", format!("approved in {link}")),
        Approval::Unapproved(why) => (false, "UnapprovedAnnotation", format!("not approved: {why:?}")),
        Approval::Missing => (false, "MissingAnnotation", Approval::REQUIRED_MESSAGE.to_owned()),
        Approval::Malformed => (false, "InvalidAnnotation", Approval::REQUIRED_MESSAGE.to_owned()),
    });
    if let Some((is_true, reason, message)) = approval {
        set("KubernetesAPIApprovalPolicyConformant", is_true, reason, &message);
    }
    if crd.has("metadata.deletionTimestamp") && awaits_cleanup(crd) {
        set("Terminating", true, "InstanceDeletionInProgress", "its objects are being deleted");
    }
    status
}

fn awaits_cleanup(crd: &Value) -> bool {
    crd.texts("metadata.finalizers").any(|finalizer| finalizer == CLEANUP_FINALIZER)
}

/// Marks a CRD as deleted, and adds the finalizer that keeps it until its objects are gone.
pub fn begin_deletion(crd: &mut Value, now: Time) {
    crd.put("metadata.deletionTimestamp", now.to_string());
    if !awaits_cleanup(crd) {
        crd.append("metadata.finalizers", CLEANUP_FINALIZER.into());
    }
    set_condition(
        &mut crd["status"],
        "Terminating",
        true,
        "InstanceDeletionPending",
        "its objects will be deleted",
        now,
    );
}

/// Removes the cleanup finalizer, and returns whether the CRD had it.
pub fn finish_deletion(crd: &mut Value, now: Time) -> bool {
    let had_finalizer = awaits_cleanup(crd);
    let others: Vec<Value> =
        crd.list("metadata.finalizers").iter().filter(|each| *each != CLEANUP_FINALIZER).cloned().collect();
    crd.put("metadata.finalizers", others);
    set_condition(&mut crd["status"], "Terminating", false, "InstanceDeletionCompleted", "its objects are gone", now);
    had_finalizer
}

/// Accepts each requested name that no other CRD uses. Returns the reason and the name of the last conflict.
fn accept_names<'a>(wanted: &'a Value, status: &mut Value, others: &[&Value]) -> Option<(&'static str, &'a str)> {
    const RESOURCES: &[&str] = &["plural", "singular", "shortNames"];
    const KINDS: &[&str] = &["kind", "listKind"];
    fn names<'v>(all: &'v Value, field: &str) -> impl Iterator<Item = &'v str> + use<'v> {
        all.at(field).as_str().into_iter().chain(all.list(field).iter().filter_map(Value::as_str))
    }
    let mut accepted = status.at("acceptedNames").clone();
    let mut conflict = None;
    for (field, competing_fields, reason) in [
        ("plural", RESOURCES, "PluralConflict"),
        ("singular", RESOURCES, "SingularConflict"),
        ("shortNames", RESOURCES, "ShortNamesConflict"),
        ("kind", KINDS, "KindConflict"),
        ("listKind", KINDS, "ListKindConflict"),
        ("categories", &[], ""),
    ] {
        let is_taken = |name: &str| {
            let mut accepted = others.iter().map(|other| &other["status"]["acceptedNames"]);
            accepted.any(|all| competing_fields.iter().any(|field| names(all, field).any(|each| each == name)))
        };
        let own: HashSet<&str> = names(status.at("acceptedNames"), field).collect();
        match names(wanted, field).find(|name| !own.contains(name) && is_taken(name)) {
            Some(name) => conflict = Some((reason, name)),
            None => accepted.restore(field, wanted),
        }
    }
    status.put("acceptedNames", accepted);
    conflict
}
