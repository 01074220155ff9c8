//! Decides which names a definition gets, and whether it is served.

use std::collections::BTreeSet;

use coracle_api::Time;
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;

use crate::crd::{Approval, has_invalid_ca_bundle};

const CLEANUP: &str = "customresourcecleanup.apiextensions.k8s.io";

pub fn has_condition(crd: &Value, name: &str) -> bool {
    crd.list("status.conditions").iter().any(|each| each.text("type") == name && each.text("status") == "True")
}

/// The `status` that a definition should have. Of the others, only `status.acceptedNames` is read.
pub fn compute_status(crd: &Value, others_in_group: &[Value], now: Time) -> Value {
    let mut status = crd.at("status").clone();
    let conflict = accept_names(crd.at("spec.names"), &mut status, others_in_group);
    let mut set = |name, holds, reason, message: &str| set_condition(&mut status, name, holds, reason, message, now);
    match &conflict {
        None => set("NamesAccepted", true, "NoConflicts", "no conflicts found"),
        Some((reason, name)) => set("NamesAccepted", false, reason, &format!("{name:?} is already in use")),
    }
    // A definition that is served stays so, under the names that it has.
    match (has_condition(crd, "Established"), &conflict) {
        (true, _) => {}
        (false, None) if has_invalid_ca_bundle(crd) => {
            set("Established", false, "InvalidCABundle", "the conversion webhook's caBundle holds no certificate");
        }
        (false, None) => set("Established", true, "InitialNamesAccepted", "the initial names have been accepted"),
        (false, Some(_)) => set("Established", false, "NotAccepted", "not all names are accepted"),
    }
    let approval = Approval::of(crd).map(|approval| match approval {
        Approval::Given(link) => (true, "ApprovedAnnotation", format!("approved in {link}")),
        Approval::Waived(why) => (false, "UnapprovedAnnotation", format!("not approved: {why:?}")),
        Approval::Missing => (false, "MissingAnnotation", Approval::NEEDED.to_owned()),
        Approval::Malformed => (false, "InvalidAnnotation", Approval::NEEDED.to_owned()),
    });
    if let Some((holds, reason, message)) = approval {
        set("KubernetesAPIApprovalPolicyConformant", holds, reason, &message);
    }
    if crd.has("metadata.deletionTimestamp") && awaits_cleanup(crd) {
        set("Terminating", true, "InstanceDeletionInProgress", "its objects are being deleted");
    }
    status
}

fn awaits_cleanup(crd: &Value) -> bool {
    crd.texts("metadata.finalizers").any(|finalizer| finalizer == CLEANUP)
}

/// Marks a definition as deleted, and holds it until its objects are gone.
pub fn begin_deletion(crd: &mut Value, now: Time) {
    crd.put("metadata.deletionTimestamp", now.to_string());
    if !awaits_cleanup(crd) {
        crd.append("metadata.finalizers", CLEANUP.into());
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

/// Takes that hold away. False if there was none.
pub fn finish_deletion(crd: &mut Value, now: Time) -> bool {
    let held = awaits_cleanup(crd);
    let others: Vec<Value> = crd.list("metadata.finalizers").iter().filter(|each| *each != CLEANUP).cloned().collect();
    crd.put("metadata.finalizers", others);
    set_condition(&mut crd["status"], "Terminating", false, "InstanceDeletionCompleted", "its objects are gone", now);
    held
}

/// Grants each wanted name that is free. Gives the reason and the name of the last that is not.
fn accept_names<'a>(wanted: &'a Value, status: &mut Value, others: &[Value]) -> Option<(&'static str, &'a str)> {
    const RESOURCES: &[&str] = &["plural", "singular", "shortNames"];
    const KINDS: &[&str] = &["kind", "listKind"];
    fn names<'v>(all: &'v Value, field: &str) -> impl Iterator<Item = &'v str> + use<'v> {
        all.at(field).as_str().into_iter().chain(all.list(field).iter().filter_map(Value::as_str))
    }
    let (mut accepted, mut conflict) = (status.at("acceptedNames").clone(), None);
    for (field, rivals, reason) in [
        ("plural", RESOURCES, "PluralConflict"),
        ("singular", RESOURCES, "SingularConflict"),
        ("shortNames", RESOURCES, "ShortNamesConflict"),
        ("kind", KINDS, "KindConflict"),
        ("listKind", KINDS, "ListKindConflict"),
        ("categories", &[], ""),
    ] {
        let taken = others
            .iter()
            .flat_map(|other| rivals.iter().flat_map(|rival| names(other.at("status.acceptedNames"), rival)));
        let (taken, own): (BTreeSet<&str>, BTreeSet<&str>) =
            (taken.collect(), names(status.at("acceptedNames"), field).collect());
        match names(wanted, field).find(|name| taken.contains(name) && !own.contains(name)) {
            Some(name) => conflict = Some((reason, name)),
            None => accepted.restore(field, wanted),
        }
    }
    status.put("acceptedNames", accepted);
    conflict
}

fn set_condition(status: &mut Value, name: &str, holds: bool, reason: &str, message: &str, now: Time) {
    let truth = if holds { "True" } else { "False" };
    let mut condition =
        json!({"type": name, "status": truth, "reason": reason, "message": message, "lastTransitionTime": now});
    match status.list_mut("conditions").iter_mut().find(|each| each.text("type") == name) {
        Some(known) => {
            if known.text("status") == truth {
                condition["lastTransitionTime"] = known["lastTransitionTime"].take();
            }
            *known = condition;
        }
        None => status.append("conditions", condition),
    }
}
