//! Labels each token Secret with the last day on which its token was used.

use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_json::json;

use crate::attributes::{PatchType, Target, Verb, WriteOptions};
use crate::authn::token_secret::LAST_USED_LABEL;
use crate::dispatch::Registry;
use crate::resources::SECRETS;

/// Runs until it is dropped.
pub async fn run(registry: Arc<Registry>) {
    loop {
        for (secret, day) in registry.authenticator().used_secrets.take().await {
            if let Err(error) = label(&registry, secret.clone(), day).await {
                tracing::debug!(%error, %secret, "cannot note the use of a token");
            }
        }
    }
}

async fn label(registry: &Registry, secret: ObjectKey, day: String) -> Result<()> {
    let request = registry.internal_request(Verb::Patch, Target::object(SECRETS, secret))?;
    let patch = json!({"metadata": {"labels": {(LAST_USED_LABEL): day}}});
    registry.patch(&request, PatchType::Merge, patch.into(), &WriteOptions::own()).await.map(drop)
}
