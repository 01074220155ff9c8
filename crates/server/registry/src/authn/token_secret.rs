//! Issues the legacy tokens that Secrets of type `kubernetes.io/service-account-token` hold, and notes their use.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use coracle_api::{ObjectKey, Result, Status, Time};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::token_request::get_referenced_object;
use crate::attributes::User;
use crate::authn::Authenticator;
use crate::object::Metadata;

/// The issuer of every legacy token, whatever `--service-account-issuer` says.
pub(super) const LEGACY_ISSUER: &str = "kubernetes/serviceaccount";
/// The label with the last day on which a Secret's token was used.
pub(crate) const LAST_USED_LABEL: &str = "kubernetes.io/legacy-token-last-used";
const SECRET_TYPE: &str = "kubernetes.io/service-account-token";

/// Returns the full name of one of a legacy token's private claims.
pub(super) fn claim_name(short_name: &str) -> String {
    format!("kubernetes.io/serviceaccount/{short_name}")
}

/// Signs a token for the service account that the stored Secret names.
pub(super) fn issue(authenticator: &Authenticator, key: &ObjectKey) -> Result<String> {
    let secret = get_referenced_object(authenticator, "secrets", key)?;
    let name = secret.meta("annotations")["kubernetes.io/service-account.name"].as_str();
    let name = name.filter(|_| secret["type"] == SECRET_TYPE);
    let name =
        name.ok_or_else(|| Status::bad_request(format_args!("the Secret {key} is not of type {SECRET_TYPE}")))?;
    let account = get_referenced_object(authenticator, "serviceaccounts", &ObjectKey::new(&key.namespace, name))?;
    let mut claims = json!({"iss": LEGACY_ISSUER, "sub": User::service_account(&key.namespace, name).name});
    for (claim, value) in [
        ("namespace", key.namespace.as_str()),
        ("secret.name", key.name.as_str()),
        ("service-account.name", name),
        ("service-account.uid", account.uid()),
    ] {
        claims[&claim_name(claim)] = value.into();
    }
    authenticator.keys.sign(&claims).ok_or_else(|| Status::internal("cannot sign the token"))
}

/// Returns whether a token Secret holds a legacy token that none of this cluster's keys has signed.
pub(crate) fn has_foreign_token(authenticator: &Authenticator, secret: &Value) -> bool {
    let is_foreign = || {
        let token = String::from_utf8(BASE64_STANDARD.decode(secret.text("data.token")).ok()?).ok()?;
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        let claims: Value = serde_json::from_slice(&claims).ok()?;
        Some(claims["iss"] == LEGACY_ISSUER && authenticator.keys.verify(&token).is_none())
    };
    secret["type"] == SECRET_TYPE && is_foreign() == Some(true)
}

/// The Secrets whose tokens have been used on a day that their [`LAST_USED_LABEL`] does not show yet.
#[derive(Default)]
pub(crate) struct UsedSecrets {
    days: Mutex<BTreeMap<ObjectKey, String>>,
    added: Notify,
}

impl UsedSecrets {
    pub(super) fn record(&self, secret: &Value, now: Time) {
        let day: String = now.to_string().chars().take_while(|character| *character != 'T').collect();
        if secret.meta("labels")[LAST_USED_LABEL] != day {
            self.days.lock().insert(secret.key(), day);
            self.added.notify_one();
        }
    }

    /// Waits until a token has been used, and returns the day for each Secret.
    pub(crate) async fn take(&self) -> BTreeMap<ObjectKey, String> {
        self.added.notified().await;
        std::mem::take(&mut *self.days.lock())
    }
}
