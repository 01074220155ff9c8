//! One webhook: whether a write concerns it, and what it says.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Result, Status};
use coracle_cel::Environment;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use super::exchange::{Answer, Exchange};
use crate::admission::criteria::Criteria;
use crate::admission::expression::Conditions;
use crate::admission::subject::Subject;
use crate::admission::{ClusterView, Review};

pub(super) struct Hook {
    name: String,
    mutating: bool,
    pub(super) reinvoke: bool,
    criteria: Criteria,
    conditions: Conditions,
    client_config: Value,
    timeout: Duration,
    ignore_failure: bool,
    takes_dry_runs: bool,
    /// The first of its `admissionReviewVersions` that we speak.
    version: Option<String>,
}

impl Hook {
    pub(super) fn all(configurations: &[Value], mutating: bool) -> Arc<[Self]> {
        let environment = Environment::admission().with_authorizer();
        let read = |webhook: &Value| Self {
            name: webhook.text("name").to_owned(),
            mutating,
            reinvoke: webhook["reinvocationPolicy"] == "IfNeeded",
            criteria: Criteria::of_webhook(webhook),
            conditions: Conditions::of(webhook, &environment),
            client_config: webhook["clientConfig"].clone(),
            timeout: Duration::from_secs(webhook.int("timeoutSeconds").clamp(1, 30).unsigned_abs()),
            ignore_failure: webhook["failurePolicy"] == "Ignore",
            takes_dry_runs: matches!(webhook.text("sideEffects"), "None" | "NoneOnDryRun"),
            version: webhook
                .texts("admissionReviewVersions")
                .find(|each| matches!(*each, "v1" | "v1beta1"))
                .map(Into::into),
        };
        configurations.iter().flat_map(|configuration| configuration.list("webhooks")).map(read).collect()
    }

    /// The write as this webhook would see it, if it is to be asked.
    pub(super) async fn subject<'a>(
        &self,
        cluster: &'a ClusterView,
        review: &'a Review<'a>,
        object: Option<&'a Value>,
    ) -> Result<Option<Subject<'a>>> {
        let Some(served) = self.criteria.select(cluster, review, object)? else { return Ok(None) };
        let subject = Subject::new(cluster, review, served, object).await?;
        match subject.with_bindings(|bindings| self.conditions.hold(&bindings)) {
            Ok(hold) => Ok(hold.then_some(subject)),
            Err(_) if self.ignore_failure => Ok(None),
            Err(error) => Err(Status::forbidden(review.request.resource(), review.name(object), error)),
        }
    }

    /// The operations of its patch, unless it refuses the write or must not fail and does.
    pub(super) async fn ask(&self, subject: &Subject<'_>) -> Result<Vec<Value>> {
        let name = &self.name;
        if subject.review.is_dry_run() && !self.takes_dry_runs {
            return Err(Status::bad_request(format_args!("admission webhook {name:?} does not support dry run")));
        }
        match self.call(subject).await {
            Ok(Answer { warnings, verdict }) => {
                warnings.iter().for_each(|warning| subject.review.request.warn(warning));
                verdict.map_err(|refusal| self.denial(refusal))
            }
            Err(problem) if self.ignore_failure => {
                tracing::warn!(webhook = name, problem, "ignoring a webhook that failed");
                Ok(Vec::new())
            }
            Err(problem) => Err(Status::internal(format_args!("failed calling webhook {name:?}: {problem}"))),
        }
    }

    async fn call(&self, subject: &Subject<'_>) -> Result<Answer, String> {
        let version = self.version.as_deref().ok_or("its admissionReviewVersions have neither v1 nor v1beta1")?;
        let exchange = Exchange::new(version, self.mutating);
        let reply =
            subject.cluster.webhook_client.call(&self.client_config, self.timeout, &exchange.question(subject)).await;
        let reply = reply.map_err(|problem| format!("failed to call webhook: {problem}"))?;
        exchange.answer(reply).map_err(|problem| format!("received invalid webhook response: {problem}"))
    }

    fn denial(&self, refusal: Status) -> Status {
        let reason = coracle_json::json!(refusal.reason);
        let why = [&refusal.message, reason.text("")].into_iter().find(|text| !text.is_empty());
        let why = why.map_or_else(|| " without explanation".to_owned(), |why| format!(": {why}"));
        Status { message: format!("admission webhook {:?} denied the request{why}", self.name), ..refusal }
    }

    /// Names this webhook in an error that its patch caused.
    pub(super) fn blame(&self, error: Status) -> Status {
        Status { message: format!("{} (after the patch of admission webhook {:?})", error.message, self.name), ..error }
    }
}
