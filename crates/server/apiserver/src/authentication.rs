//! Extracts the credentials from a request, and asks the registry's authenticator which user they belong to.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use coracle_api::{Gate, Result};
use coracle_registry::Registry;
use coracle_registry::attributes::User;
use coracle_registry::authn::ClientCertificate;
use coracle_registry::authz::RequestInfo;
use coracle_registry::errors::unauthorized;
use http::HeaderMap;
use http::header::{AUTHORIZATION, UPGRADE};
use percent_encoding::percent_decode_str;

use crate::protocol::websocket_protocols;

/// A browser cannot set headers on a WebSocket, so it offers its token as a subprotocol that begins with this.
pub(crate) const TOKEN_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";
pub(crate) const IMPERSONATE_PREFIX: &str = "impersonate-";

/// Returns the user of the first valid credential. A request without credentials is anonymous, and a request with only
/// invalid ones gets 401.
pub(crate) fn authenticate(
    registry: &Registry,
    peer: Option<&ClientCertificate>,
    headers: &HeaderMap,
) -> Result<Arc<User>> {
    let authenticator = registry.authenticator();
    let header = bearer_token(headers);
    let authenticated = authenticator.certificate_user(peer).cloned().or_else(|| authenticator.token_user(header?));
    let user = match authenticated {
        Some(user) => Some(user),
        None => match websocket_token(headers)? {
            Some(token) => authenticator.token_user(&token),
            None => authenticator.anonymous_user().filter(|_| peer.is_none() && header.is_none()),
        },
    };
    user.ok_or_else(unauthorized)
}

/// Returns the user that the request's headers impersonate, if they name one and the caller is authorized for that.
/// `describe` returns what the request asks for, to which a constrained permission may be limited.
pub(crate) fn impersonate(
    registry: &Registry,
    caller: &User,
    headers: &HeaderMap,
    describe: impl FnOnce() -> Option<RequestInfo>,
) -> Result<Option<User>> {
    let Some(requested) = impersonated_user(headers) else { return Ok(None) };
    let request = registry.profile().has(Gate::ConstrainedImpersonation).then(describe).flatten();
    registry.authorizer().impersonate(caller, requested, request.as_ref()).map(Some)
}

/// Returns the `Impersonate-*` headers alone.
pub(crate) fn impersonation_headers(headers: &HeaderMap) -> HeaderMap {
    let selected = headers.iter().filter(|(name, _)| name.as_str().starts_with(IMPERSONATE_PREFIX));
    selected.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The user that the `Impersonate-*` headers describe, if there are any.
fn impersonated_user(headers: &HeaderMap) -> Option<User> {
    headers.keys().find(|name| name.as_str().starts_with(IMPERSONATE_PREFIX))?;
    let mut user = User::default();
    for (name, value) in headers {
        let Some(part) = name.as_str().strip_prefix(IMPERSONATE_PREFIX) else { continue };
        let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
        match (part, part.strip_prefix("extra-")) {
            ("user", _) => user.name = value,
            ("uid", _) => user.uid = value,
            ("group", _) => user.groups.push(value),
            (_, Some(key)) => {
                user.extra.entry(percent_decode_str(key).decode_utf8_lossy().into()).or_default().push(value)
            }
            _ => {}
        }
    }
    (user != User::default()).then_some(user)
}

/// Returns the bearer token in the `Authorization` header.
fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let mut words = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.trim().split(' ');
    words.next().filter(|scheme| scheme.eq_ignore_ascii_case("bearer"))?;
    words.next().filter(|token| !token.is_empty())
}

/// Returns the bearer token among a WebSocket's subprotocols. The client must also offer a second subprotocol, because
/// the server has to select one and must not echo the token.
fn websocket_token(headers: &HeaderMap) -> Result<Option<String>> {
    if !headers.get(UPGRADE).is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        return Ok(None);
    }
    let offered: Vec<&str> = websocket_protocols(headers).collect();
    match offered.iter().filter_map(|protocol| protocol.strip_prefix(TOKEN_PROTOCOL)).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [encoded] if offered.len() > 1 => {
            let token = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
            token.map(Some).ok_or_else(unauthorized)
        }
        _ => Err(unauthorized()),
    }
}
