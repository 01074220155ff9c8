//! Adapts a service account's token Secret from a snapshot to this cluster.

use std::sync::Arc;

use coracle_api::Result;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::authn::{Authenticator, token_secret};
use crate::hooks::KindHooks;
use crate::request::Request;
use crate::storage::CommitGuard;

pub(super) struct SecretHooks {
    pub(super) authenticator: Arc<Authenticator>,
}

impl KindHooks for SecretHooks {
    /// Drops a token that another cluster signed, so that the token controller puts in one that works here.
    fn prepare_import(&self, _: &Request, secret: &mut Value) -> Result<Option<Box<dyn CommitGuard>>> {
        if token_secret::has_foreign_token(&self.authenticator, secret) {
            secret.remove_field("data.token");
            if secret["data"].fields().next().is_none() {
                secret.remove_field("data");
            }
        }
        Ok(None)
    }
}
