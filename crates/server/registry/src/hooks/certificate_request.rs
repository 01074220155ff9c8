//! Records the requesting user in a new CertificateSigningRequest, overwriting any values that the client sent.

use coracle_api::Result;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::hooks::KindHooks;
use crate::request::Request;

pub(super) struct CertificateRequestHooks;

impl KindHooks for CertificateRequestHooks {
    fn before_prepare(&self, request: &Request, object: &mut Value, old: Option<&Value>) -> Result<()> {
        if old.is_none() {
            let caller = Value::of(&*request.context.user);
            ["username", "uid", "groups", "extra"].iter().for_each(|field| object["spec"].restore(field, &caller));
        }
        Ok(())
    }
}
