//! Builds the AdmissionReview that is sent to a webhook, and verifies the one that comes back.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{Details, Reason, Result, Status};
use coracle_json::{Value, json};
use serde::Deserialize;

use crate::admission::versioned_attributes::VersionedAttributes;

/// One call to a webhook. It keeps the uid and the version that the response must repeat.
pub(super) struct AdmissionReviewCall {
    api_version: String,
    uid: String,
    mutating: bool,
}

/// A well-formed response of a webhook.
#[derive(Debug)]
pub(super) struct WebhookResponse {
    pub(super) warnings: Vec<String>,
    /// The operations of the JSON patch if the webhook allowed the request, and otherwise its denial.
    pub(super) result: Result<Vec<Value>, Status>,
}

/// An AdmissionResponse. Unused fields are declared too, because Kubernetes rejects a response in which one has the
/// wrong type.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    uid: String,
    allowed: bool,
    status: WebhookStatus,
    patch: Option<GoBytes>,
    patch_type: Option<String>,
    warnings: Vec<Option<String>>,
    #[serde(rename = "auditAnnotations")]
    _audit_annotations: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WebhookStatus {
    status: String,
    message: String,
    reason: Reason,
    details: Option<Box<Details>>,
    code: i32,
}

/// The two JSON forms that Go accepts for a `[]byte`.
#[derive(Deserialize)]
#[serde(untagged, expecting = "response.patch must be a JSON patch in base64")]
enum GoBytes {
    Base64(String),
    Numbers(Vec<u8>),
}

impl GoBytes {
    fn decode(self) -> Result<Vec<u8>, String> {
        match self {
            Self::Numbers(bytes) => Ok(bytes),
            Self::Base64(text) => BASE64_STANDARD
                .decode(text.replace(['\r', '\n'], ""))
                .map_err(|error| format!("response.patch is not base64: {error}")),
        }
    }
}

impl WebhookStatus {
    fn into_status(self) -> Status {
        let Self { status, message, reason, mut details, code } = self;
        if let Some(details) = &mut details {
            details.retry_after_seconds.take_if(|seconds| *seconds == 0);
        }
        let code = code.try_into().ok().filter(|code| (400..1000).contains(code)).unwrap_or(400);
        let foreign_status = (!matches!(&*status, "" | "Success" | "Failure")).then(|| status.into());
        Status { message, reason, details, code, foreign_status }
    }
}

impl AdmissionReviewCall {
    pub(super) fn new(version: &str, mutating: bool) -> Self {
        Self { api_version: format!("admission.k8s.io/{version}"), uid: uuid::Uuid::new_v4().to_string(), mutating }
    }

    pub(super) fn build_request(&self, versioned: &VersionedAttributes) -> Value {
        let mut review =
            json!({"kind": "AdmissionReview", "apiVersion": self.api_version, "request": versioned.request});
        let request = &mut review["request"];
        request["uid"] = self.uid.as_str().into();
        request["object"] = versioned.object.as_ref().clone();
        request["oldObject"] = versioned.old.as_ref().clone();
        review
    }

    /// Parses the webhook's reply. An error means that the reply is malformed, and not that the request was denied.
    pub(super) fn parse_response(&self, mut reply: Value) -> Result<WebhookResponse, String> {
        // Many webhook libraries write null for a field that is not set.
        reply.drop_null_fields();
        let response = reply.get("response").ok_or("it has no response")?;
        let mut response = Response::deserialize(response).map_err(|error| error.to_string())?;
        let patch = response.patch.take().map(GoBytes::decode).transpose()?.unwrap_or_default();
        let is_v1 = !self.api_version.ends_with("beta1");
        if is_v1 {
            self.verify_v1_response(&reply, &response, !patch.is_empty())?;
        }
        let result = if !response.allowed {
            Err(response.status.into_status())
        } else if patch.is_empty() || !self.mutating {
            Ok(Vec::new())
        } else {
            let operations: Option<Vec<Option<serde_json::Map<_, _>>>> = serde_json::from_slice(&patch)
                .map_err(|error| format!("response.patch is not a JSON patch: {error}"))?;
            let operations = operations.unwrap_or_default();
            if let Some(other) =
                response.patch_type.filter(|name| is_v1 && !operations.is_empty() && name != "JSONPatch")
            {
                return Err(format!("unsupported patch type {other:?}: response.patchType must be \"JSONPatch\""));
            }
            Ok(operations.into_iter().map(|operation| Value::from_iter(operation.unwrap_or_default())).collect())
        };
        // Kubernetes drops a warning that is not valid in an HTTP header.
        let warnings = response.warnings.into_iter().flatten().filter(|text| !text.contains(char::is_control));
        Ok(WebhookResponse { warnings: warnings.collect(), result })
    }

    /// Checks the requirements that `admission.k8s.io/v1` has and `v1beta1` does not.
    fn verify_v1_response(&self, reply: &Value, response: &Response, has_patch: bool) -> Result<(), String> {
        if response.uid != self.uid {
            return Err(format!("expected response.uid={:?}, got {:?}", self.uid, response.uid));
        }
        if reply["kind"] != "AdmissionReview" || reply["apiVersion"] != self.api_version {
            return Err(format!("its kind must be AdmissionReview and its apiVersion {}", self.api_version));
        }
        match (has_patch, response.patch_type.as_deref()) {
            (false, None) => Ok(()),
            _ if !self.mutating => {
                Err("a validating webhook may not return response.patch or response.patchType".into())
            }
            (false, Some(_)) => Err("it has response.patchType but not response.patch".into()),
            (true, None | Some("")) => Err("it has response.patch, so response.patchType must be \"JSONPatch\"".into()),
            (true, Some(_)) => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(version: &str, mutating: bool, mut response: Value) -> Result<WebhookResponse, String> {
        let exchange = AdmissionReviewCall::new(version, mutating);
        response.as_object_mut().unwrap().fill("uid", || json!(exchange.uid));
        exchange.parse_response(
            json!({"kind": "AdmissionReview", "apiVersion": exchange.api_version, "response": response}),
        )
    }

    #[test]
    fn a_v1_response_must_be_complete_and_consistent() {
        let empty = BASE64_STANDARD.encode("[]");
        for (mutating, response, expected) in [
            (true, json!({"uid": "other"}), "expected response.uid"),
            (true, json!({"allowed": "yes"}), "expected a boolean"),
            (true, json!({"patch": empty}), "must be \"JSONPatch\""),
            (true, json!({"patchType": "JSONPatch"}), "but not response.patch"),
            (true, json!({"patchType": "JSONPatch", "patch": "?"}), "not base64"),
            (true, json!({"allowed": true, "patchType": "JSONPatch", "patch": "e30="}), "not a JSON patch"),
            (false, json!({"patchType": "JSONPatch", "patch": empty}), "may not return"),
        ] {
            let problem = parse("v1", mutating, response).unwrap_err();
            assert!(problem.contains(expected), "{problem}");
        }
    }

    #[test]
    fn a_v1beta1_response_needs_no_uid_or_patch_type_and_may_have_nulls() {
        let patch = BASE64_STANDARD.encode(r#"[{"op": "add", "path": "/a", "value": null}]"#);
        let response =
            json!({"uid": null, "allowed": true, "patch": patch, "status": {"code": null}, "warnings": null});
        let operations = parse("v1beta1", true, response).unwrap().result.unwrap();
        assert_eq!(operations, [json!({"op": "add", "path": "/a", "value": null})]);
    }
}
