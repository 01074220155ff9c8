//! Service-account tokens: made by a TokenRequest, and void once their account or bound object is gone.

use coracle_api::{Cause, ObjectKey, ResourceId, Result, Status};
use coracle_json::{Value, json};
use serde::{Deserialize, Serialize};

use super::bearer::{Ground, Proof};
use super::{Access, User, token};
use crate::metadata::Metadata;
use crate::object::Object;

pub(crate) const ISSUER: &str = "https://kubernetes.default.svc";
const LIFETIMES: std::ops::RangeInclusive<i64> = 600..=1 << 32;

#[derive(Serialize, Deserialize)]
struct Claims {
    aud: Vec<String>,
    exp: i64,
    iat: i64,
    nbf: i64,
    iss: String,
    jti: String,
    sub: String,
    #[serde(rename = "kubernetes.io")]
    about: About,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct About {
    namespace: String,
    serviceaccount: Reference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<Reference>,
}

#[derive(Default, Serialize, Deserialize)]
struct Reference {
    name: String,
    uid: String,
}

impl Access {
    /// Fills in a TokenRequest for the account at `key`.
    pub(crate) fn issue_token(&self, key: &ObjectKey, request: &mut Value) -> Result<()> {
        let account = self.referenced("serviceaccounts", key)?;
        let spec = &mut request["spec"];
        let lifetime = spec["expirationSeconds"].as_i64().unwrap_or(3600);
        if !LIFETIMES.contains(&lifetime) {
            let cause = Cause::invalid("spec.expirationSeconds", lifetime, "must be from 10 minutes to 2^32 seconds");
            return Err(Status::invalid("authentication.k8s.io", "TokenRequest", "", vec![cause]));
        }
        let audiences = Vec::deserialize(&spec["audiences"]).ok().filter(|all: &Vec<String>| !all.is_empty());
        let aud = audiences.unwrap_or_else(|| vec![ISSUER.to_owned()]);
        (spec["audiences"], spec["expirationSeconds"]) = (json!(aud), json!(lifetime));

        let serviceaccount = Reference { name: key.name.clone(), uid: account.uid().to_owned() };
        let mut about = About { namespace: key.namespace.clone(), serviceaccount, ..About::default() };
        if spec["boundObjectRef"].is_object() {
            self.bind_token(&mut about, &spec["boundObjectRef"])?;
        }
        let now = self.real_time.now();
        let (iat, expiry) = (now.unix_seconds(), now.plus_seconds(lifetime));
        let (jti, sub) = (uuid::Uuid::new_v4().to_string(), User::service_account(&key.namespace, &key.name).name);
        let claims = Claims { aud, exp: expiry.unix_seconds(), iat, nbf: iat, iss: ISSUER.to_owned(), jti, sub, about };
        request["status"] =
            json!({"token": token::sign(&self.token_key, token::JWT, &claims), "expirationTimestamp": expiry});
        for (field, value) in
            [("name", &key.name), ("uid", &account.uid().to_owned()), ("creationTimestamp", &now.to_string())]
        {
            request.set_meta(field, value.as_str());
        }
        Ok(())
    }

    fn referenced(&self, collection: &'static str, key: &ObjectKey) -> Result<Value> {
        let record = self.store.get(collection, key);
        Object(record.ok_or_else(|| Status::not_found(&ResourceId::of("", "v1", collection), &key.name))?).value()
    }

    fn bind_token(&self, about: &mut About, wanted: &Value) -> Result<()> {
        let (kind, name) = (wanted["kind"].as_str().unwrap_or_default(), wanted["name"].as_str().unwrap_or_default());
        let (collection, namespace, claim) = match kind {
            "Pod" => ("pods", about.namespace.as_str(), &mut about.pod),
            "Secret" => ("secrets", about.namespace.as_str(), &mut about.secret),
            "Node" => ("nodes", "", &mut about.node),
            _ => {
                return Err(Status::bad_request(format_args!(
                    "a token is bound to a Pod, a Secret or a Node, not to {kind:?}"
                )));
            }
        };
        let object = self.referenced(collection, &ObjectKey::new(namespace, name))?;
        if kind == "Pod" && object["spec"]["serviceAccountName"] != about.serviceaccount.name {
            return Err(Status::bad_request(format_args!(
                "pod {name:?} does not run as service account {:?}",
                about.serviceaccount.name
            )));
        }
        if wanted["uid"].as_str().is_some_and(|uid| uid != object.uid()) {
            return Err(Status::conflict(
                &ResourceId::new("", "v1", kind),
                name,
                "it does not have the uid in boundObjectRef",
            ));
        }
        *claim = Some(Reference { name: name.to_owned(), uid: object.uid().to_owned() });
        Ok(())
    }

    pub(super) fn service_account(&self, token: &str) -> Option<Proof> {
        let Claims { aud, exp, jti, about, .. } = token::verify(&self.token_key, token::JWT, token)?;
        let (namespace, account) = (about.namespace.as_str(), &about.serviceaccount);
        let mut user = User { uid: account.uid.clone(), ..User::service_account(namespace, &account.name) };
        let mut note = |key: &str, value: &str| {
            user.extra.insert(format!("authentication.kubernetes.io/{key}"), vec![value.to_owned()])
        };
        note("credential-id", &format!("JTI={jti}"));
        let mut grounds = Vec::new();
        for (collection, noun, namespace, claim) in [
            ("serviceaccounts", "serviceaccount", namespace, Some(account)),
            ("pods", "pod", namespace, about.pod.as_ref()),
            ("secrets", "secret", namespace, about.secret.as_ref()),
            ("nodes", "node", "", about.node.as_ref()),
        ] {
            let Some(Reference { name, uid }) = claim else { continue };
            let record = self.store.get(collection, &ObjectKey::new(namespace, name));
            grounds.push(Ground::new(collection, &*record.filter(|record| record.summary.uid == *uid)?));
            if matches!(noun, "pod" | "node") {
                note(&format!("{noun}-name"), name);
                note(&format!("{noun}-uid"), uid);
            }
        }
        Some(Proof { audiences: aud, expiry: Some(exp), grounds, ..Proof::of(user) })
    }
}
