//! A claim may ask for administrative access to devices only in a namespace whose label allows it.

use coracle_api::{Cause, ObjectKey, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::hooks::KindHooks;
use crate::object::Metadata;
use crate::storage::Reader;

const LABEL: &str = "resource.kubernetes.io/admin-access";

pub(super) struct ResourceClaimHooks {
    pub(super) reader: Reader,
}

impl KindHooks for ResourceClaimHooks {
    /// Checks the namespace's label if a ResourceClaim or a ResourceClaimTemplate gains admin access through its
    /// requests or its allocation.
    fn validate(&self, object: &Value, old: Option<&Value>) -> Result<Option<Cause>> {
        let field = match old {
            None => requested_admin_access_field(object),
            Some(old) => allocated_admin_access_field(object).filter(|_| allocated_admin_access_field(old).is_none()),
        };
        let Some(field) = field else { return Ok(None) };
        let namespace = self.reader.get_value("namespaces", &ObjectKey::cluster(object.meta_text("namespace")))?;
        let allowed = namespace.is_some_and(|namespace| namespace.meta("labels")[LABEL] == "true");
        let why = format!("admin access to devices requires the label `{LABEL}: true` on the namespace");
        Ok((!allowed).then(|| Cause::forbidden(field, &why)))
    }
}

/// The field of the first request for admin access. In v1beta1 a request has no `exactly` around its fields.
fn requested_admin_access_field(object: &Value) -> Option<String> {
    let mut requests = object.list("spec.devices.requests").iter().chain(object.list("spec.spec.devices.requests"));
    let index = requests.position(|request| request.flag("exactly.adminAccess") || request.flag("adminAccess"))?;
    Some(format!("spec.devices.requests[{index}].adminAccess"))
}

/// The field of the first device that is allocated with admin access.
fn allocated_admin_access_field(claim: &Value) -> Option<String> {
    const RESULTS: &str = "status.allocation.devices.results";
    let index = claim.list(RESULTS).iter().position(|result| result.flag("adminAccess"))?;
    Some(format!("{RESULTS}[{index}].adminAccess"))
}
