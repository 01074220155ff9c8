//! A claim may ask for administrative access to devices only in a namespace whose label allows it.

use coracle_api::{Cause, ObjectKey, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use super::{Registry, Request};
use crate::metadata::Metadata;

const LABEL: &str = "resource.kubernetes.io/admin-access";

impl Registry {
    /// The fault of a ResourceClaim or a ResourceClaimTemplate that gains such access, by its requests or by its
    /// allocation. Any other object has none.
    pub(super) fn unearned_device_access(
        &self,
        request: &Request,
        object: &Value,
        old: Option<&Value>,
    ) -> Result<Option<Cause>> {
        if request.resource().group != "resource.k8s.io" {
            return Ok(None);
        }
        let field = match old {
            None => requested(object),
            Some(old) => allocated(object).filter(|_| allocated(old).is_none()),
        };
        let Some(field) = field else { return Ok(None) };
        let namespace = self.peek("namespaces", &ObjectKey::cluster(object.meta_text("namespace")))?;
        let allowed = namespace.is_some_and(|namespace| namespace.meta("labels")[LABEL] == "true");
        let why = format!("admin access to devices requires the label `{LABEL}: true` on the namespace");
        Ok((!allowed).then(|| Cause::forbidden(field, &why)))
    }
}

/// The field of the first request for admin access.
fn requested(object: &Value) -> Option<String> {
    let mut requests = object.list("spec.devices.requests").iter().chain(object.list("spec.spec.devices.requests"));
    let index = requests.position(|request| request.flag("exactly.adminAccess"))?;
    Some(format!("spec.devices.requests[{index}].adminAccess"))
}

/// The field of the first device that is allocated with admin access.
fn allocated(claim: &Value) -> Option<String> {
    const RESULTS: &str = "status.allocation.devices.results";
    let index = claim.list(RESULTS).iter().position(|result| result.flag("adminAccess"))?;
    Some(format!("{RESULTS}[{index}].adminAccess"))
}
