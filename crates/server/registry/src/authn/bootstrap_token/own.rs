//! The bootstrap token that the server makes for its own `bootstrap.kubeconfig`.

use anyhow::{Context, ensure};
use coracle_api::Time;
use coracle_json::{Value, json};
use http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{Method, Request};
use http_body_util::BodyExt;
use tower::ServiceExt;

use super::{ALPHABET, ID_LENGTH, NAME_PREFIX, SECRET_LENGTH, TYPE};
use crate::Front;
use crate::access::system_secret::{COLLECTION, NAMESPACE, SystemSecret};
use crate::access::{Access, User};

const LABEL: &str = "coracle.dev/bootstrap-kubeconfig";
const LIFETIME_SECONDS: i64 = 24 * 3600;
/// A token that has less left than this is no longer handed out.
const LEAST_SECONDS_LEFT: i64 = 3600;

fn random_part(length: usize) -> anyhow::Result<String> {
    let (source, mut part) = (ring::rand::SystemRandom::new(), String::new());
    while part.len() < length {
        let random = ring::rand::generate::<[u8; 32]>(&source);
        let random = random.ok().context("the system gave no random bytes")?.expose();
        // Six bits that name no character are dropped, so that each is as likely as the next.
        part.extend(random.iter().filter_map(|byte| ALPHABET.get(usize::from(byte % 64))).map(|it| char::from(*it)));
    }
    part.truncate(length);
    Ok(part)
}

impl Access {
    /// That of an earlier start, for as long as it lasts. Those that have expired are removed.
    pub(crate) async fn own_bootstrap_token(&self, front: &Front) -> anyhow::Result<String> {
        let (now, mut lasting) = (self.real_time.now(), None);
        for record in self.store.all(COLLECTION, Some(NAMESPACE)) {
            let is_own = record.summary.labels.contains_key(LABEL);
            let Some(stored) = SystemSecret::find(&self.store, &record.key.name, TYPE).filter(|_| is_own) else {
                continue;
            };
            let token = format!("{}.{}", stored.text("token-id"), stored.text("token-secret"));
            let Some(proof) = self.bootstrap_token(&token) else { continue };
            match proof.expiry.map_or(i64::MAX, |expiry| expiry - now.unix_seconds()) {
                LEAST_SECONDS_LEFT.. => lasting = Some(token),
                1.. => {}
                _ => {
                    if let Err(error) = self.write_secret(front, Method::DELETE, &record.key.name, &json!({})).await {
                        tracing::debug!(%error, "cannot remove an expired bootstrap token");
                    }
                }
            }
        }
        match lasting {
            Some(token) => Ok(token),
            None => self.make_bootstrap_token(front, now.plus_seconds(LIFETIME_SECONDS)).await,
        }
    }

    async fn make_bootstrap_token(&self, front: &Front, expiration: Time) -> anyhow::Result<String> {
        let (id, secret) = (random_part(ID_LENGTH)?, random_part(SECRET_LENGTH)?);
        let object = json!({
            "metadata": {"name": format!("{NAME_PREFIX}{id}"), "labels": {LABEL: "true"}},
            "type": TYPE,
            "stringData": {
                "description": "The token in bootstrap.kubeconfig.",
                "token-id": id,
                "token-secret": secret,
                "expiration": expiration,
                "usage-bootstrap-authentication": "true",
            },
        });
        self.write_secret(front, Method::POST, "", &object).await?;
        Ok(format!("{id}.{secret}"))
    }

    /// Through the front, because of several servers only one writes.
    async fn write_secret(&self, front: &Front, method: Method, name: &str, body: &Value) -> anyhow::Result<()> {
        let request = Request::builder()
            .method(method)
            .uri(format!("/api/v1/namespaces/{NAMESPACE}/{COLLECTION}/{name}"))
            .header(AUTHORIZATION, format!("Bearer {}", self.token_for(&User::apiserver())))
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, "coracle-apiserver");
        let (head, answer) = front.clone().oneshot(request.body(body.to_string())?).await?.into_parts();
        let answer: Value = serde_json::from_slice(&answer.collect().await?.to_bytes())?;
        ensure!(head.status.is_success(), "{}", answer["message"].as_str().unwrap_or_default());
        Ok(())
    }
}
