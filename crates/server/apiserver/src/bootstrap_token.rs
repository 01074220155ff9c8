//! Creates or reuses the bootstrap token that the server writes into `bootstrap.kubeconfig`.

use coracle_json::{Value, json};
use coracle_registry::attributes::User;
use coracle_registry::authn::{Authenticator, NewBootstrapToken};
use http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{Method, Request};
use http_body_util::BodyExt;
use tower::ServiceExt;

use crate::router::Router;

/// Returns the token from an earlier start if it is still valid, and otherwise creates one. It also deletes the Secrets
/// of the server's expired tokens.
pub(crate) async fn ensure(authenticator: &Authenticator, router: &Router) -> anyhow::Result<String> {
    let existing = authenticator.own_bootstrap_tokens();
    for name in &existing.expired_secrets {
        if let Err(error) = write_secret(authenticator, router, Method::DELETE, name, &json!({})).await {
            tracing::debug!(%error, "cannot remove an expired bootstrap token");
        }
    }
    if let Some(token) = existing.reusable {
        return Ok(token);
    }
    let NewBootstrapToken { token, secret } = authenticator.new_bootstrap_token()?;
    write_secret(authenticator, router, Method::POST, "", &secret).await?;
    Ok(token)
}

/// Creates or deletes a Secret in `kube-system`. The request goes through the router, so that a follower forwards it to
/// the leader, which is the only server that may write.
async fn write_secret(
    authenticator: &Authenticator,
    router: &Router,
    method: Method,
    name: &str,
    body: &Value,
) -> anyhow::Result<()> {
    let request = Request::builder()
        .method(method)
        .uri(format!("/api/v1/namespaces/kube-system/secrets/{name}"))
        .header(AUTHORIZATION, format!("Bearer {}", authenticator.token_for(&User::apiserver())))
        .header(CONTENT_TYPE, "application/json")
        .header(USER_AGENT, "coracle-apiserver");
    let (head, response_body) = router.clone().oneshot(request.body(body.to_string())?).await?.into_parts();
    let response_body: Value = serde_json::from_slice(&response_body.collect().await?.to_bytes())?;
    anyhow::ensure!(head.status.is_success(), "{}", response_body["message"].as_str().unwrap_or_default());
    Ok(())
}
