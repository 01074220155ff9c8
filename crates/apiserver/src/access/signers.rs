//! Who asks for a certificate, and who may approve or sign one.

use coracle_api::{Result, Status};
use coracle_kinds::Json;
use serde_json::Value;

use super::Access;
use super::rule::Action;
use crate::metadata::Metadata;
use crate::registry::Request;

const CERTIFICATES: &str = "certificates.k8s.io";

impl Access {
    /// Records the caller in a new CertificateSigningRequest, and judges a change of its status. Any other write passes.
    pub(crate) fn check_signing(&self, request: &Request, object: &mut Value, old: Option<&Value>) -> Result<()> {
        let user = &request.user;
        if request.resource().group != CERTIFICATES || request.kind().custom {
            return Ok(());
        }
        let Some(old) = old else {
            let caller = serde_json::to_value(&**user).map_err(Status::internal)?;
            ["username", "uid", "groups", "extra"].iter().for_each(|field| object["spec"].restore(field, &caller));
            return Ok(());
        };
        let verb = match request.subresource_name() {
            "approval" => "approve",
            "status" if object.differs("status", old) => "sign",
            _ => return Ok(()),
        };
        let signer = old.text("spec.signerName");
        let whole_domain = format!("{}/*", signer.split('/').next().unwrap_or_default());
        let may = |name| self.allows(user, &Action { name, ..Action::on(verb, CERTIFICATES, "signers") });
        if may(signer) || may(&whole_domain) {
            return Ok(());
        }
        let why = format!("user not permitted to {verb} requests with signerName {signer:?}");
        Err(Status::forbidden(request.resource(), old.name(), why))
    }
}
