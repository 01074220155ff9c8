//! Checks the permissions that each part of a ResourceClaim's status needs, beyond that for `resourceclaims/status`.

use std::collections::{BTreeSet, HashSet};

use coracle_api::{Cause, Gate, Profile, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::authz::AuthorizerAttributes;
use crate::object::Metadata;

pub(super) struct ClaimStatusAuthorization;

impl Plugin for ClaimStatusAuthorization {
    fn is_active(&self, profile: Profile) -> bool {
        profile.has(Gate::DRAResourceClaimGranularStatusAuthorization)
    }

    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        let request = attributes.request;
        if request.subresource_name() != "status" || &*request.served.collection != "resourceclaims.resource.k8s.io" {
            return Ok(());
        }
        let (Some(claim), Some(old), Some(verb)) = (object, attributes.old, request.verb) else { return Ok(()) };
        let verb = verb.name();
        let user = &request.context.user;
        let refusal = |verb: &str, subresource: &str, namespace: &str, name: &str| {
            let on_claims = AuthorizerAttributes::new(verb, "resource.k8s.io", "resourceclaims");
            let needed = AuthorizerAttributes { subresource, namespace, name, ..on_claims };
            let why = cluster.authorizer.require(user, &needed).err()?.message;
            Some(format!("requires resource=\"resourceclaims/{subresource}\", verb={verb:?} permission: {why}"))
        };
        let mut causes = Vec::new();
        if claim.differs("status.allocation", old) || claim.differs("status.reservedFor", old) {
            causes.extend(refusal(verb, "binding", "", "").map(|why| {
                Cause::forbidden(
                    "status.allocation",
                    &format!("changing status.allocation or status.reservedFor {why}"),
                )
            }));
        }
        let is_on_the_node = user.associated_node().is_some_and(|node| allocated_node(claim) == Some(node));
        // Deallocation clears every driver's status, and needs no permission for the drivers.
        for driver in changed_drivers(claim, old).into_iter().filter(|_| claim.has("status.allocation")) {
            let refusal = |scope| refusal(&format!("{scope}:{verb}"), "driver", attributes.namespace(), driver);
            if !is_on_the_node || refusal("associated-node").is_some() {
                let cause = |why| Cause::forbidden("status.devices", &format!("changing status.devices {why}"));
                causes.extend(refusal("arbitrary-node").map(cause));
            }
        }
        if causes.is_empty() { Ok(()) } else { Err(request.invalid(claim.name(), causes)) }
    }
}

/// Returns the drivers for which an entry of `status.devices` is added, changed or removed.
fn changed_drivers<'a>(claim: &'a Value, old: &'a Value) -> BTreeSet<&'a str> {
    let [after, before] = [claim, old].map(|each| each.list("status.devices").iter().collect::<HashSet<_>>());
    after.symmetric_difference(&before).map(|&device| device.text("driver")).collect()
}

/// Returns the node of a claim whose allocation names exactly one.
fn allocated_node(claim: &Value) -> Option<&str> {
    let [term] = claim.list("status.allocation.nodeSelector.nodeSelectorTerms") else { return None };
    let ([field], []) = (term.list("matchFields"), term.list("matchExpressions")) else { return None };
    let [node] = field.list("values") else { return None };
    node.as_str().filter(|_| field["key"] == "metadata.name" && field["operator"] == "In")
}
