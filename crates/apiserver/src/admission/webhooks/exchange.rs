//! The AdmissionReview that a webhook is sent, and the one that it sends back.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::Status;
use coracle_json::{Value, json};
use serde::Deserialize;

use crate::admission::subject::Subject;

pub(super) struct Exchange {
    api_version: String,
    uid: String,
    mutating: bool,
}

#[derive(Debug)]
pub(super) struct Answer {
    pub(super) warnings: Vec<String>,
    /// The operations of a patch, or the webhook's own refusal.
    pub(super) verdict: Result<Vec<Value>, Status>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Response {
    uid: String,
    allowed: bool,
    status: Status,
    patch: String,
    patch_type: String,
    warnings: Vec<String>,
}

impl Exchange {
    pub(super) fn new(version: &str, mutating: bool) -> Self {
        Self { api_version: format!("admission.k8s.io/{version}"), uid: uuid::Uuid::new_v4().to_string(), mutating }
    }

    pub(super) fn question(&self, subject: &Subject) -> Value {
        let mut review = json!({"kind": "AdmissionReview", "apiVersion": self.api_version, "request": subject.request});
        let request = &mut review["request"];
        request["uid"] = self.uid.as_str().into();
        request["object"] = subject.object.as_ref().clone();
        request["oldObject"] = subject.old.as_ref().clone();
        review
    }

    pub(super) fn answer(&self, mut reply: Value) -> Result<Answer, String> {
        // Many libraries write null for what is not set.
        reply.drop_null_fields();
        let response = reply.get("response").ok_or("it has no response")?;
        let response = Response::deserialize(response).map_err(|error| error.to_string())?;
        if !self.api_version.ends_with("beta1") {
            self.check(&reply, &response)?;
        }
        let patch = BASE64_STANDARD.decode(response.patch.replace(['\r', '\n'], ""));
        let patch = patch.map_err(|error| format!("response.patch is not base64: {error}"))?;
        let verdict = if !response.allowed {
            Err(response.status)
        } else if patch.is_empty() || !self.mutating {
            Ok(Vec::new())
        } else {
            let operations: Option<Vec<serde_json::Map<_, _>>> = serde_json::from_slice(&patch)
                .map_err(|error| format!("response.patch is not a JSON patch: {error}"))?;
            Ok(operations.into_iter().flatten().map(Value::from_iter).collect())
        };
        Ok(Answer { warnings: response.warnings, verdict })
    }

    /// What v1 demands, and v1beta1 does not.
    fn check(&self, reply: &Value, response: &Response) -> Result<(), String> {
        if response.uid != self.uid {
            return Err(format!("expected response.uid={:?}, got {:?}", self.uid, response.uid));
        }
        if reply["kind"] != "AdmissionReview" || reply["apiVersion"] != self.api_version {
            return Err(format!("its kind must be AdmissionReview and its apiVersion {}", self.api_version));
        }
        match (response.patch.is_empty(), response.patch_type.as_str()) {
            (true, "") => Ok(()),
            _ if !self.mutating => {
                Err("a validating webhook may not return response.patch or response.patchType".into())
            }
            (true, _) => Err("it has response.patchType but not response.patch".into()),
            (false, "JSONPatch") => Ok(()),
            (false, other) => Err(format!("response.patchType must be \"JSONPatch\", and is {other:?}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(version: &str, mutating: bool, mut response: Value) -> Result<Answer, String> {
        let exchange = Exchange::new(version, mutating);
        response.as_object_mut().unwrap().fill("uid", || json!(exchange.uid));
        exchange.answer(json!({"kind": "AdmissionReview", "apiVersion": exchange.api_version, "response": response}))
    }

    #[test]
    fn a_v1_answer_must_be_whole_and_consistent() {
        let empty = BASE64_STANDARD.encode("[]");
        for (mutating, response, fault) in [
            (true, json!({"uid": "other"}), "expected response.uid"),
            (true, json!({"allowed": "yes"}), "expected a boolean"),
            (true, json!({"patch": empty}), "must be \"JSONPatch\""),
            (true, json!({"patchType": "JSONPatch"}), "but not response.patch"),
            (true, json!({"patchType": "JSONPatch", "patch": "?"}), "not base64"),
            (true, json!({"allowed": true, "patchType": "JSONPatch", "patch": "e30="}), "not a JSON patch"),
            (false, json!({"patchType": "JSONPatch", "patch": empty}), "may not return"),
        ] {
            let problem = answer("v1", mutating, response).unwrap_err();
            assert!(problem.contains(fault), "{problem}");
        }
    }

    #[test]
    fn a_v1beta1_answer_needs_no_uid_or_patch_type_and_nulls_are_absent() {
        let patch = BASE64_STANDARD.encode(r#"[{"op": "add", "path": "/a", "value": null}]"#);
        let response =
            json!({"uid": null, "allowed": true, "patch": patch, "status": {"code": null}, "warnings": null});
        let operations = answer("v1beta1", true, response).unwrap().verdict.unwrap();
        assert_eq!(operations, [json!({"op": "add", "path": "/a", "value": null})]);
    }
}
