//! Mutating and validating admission webhooks.

mod admission_review;
mod webhook;

use std::sync::Arc;

use coracle_api::{Result, Status};
use coracle_json::Value;
use futures::FutureExt;
use futures::future::join_all;

use self::webhook::{Configuration, Webhook};
use super::match_resources::Subject;
use super::reinvocation::{Invocations, Reinvocation};
use super::rule_index::RuleIndex;
use super::versioned_attributes::VersionedAttributes;
use crate::admission::plugin::{AsyncResult, Plugin};
use crate::admission::{Attributes, ClusterView};
use crate::attributes::FieldValidation;
use crate::storage::IndexCache;

/// Webhooks are never called for this API group, so that a broken webhook can always be removed.
const EXEMPT_GROUP: &str = "admissionregistration.k8s.io";

/// The stored configurations of one kind.
struct WebhookCache(IndexCache<RuleIndex<Configuration>>);

impl WebhookCache {
    /// Returns the configurations that may have a webhook for the request, in the order of their names.
    fn candidates(&self, subject: &Subject) -> Result<Vec<Arc<Configuration>>> {
        if subject.attributes.request.resource().group == EXEMPT_GROUP {
            return Ok(Vec::new());
        }
        Ok(self.0.read(&subject.cluster.reader)?.candidates(subject))
    }
}

pub(super) struct MutatingAdmissionWebhook(WebhookCache);

impl Default for MutatingAdmissionWebhook {
    fn default() -> Self {
        let collection = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
        Self(WebhookCache(IndexCache::new(collection)))
    }
}

impl Plugin for MutatingAdmissionWebhook {
    fn mutate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        attributes: &'a Attributes<'a>,
        object: &'a mut Value,
        reinvocation: &'a mut Reinvocation,
    ) -> AsyncResult<'a> {
        let webhooks = self.0.candidates(&Subject::new(cluster, attributes, None))?;
        let invocations = &mut reinvocation.webhooks;
        Ok((!webhooks.is_empty())
            .then(|| async move { mutate(&webhooks, cluster, attributes, object, invocations).await }.boxed()))
    }

    fn handles_reviews(&self) -> bool {
        true
    }
}

pub(super) struct ValidatingAdmissionWebhook(WebhookCache);

impl Default for ValidatingAdmissionWebhook {
    fn default() -> Self {
        let collection = "validatingwebhookconfigurations.admissionregistration.k8s.io";
        Self(WebhookCache(IndexCache::new(collection)))
    }
}

impl Plugin for ValidatingAdmissionWebhook {
    fn validate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        attributes: &'a Attributes<'a>,
        object: Option<&'a Value>,
    ) -> AsyncResult<'a> {
        let subject = Subject::new(cluster, attributes, object);
        let webhooks = self.0.candidates(&subject)?;
        Ok((!webhooks.is_empty()).then(|| async move { validate(&webhooks, &subject).await }.boxed()))
    }

    fn handles_reviews(&self) -> bool {
        true
    }
}

/// Calls the mutating webhooks in order. The second round calls only those with `reinvocationPolicy: IfNeeded` that have
/// not seen the latest change.
async fn mutate(
    configurations: &[Arc<Configuration>],
    cluster: &ClusterView,
    attributes: &Attributes<'_>,
    object: &mut Value,
    invocations: &mut Invocations,
) -> Result<()> {
    invocations.begin(object);
    let mut webhooks = all_webhooks(configurations).into_iter();
    loop {
        // Each webhook is matched against the object as the earlier ones have left it.
        let subject = Subject::new(cluster, attributes, Some(&*object).filter(|object| !object.is_null()));
        let Some((webhook, versioned)) = next_match(&mut webhooks, &subject, invocations).await? else { break };
        let mutated = invoke(webhook, versioned).await?;
        let has_changed = mutated.is_some_and(|mutated| std::mem::replace(object, mutated) != *object);
        if has_changed {
            invocations.record_change();
        }
        if webhook.reinvoke {
            invocations.record_reinvocable(&webhook.key);
        }
    }
    invocations.end(object);
    Ok(())
}

/// Calls the validating webhooks concurrently. If several reject the request, it returns the error of the first in the
/// list.
async fn validate(configurations: &[Arc<Configuration>], subject: &Subject<'_>) -> Result<()> {
    let mut matching = Vec::new();
    for webhook in all_webhooks(configurations) {
        matching.extend(webhook.match_request(subject).await?.map(|versioned| (webhook, versioned)));
    }
    let calls: Vec<_> = matching.iter().map(|(webhook, versioned)| webhook.dispatch(versioned)).collect();
    join_all(calls).await.into_iter().try_for_each(|answer| answer.map(drop))
}

fn all_webhooks(configurations: &[Arc<Configuration>]) -> Vec<&Webhook> {
    configurations.iter().flat_map(|configuration| &configuration.webhooks).collect()
}

/// Skips to the next mutating webhook that is due in this round and matches the request.
async fn next_match<'w, 'a>(
    webhooks: &mut std::vec::IntoIter<&'w Webhook>,
    subject: &Subject<'a>,
    invocations: &Invocations,
) -> Result<Option<(&'w Webhook, VersionedAttributes<'a>)>> {
    for webhook in webhooks {
        if invocations.is_due(&webhook.key)
            && let Some(versioned) = webhook.match_request(subject).await?
        {
            return Ok(Some((webhook, versioned)));
        }
    }
    Ok(None)
}

/// Calls one mutating webhook, and returns the patched object, or `None` if the webhook sent no patch.
async fn invoke(webhook: &Webhook, versioned: VersionedAttributes<'_>) -> Result<Option<Value>> {
    let patch = webhook.dispatch(&versioned).await?;
    if patch.is_empty() {
        return Ok(None);
    }
    apply_patch(&versioned, patch).await.map(Some).map_err(|error| webhook.annotate_error(error))
}

/// Applies a webhook's JSON patch, and returns the object normalised, defaulted and in the version of the request.
async fn apply_patch(versioned: &VersionedAttributes<'_>, patch: Vec<Value>) -> Result<Value> {
    if versioned.object.is_null() {
        return Err(Status::internal("a deletion has no object to modify"));
    }
    let mut object = versioned.object.as_ref().clone();
    coracle_merge::json_patch(&mut object, patch.into()).map_err(Status::internal)?;
    versioned.decode_mutated(object, FieldValidation::Unstated).await
}
