//! Verifies service account tokens. A token becomes invalid when its ServiceAccount or its bound object is deleted.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{ObjectKey, Result};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;
use serde::{Deserialize, Serialize};

use super::bearer::{ObjectDependency, VerifiedToken};
use super::token_secret::{LEGACY_ISSUER, claim_name};
use crate::attributes::{CREDENTIAL_ID, User};
use crate::authn::Authenticator;
use crate::object::{Metadata, Object};

/// A legacy token is verified again after this long, so that its Secret's label shows each day on which it is used.
const LEGACY_CACHE_SECONDS: i64 = 3600;
/// The clock skew that Kubernetes allows for `exp`, for `nbf` and after a deletion timestamp.
const LEEWAY_SECONDS: i64 = 60;

/// The `kubernetes.io` claim, which names the token's service account and the object that it is bound to.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct PrivateClaims {
    pub(super) namespace: String,
    pub(super) serviceaccount: ObjectReference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) pod: Option<ObjectReference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) secret: Option<ObjectReference>,
    /// If `pod` is also set, this is only information about where the pod runs, and the token is not bound to the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) node: Option<ObjectReference>,
    /// The time at which an extended token would have expired without the extension.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) warnafter: Option<i64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ObjectReference {
    pub(super) name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) uid: String,
}

impl PrivateClaims {
    pub(super) fn new(namespace: &str, serviceaccount: ObjectReference) -> Self {
        Self { namespace: namespace.to_owned(), serviceaccount, ..Self::default() }
    }

    fn user(&self) -> User {
        let mut user = User::service_account(&self.namespace, &self.serviceaccount.name);
        user.uid.clone_from(&self.serviceaccount.uid);
        for (noun, reference) in [("pod", &self.pod), ("node", &self.node)] {
            let parts = reference.iter().flat_map(|ObjectReference { name, uid }| [("name", name), ("uid", uid)]);
            for (part, value) in parts.filter(|(_, value)| !value.is_empty()) {
                user.extra.insert(format!("authentication.kubernetes.io/{noun}-{part}"), vec![value.clone()]);
            }
        }
        user
    }
}

impl ObjectReference {
    pub(super) fn to(object: &Value) -> Self {
        Self { name: object.name().to_owned(), uid: object.uid().to_owned() }
    }
}

/// Verifies a service account token. Returns `None` if its signature or its issuer is not accepted, and an error with
/// the reason if it is invalid in another way.
pub(super) fn verify(authenticator: &Authenticator, token: &str) -> Option<Result<VerifiedToken, String>> {
    let claims = authenticator.keys.verify(token)?;
    match claims.text("iss") {
        LEGACY_ISSUER => Some(validate_legacy_token(authenticator, token, &claims)),
        issuer => authenticator
            .config
            .service_account_issuer
            .iter()
            .any(|own| own == issuer)
            .then(|| validate_bound_token(authenticator, &claims)),
    }
}

fn validate_bound_token(authenticator: &Authenticator, claims: &Value) -> Result<VerifiedToken, String> {
    if claims["nbf"]
        .as_i64()
        .is_some_and(|start| authenticator.system_clock.now().unix_seconds() + LEEWAY_SECONDS < start)
    {
        return Err("service account token is not valid yet".to_owned());
    }
    let private_claims = PrivateClaims::deserialize(&claims["kubernetes.io"]).map_err(|error| error.to_string())?;
    let mut user = private_claims.user();
    if let Some(id) = claims["jti"].as_str() {
        user.extra.insert(CREDENTIAL_ID.to_owned(), vec![format!("JTI={id}")]);
    }
    let named = claims["aud"].as_str().into_iter().chain(claims.texts("aud"));
    let audiences: Vec<String> = named.map(String::from).collect();
    let mut verified = VerifiedToken {
        audiences: Some(audiences).filter(|audiences| !audiences.is_empty()),
        expiry: claims["exp"].as_i64().map(|expiry| expiry.saturating_add(LEEWAY_SECONDS)),
        ..VerifiedToken::new(user)
    };
    let namespace = private_claims.namespace.as_str();
    for (collection, namespace, reference) in [
        ("serviceaccounts", namespace, Some(&private_claims.serviceaccount)),
        ("pods", namespace, private_claims.pod.as_ref()),
        ("secrets", namespace, private_claims.secret.as_ref()),
        ("nodes", "", private_claims.node.as_ref().filter(|_| private_claims.pod.is_none())),
    ] {
        let Some(ObjectReference { name, uid }) = reference else { continue };
        let (mut dependency, object) = load_dependency(authenticator, collection, namespace, name)?;
        if object.uid() != uid {
            return Err(invalidated_error(collection, name, "has another uid"));
        }
        dependency.invalid_after = object.deletion_time().map(|time| time.plus_seconds(LEEWAY_SECONDS));
        verified.dependencies.push(dependency);
    }
    Ok(verified)
}

/// Validates a legacy token, which has no expiry. With `--service-account-lookup`, it is valid only while its Secret
/// contains it.
fn validate_legacy_token(authenticator: &Authenticator, token: &str, claims: &Value) -> Result<VerifiedToken, String> {
    let [namespace, name, uid, secret_name] =
        ["namespace", "service-account.name", "service-account.uid", "secret.name"]
            .map(|claim| claims[&claim_name(claim)].as_str().unwrap_or_default());
    let user = User { uid: uid.to_owned(), ..User::service_account(namespace, name) };
    if [namespace, name, uid, secret_name].contains(&"") || claims["sub"] != user.name {
        return Err("the claims of the service account token are incomplete".to_owned());
    }
    if !authenticator.config.service_account_lookup {
        return Ok(VerifiedToken::new(user));
    }
    let (secret_dependency, secret) = load_dependency(authenticator, "secrets", namespace, secret_name)?;
    let (account_dependency, account) = load_dependency(authenticator, "serviceaccounts", namespace, name)?;
    let is_marked = secret.meta("labels").get("kubernetes.io/legacy-token-invalid-since").is_some();
    if secret.deletion_time().is_some() || is_marked || secret["data"]["token"] != BASE64_STANDARD.encode(token) {
        return Err(invalidated_error("secrets", secret_name, "no longer vouches for it"));
    }
    if account.deletion_time().is_some() || account.uid() != uid {
        return Err(invalidated_error("serviceaccounts", name, "was deleted"));
    }
    authenticator.used_secrets.record(&secret, authenticator.cluster_clock.now());
    Ok(VerifiedToken {
        expiry: Some(authenticator.system_clock.now().unix_seconds() + LEGACY_CACHE_SECONDS),
        dependencies: vec![secret_dependency, account_dependency],
        ..VerifiedToken::new(user)
    })
}

fn load_dependency(
    authenticator: &Authenticator,
    collection: &'static str,
    namespace: &str,
    name: &str,
) -> Result<(ObjectDependency, Value), String> {
    let record = authenticator.reader.get(collection, &ObjectKey::new(namespace, name));
    let record = record.ok_or_else(|| invalidated_error(collection, name, "not found"))?;
    Ok((ObjectDependency::new(collection, &record), Object(record).value().map_err(|error| error.message)?))
}

/// The OpenID discovery document and the key set. `None` if the issuer is not a URL that OpenID allows.
pub(super) fn openid_documents(authenticator: &Authenticator, host: &str) -> Option<(Value, Value)> {
    let is_allowed = |issuer: &&String| issuer.starts_with("https://") && !issuer.contains(['?', '#']);
    let issuer = authenticator.config.service_account_issuer.first().filter(is_allowed)?;
    let keys = authenticator.keys.to_jwks();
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

pub(super) fn invalidated_error(collection: &str, name: &str, why: &str) -> String {
    format!("service account token has been invalidated: {collection} {name:?} {why}")
}
