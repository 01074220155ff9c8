//! Matches requests against one admission webhook, and calls it.

use std::time::Duration;

use coracle_api::{Result, Status};
use coracle_cel::Environment;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use super::admission_review::{AdmissionReviewCall, WebhookResponse};
use crate::admission::expression::MatchConditions;
use crate::admission::match_resources::{MatchResources, Subject};
use crate::admission::rule_index::Compiled;
use crate::admission::versioned_attributes::VersionedAttributes;

/// One entry of a MutatingWebhookConfiguration or a ValidatingWebhookConfiguration.
pub(super) struct Webhook {
    name: String,
    /// The names of the configuration and the webhook, which together are unique.
    pub(super) key: String,
    mutating: bool,
    pub(super) reinvoke: bool,
    match_resources: MatchResources,
    conditions: MatchConditions,
    client_config: Value,
    timeout: Duration,
    ignore_failure: bool,
    supports_dry_run: bool,
    /// The first of the webhook's `admissionReviewVersions` that this server supports.
    version: Option<String>,
}

/// A MutatingWebhookConfiguration or a ValidatingWebhookConfiguration.
pub(super) struct Configuration {
    pub(super) webhooks: Vec<Webhook>,
}

impl Compiled for Configuration {
    fn compile(configuration: &Value) -> Self {
        let mutating = configuration["kind"] == "MutatingWebhookConfiguration";
        let environment = Environment::admission().with_authorizer();
        let read = |webhook: &Value| Webhook {
            key: format!("{}/{}", configuration.text("metadata.name"), webhook.text("name")),
            name: webhook.text("name").to_owned(),
            mutating,
            reinvoke: webhook["reinvocationPolicy"] == "IfNeeded",
            match_resources: MatchResources::from_webhook(webhook),
            conditions: MatchConditions::compile(webhook, &environment),
            client_config: webhook["clientConfig"].clone(),
            timeout: Duration::from_secs(webhook.int("timeoutSeconds").clamp(1, 30).unsigned_abs()),
            ignore_failure: webhook["failurePolicy"] == "Ignore",
            supports_dry_run: matches!(webhook.text("sideEffects"), "None" | "NoneOnDryRun"),
            version: webhook
                .texts("admissionReviewVersions")
                .find(|each| matches!(*each, "v1" | "v1beta1"))
                .map(Into::into),
        };
        Self { webhooks: configuration.list("webhooks").iter().map(read).collect() }
    }

    fn match_resources(&self) -> impl Iterator<Item = &MatchResources> {
        self.webhooks.iter().map(|webhook| &webhook.match_resources)
    }
}

impl Webhook {
    /// Returns the request in the webhook's version, or `None` if its rules, selectors or match conditions exclude the
    /// request.
    pub(super) async fn match_request<'a>(&self, subject: &Subject<'a>) -> Result<Option<VersionedAttributes<'a>>> {
        let Subject { cluster, attributes, object, .. } = *subject;
        let Some(served) = self.match_resources.select(subject)? else { return Ok(None) };
        let versioned = VersionedAttributes::new(cluster, attributes, served.clone(), object).await?;
        match versioned.with_bindings(|bindings| self.conditions.evaluate(&bindings)) {
            Ok(is_match) => Ok(is_match.then_some(versioned)),
            Err(_) if self.ignore_failure => Ok(None),
            Err(error) => Err(Status::forbidden(attributes.request.resource(), attributes.name(object), error)),
        }
    }

    /// Calls the webhook and returns the operations of its patch. It fails if the webhook denies the request, or if the
    /// call fails and the `failurePolicy` is not `Ignore`.
    pub(super) async fn dispatch(&self, versioned: &VersionedAttributes<'_>) -> Result<Vec<Value>> {
        let name = &self.name;
        if versioned.attributes.is_dry_run() && !self.supports_dry_run {
            return Err(Status::bad_request(format_args!("admission webhook {name:?} does not support dry run")));
        }
        match self.call(versioned).await {
            Ok(WebhookResponse { warnings, result }) => {
                warnings.iter().for_each(|warning| versioned.attributes.request.warn(warning));
                result.map_err(|error| self.denial(error))
            }
            Err(error) if self.ignore_failure => {
                tracing::warn!(webhook = name, problem = error, "ignoring a webhook that failed");
                Ok(Vec::new())
            }
            Err(error) => Err(Status::internal(format_args!("failed calling webhook {name:?}: {error}"))),
        }
    }

    async fn call(&self, versioned: &VersionedAttributes<'_>) -> Result<WebhookResponse, String> {
        let version = self.version.as_deref().ok_or("its admissionReviewVersions have neither v1 nor v1beta1")?;
        let exchange = AdmissionReviewCall::new(version, self.mutating);
        let reply = versioned
            .cluster
            .webhook_client
            .call(&self.client_config, self.timeout, &exchange.build_request(versioned))
            .await;
        let reply = reply.map_err(|error| format!("failed to call webhook: {error}"))?;
        exchange.parse_response(reply).map_err(|error| format!("received invalid webhook response: {error}"))
    }

    fn denial(&self, error: Status) -> Status {
        let reason = coracle_json::json!(error.reason);
        let why = [&error.message, reason.text("")].into_iter().find(|text| !text.is_empty());
        let why = why.map_or_else(|| " without explanation".to_owned(), |why| format!(": {why}"));
        Status { message: format!("admission webhook {:?} denied the request{why}", self.name), ..error }
    }

    /// Names this webhook in an error that its patch caused.
    pub(super) fn annotate_error(&self, error: Status) -> Status {
        Status { message: format!("{} (after the patch of admission webhook {:?})", error.message, self.name), ..error }
    }
}
