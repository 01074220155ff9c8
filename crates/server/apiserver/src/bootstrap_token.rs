//! Keeps the bootstrap token that the server writes into `bootstrap.kubeconfig`.

use coracle_json::{Value, json};
use coracle_registry::attributes::User;
use coracle_registry::authn::{Authenticator, NewBootstrapToken};
use http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{Method, Request};
use http_body_util::BodyExt;
use tower::ServiceExt;

use crate::router::Router;

/// Returns the token of an earlier start for as long as it lasts, or else a new one. It removes those that have expired.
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

/// The write goes through the router, because of several servers only the leader may write.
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
    let (head, answer) = router.clone().oneshot(request.body(body.to_string())?).await?.into_parts();
    let answer: Value = serde_json::from_slice(&answer.collect().await?.to_bytes())?;
    anyhow::ensure!(head.status.is_success(), "{}", answer["message"].as_str().unwrap_or_default());
    Ok(())
}
