//! Checks service-account tokens, which are void once their account or bound object is gone.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{ObjectKey, Result};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;
use serde::{Deserialize, Serialize};

use super::bearer::{Ground, Proof};
use crate::attributes::{CREDENTIAL_ID, User};
use crate::authn::Authenticator;
use crate::object::{Metadata, Object};

/// The issuer of the tokens that Kubernetes' controller manager puts in Secrets.
const LEGACY_ISSUER: &str = "kubernetes/serviceaccount";
/// Kubernetes allows this much for clocks that differ: on expiry, on `nbf`, and after a deletion time.
const LEEWAY_SECONDS: i64 = 60;

/// The claim `kubernetes.io`: whose token this is, and what it is bound to.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Binding {
    pub(super) namespace: String,
    pub(super) serviceaccount: Reference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) pod: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) secret: Option<Reference>,
    /// Beside a pod, this only tells where the pod runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) node: Option<Reference>,
    /// When an extended token would have expired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) warnafter: Option<i64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Reference {
    pub(super) name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) uid: String,
}

impl Binding {
    pub(super) fn of(namespace: &str, serviceaccount: Reference) -> Self {
        Self { namespace: namespace.to_owned(), serviceaccount, ..Self::default() }
    }

    fn user(&self) -> User {
        let mut user = User::service_account(&self.namespace, &self.serviceaccount.name);
        user.uid.clone_from(&self.serviceaccount.uid);
        for (noun, reference) in [("pod", &self.pod), ("node", &self.node)] {
            let parts = reference.iter().flat_map(|Reference { name, uid }| [("name", name), ("uid", uid)]);
            for (part, value) in parts.filter(|(_, value)| !value.is_empty()) {
                user.extra.insert(format!("authentication.kubernetes.io/{noun}-{part}"), vec![value.clone()]);
            }
        }
        user
    }
}

impl Reference {
    pub(super) fn to(object: &Value) -> Self {
        Self { name: object.name().to_owned(), uid: object.uid().to_owned() }
    }
}

/// `None` if no key of ours signed it for an issuer of ours. The error says why such a token does not hold.
pub(super) fn verify(authenticator: &Authenticator, token: &str) -> Option<Result<Proof, String>> {
    let claims = authenticator.keys.verify(token)?;
    match claims.text("iss") {
        LEGACY_ISSUER => Some(legacy_token(authenticator, token, &claims)),
        issuer => authenticator
            .config
            .service_account_issuer
            .iter()
            .any(|own| own == issuer)
            .then(|| bound_token(authenticator, &claims)),
    }
}

fn bound_token(authenticator: &Authenticator, claims: &Value) -> Result<Proof, String> {
    if claims["nbf"].as_i64().is_some_and(|start| authenticator.real_time.now().unix_seconds() + LEEWAY_SECONDS < start)
    {
        return Err("service account token is not valid yet".to_owned());
    }
    let binding = Binding::deserialize(&claims["kubernetes.io"]).map_err(|error| error.to_string())?;
    let mut user = binding.user();
    if let Some(id) = claims["jti"].as_str() {
        user.extra.insert(CREDENTIAL_ID.to_owned(), vec![format!("JTI={id}")]);
    }
    let named = claims["aud"].as_str().into_iter().chain(claims.texts("aud"));
    let audiences: Vec<String> = named.map(String::from).collect();
    let mut proof = Proof {
        audiences: Some(audiences).filter(|audiences| !audiences.is_empty()),
        expiry: claims["exp"].as_i64().map(|expiry| expiry.saturating_add(LEEWAY_SECONDS)),
        ..Proof::of(user)
    };
    let namespace = binding.namespace.as_str();
    for (collection, namespace, reference) in [
        ("serviceaccounts", namespace, Some(&binding.serviceaccount)),
        ("pods", namespace, binding.pod.as_ref()),
        ("secrets", namespace, binding.secret.as_ref()),
        ("nodes", "", binding.node.as_ref().filter(|_| binding.pod.is_none())),
    ] {
        let Some(Reference { name, uid }) = reference else { continue };
        let (mut ground, object) = ground(authenticator, collection, namespace, name)?;
        if object.uid() != uid {
            return Err(invalidated(collection, name, "has another uid"));
        }
        ground.void_at = object.deletion_time().map(|time| time.plus_seconds(LEEWAY_SECONDS));
        proof.grounds.push(ground);
    }
    Ok(proof)
}

/// A token without expiry, which holds while its Secret has it.
fn legacy_token(authenticator: &Authenticator, token: &str, claims: &Value) -> Result<Proof, String> {
    let [namespace, name, uid, secret_name] =
        ["namespace", "service-account.name", "service-account.uid", "secret.name"]
            .map(|claim| claims[&format!("kubernetes.io/serviceaccount/{claim}")].as_str().unwrap_or_default());
    let user = User { uid: uid.to_owned(), ..User::service_account(namespace, name) };
    if [namespace, name, uid, secret_name].contains(&"") || claims["sub"] != user.name {
        return Err("the claims of the service account token are incomplete".to_owned());
    }
    if !authenticator.config.service_account_lookup {
        return Ok(Proof::of(user));
    }
    let (secret_ground, secret) = ground(authenticator, "secrets", namespace, secret_name)?;
    let (account_ground, account) = ground(authenticator, "serviceaccounts", namespace, name)?;
    let is_marked = secret.meta("labels").get("kubernetes.io/legacy-token-invalid-since").is_some();
    if secret.deletion_time().is_some() || is_marked || secret["data"]["token"] != BASE64_STANDARD.encode(token) {
        return Err(invalidated("secrets", secret_name, "no longer vouches for it"));
    }
    if account.deletion_time().is_some() || account.uid() != uid {
        return Err(invalidated("serviceaccounts", name, "was deleted"));
    }
    Ok(Proof { grounds: vec![secret_ground, account_ground], ..Proof::of(user) })
}

fn ground(
    authenticator: &Authenticator,
    collection: &'static str,
    namespace: &str,
    name: &str,
) -> Result<(Ground, Value), String> {
    let record = authenticator.reader.get(collection, &ObjectKey::new(namespace, name));
    let record = record.ok_or_else(|| invalidated(collection, name, "not found"))?;
    Ok((Ground::new(collection, &record), Object(record).value().map_err(|error| error.message)?))
}

/// The OpenID discovery document and the key set. `None` if the issuer is not a URL that OpenID allows.
pub(super) fn openid_documents(authenticator: &Authenticator, host: &str) -> Option<(Value, Value)> {
    let is_allowed = |issuer: &&String| issuer.starts_with("https://") && !issuer.contains(['?', '#']);
    let issuer = authenticator.config.service_account_issuer.first().filter(is_allowed)?;
    let keys = authenticator.keys.published();
    let algorithms: BTreeSet<&str> = keys.iter().map(|key| key.text("alg")).collect();
    let own_uri = format!("https://{host}/openid/v1/jwks");
    let configuration = json!({
        "issuer": issuer,
        "jwks_uri": authenticator.config.service_account_jwks_uri.as_ref().unwrap_or(&own_uri),
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": algorithms,
    });
    Some((configuration, json!({"keys": keys})))
}

pub(super) fn invalidated(collection: &str, name: &str, why: &str) -> String {
    format!("service account token has been invalidated: {collection} {name:?} {why}")
}
