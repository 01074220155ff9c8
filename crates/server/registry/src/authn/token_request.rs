//! Issues the service-account token that a TokenRequest asks for.

use coracle_api::{Cause, Gate, ObjectKey, Profile, ResourceId, Result, Status};
use coracle_json::{Value, json};
use coracle_kinds::ValueExt;

use super::service_account::{ObjectReference, PrivateClaims};
use crate::attributes::User;
use crate::authn::Authenticator;
use crate::object::{Metadata, Object};
use crate::request::Request;

const GROUP: &str = "authentication.k8s.io";

const LIFETIMES: std::ops::RangeInclusive<i64> = 600..=1 << 32;
/// The lifetime that the ServiceAccount admission plugin requests. The unusual value marks a token that may be
/// extended.
const MOUNTED_LIFETIME: i64 = 3607;
const EXTENDED_LIFETIME: i64 = 365 * 24 * 3600;

/// Checks the request, and fills in the account's name and uid and the audiences.
pub(crate) fn prepare(
    authenticator: &Authenticator,
    profile: Profile,
    key: &ObjectKey,
    body: &mut Value,
) -> Result<()> {
    let account = get_referenced_object(authenticator, "serviceaccounts", key)?;
    if profile.has(Gate::TokenRequestServiceAccountUIDValidation)
        && !body.uid().is_empty()
        && body.uid() != account.uid()
    {
        let resource = ResourceId::new(GROUP, "v1", "TokenRequest");
        return Err(Status::conflict(&resource, &key.name, "the service account does not have the uid in metadata"));
    }
    let lifetime = body.int("spec.expirationSeconds");
    if !LIFETIMES.contains(&lifetime) {
        let why = "may not specify a duration less than 10 minutes or larger than 2^32 seconds";
        let cause = Cause::invalid("spec.expirationSeconds", lifetime, why);
        return Err(Status::invalid(GROUP, "TokenRequest", "", vec![cause]));
    }
    if body.list("spec.audiences").is_empty() {
        body["spec"]["audiences"] = json!(authenticator.audiences());
    }
    body.set_meta("name", key.name.as_str());
    body.set_meta("uid", account.uid());
    body.set_meta("creationTimestamp", authenticator.system_clock.now().to_string());
    Ok(())
}

/// Signs the token, and puts it in the status of `body`.
pub(crate) fn issue(authenticator: &Authenticator, request: &Request, body: &mut Value) -> Result<()> {
    let key = &request.key;
    let mut private_claims = PrivateClaims::new(&key.namespace, ObjectReference::to(body));
    let spec = &mut body["spec"];
    if spec["boundObjectRef"].is_object() {
        bind_token(authenticator, &mut private_claims, &spec["boundObjectRef"])?;
    }

    let requested_lifetime = spec.int("expirationSeconds");
    let limit = authenticator.config.service_account_max_token_expiration.as_secs().cast_signed();
    let lifetime = if limit > 0 { requested_lifetime.min(limit) } else { requested_lifetime };
    if lifetime < requested_lifetime {
        request.warn(&format!("requested expiration of {requested_lifetime} seconds shortened to {lifetime} seconds"));
    }
    spec["expirationSeconds"] = lifetime.into();
    let now = authenticator.system_clock.now();
    let issued_at = now.unix_seconds();
    let is_extended = authenticator.config.service_account_extend_token_expiration
        && private_claims.pod.is_some()
        && lifetime == MOUNTED_LIFETIME
        && spec.texts("audiences").all(|audience| authenticator.audiences().iter().any(|own| own == audience));
    private_claims.warnafter = is_extended.then_some(issued_at + lifetime);
    let claims = json!({
        "aud": spec["audiences"],
        "exp": issued_at + if is_extended { EXTENDED_LIFETIME } else { lifetime },
        "iat": issued_at,
        "iss": authenticator.config.service_account_issuer.first(),
        "jti": uuid::Uuid::new_v4().to_string(),
        "kubernetes.io": private_claims,
        "nbf": issued_at,
        "sub": User::service_account(&key.namespace, &key.name).name,
    });
    let token = authenticator.keys.sign(&claims).ok_or_else(|| Status::internal("cannot sign the token"))?;
    body["status"] = json!({"token": token, "expirationTimestamp": now.plus_seconds(lifetime)});
    Ok(())
}

pub(super) fn get_referenced_object(
    authenticator: &Authenticator,
    collection: &'static str,
    key: &ObjectKey,
) -> Result<Value> {
    let record = authenticator.reader.get(collection, key);
    Object(record.ok_or_else(|| Status::not_found(&ResourceId::of("", "v1", collection), &key.name))?).value()
}

/// Binds the token to the Pod, Secret or Node that `spec.boundObjectRef` names.
fn bind_token(
    authenticator: &Authenticator,
    private_claims: &mut PrivateClaims,
    bound_object_ref: &Value,
) -> Result<()> {
    let kind = bound_object_ref.text("kind");
    let name = bound_object_ref.text("name");
    let (group, _) = ResourceId::split_api_version(bound_object_ref.text("apiVersion"));
    let (collection, namespace, claim) = match (group, kind) {
        ("", "Pod") => ("pods", private_claims.namespace.as_str(), &mut private_claims.pod),
        ("", "Secret") => ("secrets", private_claims.namespace.as_str(), &mut private_claims.secret),
        ("", "Node") => ("nodes", "", &mut private_claims.node),
        _ => {
            return Err(Status::bad_request(format_args!(
                "cannot bind token to object of type {kind:?}: only to a Pod, a Secret or a Node of the core group"
            )));
        }
    };
    if name.is_empty() {
        return Err(Status::bad_request("spec.boundObjectRef.name is required"));
    }
    let object = get_referenced_object(authenticator, collection, &ObjectKey::new(namespace, name))?;
    let account = &private_claims.serviceaccount.name;
    if kind == "Pod" && object.text("spec.serviceAccountName") != account {
        return Err(Status::bad_request(format_args!("pod {name:?} does not run as service account {account:?}")));
    }
    if bound_object_ref["uid"].as_str().is_some_and(|uid| uid != object.uid()) {
        let resource = ResourceId::new("", "v1", kind);
        return Err(Status::conflict(&resource, name, "it does not have the uid in boundObjectRef"));
    }
    *claim = Some(ObjectReference::to(&object));
    let node = object.text("spec.nodeName");
    if !node.is_empty() {
        let uid = authenticator.reader.get("nodes", &ObjectKey::cluster(node)).map(|record| record.summary.uid.clone());
        private_claims.node = Some(ObjectReference { name: node.to_owned(), uid: uid.unwrap_or_default() });
    }
    Ok(())
}
