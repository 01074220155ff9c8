//! Mutating and validating admission webhooks.

mod admission_review;
mod webhook;

use std::sync::Arc;

use coracle_api::{Result, Status};
use coracle_json::Value;
use futures::FutureExt;
use futures::future::join_all;

use self::webhook::Webhook;
use super::reinvocation::{Invocations, Reinvocation};
use super::versioned_attributes::VersionedAttributes;
use crate::admission::plugin::{AsyncResult, Plugin};
use crate::admission::{Attributes, ClusterView};
use crate::attributes::FieldValidation;
use crate::storage::RevisionCache;

/// Webhooks are never called for this API group, so that a broken webhook can always be removed.
const EXEMPT_GROUP: &str = "admissionregistration.k8s.io";

/// The webhooks of one kind of configuration, ordered by configuration name and then as listed.
struct WebhookCache {
    collection: &'static str,
    mutating: bool,
    webhooks: RevisionCache<Result<Arc<[Webhook]>>>,
}

impl WebhookCache {
    fn current(&self, cluster: &ClusterView, attributes: &Attributes) -> Result<Arc<[Webhook]>> {
        if attributes.request.resource().group == EXEMPT_GROUP {
            return Ok(Arc::default());
        }
        let read =
            || Ok(Webhook::from_configurations(&cluster.reader.all_values(self.collection, None)?, self.mutating));
        Result::clone(&self.webhooks.get(&cluster.reader, &[self.collection], read))
    }
}

pub(super) struct MutatingAdmissionWebhook(WebhookCache);

impl Default for MutatingAdmissionWebhook {
    fn default() -> Self {
        let collection = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
        Self(WebhookCache { collection, mutating: true, webhooks: RevisionCache::default() })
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
        let webhooks = self.0.current(cluster, attributes)?;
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
        Self(WebhookCache { collection, mutating: false, webhooks: RevisionCache::default() })
    }
}

impl Plugin for ValidatingAdmissionWebhook {
    fn validate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        attributes: &'a Attributes<'a>,
        object: Option<&'a Value>,
    ) -> AsyncResult<'a> {
        let webhooks = self.0.current(cluster, attributes)?;
        Ok((!webhooks.is_empty())
            .then(|| async move { validate(&webhooks, cluster, attributes, object).await }.boxed()))
    }

    fn handles_reviews(&self) -> bool {
        true
    }
}

/// Calls the mutating webhooks in order. The second round calls only those with `reinvocationPolicy: IfNeeded` that have
/// not seen the latest change.
async fn mutate(
    webhooks: &[Webhook],
    cluster: &ClusterView,
    attributes: &Attributes<'_>,
    object: &mut Value,
    invocations: &mut Invocations,
) -> Result<()> {
    invocations.begin(object);
    for webhook in webhooks {
        if !invocations.is_due(&webhook.key) {
            continue;
        }
        let Some(has_changed) = invoke(webhook, cluster, attributes, object).await? else { continue };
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
async fn validate(
    webhooks: &[Webhook],
    cluster: &ClusterView,
    attributes: &Attributes<'_>,
    object: Option<&Value>,
) -> Result<()> {
    let mut matching = Vec::new();
    for webhook in webhooks {
        matching
            .extend(webhook.match_request(cluster, attributes, object).await?.map(|versioned| (webhook, versioned)));
    }
    let calls: Vec<_> = matching.iter().map(|(webhook, versioned)| webhook.dispatch(versioned)).collect();
    join_all(calls).await.into_iter().try_for_each(|answer| answer.map(drop))
}

/// Calls one mutating webhook, and returns whether it changed the object, or `None` if it does not match the request.
/// The object is null for a deletion.
async fn invoke(
    webhook: &Webhook,
    cluster: &ClusterView,
    attributes: &Attributes<'_>,
    object: &mut Value,
) -> Result<Option<bool>> {
    let Some(versioned) =
        webhook.match_request(cluster, attributes, Some(&*object).filter(|object| !object.is_null())).await?
    else {
        return Ok(None);
    };
    let patch = webhook.dispatch(&versioned).await?;
    if patch.is_empty() {
        return Ok(Some(false));
    }
    let mutated = apply_patch(&versioned, patch).await.map_err(|error| webhook.annotate_error(error))?;
    let changed = mutated != *object;
    *object = mutated;
    Ok(Some(changed))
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
