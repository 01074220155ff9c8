//! A claim may ask for administrative access to devices only in a namespace whose label allows it.

use coracle_api::{Cause, ObjectKey, Result};
use coracle_json::Value;
use coracle_kinds::Json;

use super::{Registry, Request};
use crate::metadata::Metadata;

const LABEL: &str = "resource.kubernetes.io/admin-access";

impl Registry {
    /// The fault of a new ResourceClaim or ResourceClaimTemplate. Any other object has none.
    pub(super) fn unearned_device_access(&self, request: &Request, object: &Value) -> Result<Option<Cause>> {
        if request.resource().group != "resource.k8s.io" {
            return Ok(None);
        }
        let mut requests = object.list("spec.devices.requests").iter().chain(object.list("spec.spec.devices.requests"));
        let Some(index) = requests.position(|request| request.flag("exactly.adminAccess")) else { return Ok(None) };
        let namespace = self.peek("namespaces", &ObjectKey::cluster(object.meta_text("namespace")))?;
        let allowed = namespace.is_some_and(|namespace| namespace.meta("labels")[LABEL] == "true");
        let why = format!("admin access to devices requires the label `{LABEL}: true` on the namespace");
        Ok((!allowed).then(|| Cause::forbidden(format!("spec.devices.requests[{index}].adminAccess"), &why)))
    }
}
