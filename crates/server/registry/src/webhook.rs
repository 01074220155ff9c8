//! How the registry calls admission and conversion webhooks without knowing HTTP.

use std::time::Duration;

use coracle_api::Result;
use coracle_json::Value;
use futures::future::BoxFuture;

/// Sends reviews to webhooks. The API server implements it over HTTPS.
pub trait WebhookClient: Send + Sync {
    /// Posts `review` to where a `clientConfig` points, and returns the JSON object that comes back.
    ///
    /// The error is a whole sentence, which is shown to the client whose request needed the webhook.
    fn call<'a>(
        &'a self,
        client_config: &'a Value,
        timeout: Duration,
        review: &'a Value,
    ) -> BoxFuture<'a, Result<Value, String>>;
}
