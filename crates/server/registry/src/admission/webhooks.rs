//! Mutating and validating admission webhooks.

mod admission_review;
mod webhook;

use std::sync::Arc;

use coracle_api::{Cause, Result, Status};
use coracle_json::Value;
use futures::FutureExt;
use futures::future::join_all;

use self::webhook::Webhook;
use super::versioned_attributes::VersionedAttributes;
use crate::admission::plugin::{AsyncResult, Plugin, Reinvoke};
use crate::admission::{Attributes, ClusterView};
use crate::object::Metadata;
use crate::request::decode;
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
        reinvoke: Reinvoke<'a>,
    ) -> AsyncResult<'a> {
        let webhooks = self.0.current(cluster, attributes)?;
        Ok((!webhooks.is_empty())
            .then(|| async move { mutate(&webhooks, cluster, attributes, object, reinvoke).await }.boxed()))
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

/// Calls the mutating webhooks in order. If any of them changes the object, the built-in plugins run again, followed by
/// each webhook with `reinvocationPolicy: IfNeeded` that has not seen the latest change.
async fn mutate(
    webhooks: &[Webhook],
    cluster: &ClusterView,
    attributes: &Attributes<'_>,
    object: &mut Value,
    reinvoke: Reinvoke<'_>,
) -> Result<()> {
    // `changes_seen` records the value of `changes` at the time when each webhook responded.
    let mut changes = 0;
    let mut changes_seen = vec![None; webhooks.len()];
    for (webhook, seen) in webhooks.iter().zip(&mut changes_seen) {
        if let Some(changed) = invoke(webhook, cluster, attributes, object).await? {
            changes += usize::from(changed);
            *seen = Some(changes);
        }
    }
    if changes == 0 {
        return Ok(());
    }
    let before = object.clone();
    reinvoke(object)?;
    changes += usize::from(*object != before);
    for (webhook, seen) in webhooks.iter().zip(changes_seen) {
        if webhook.reinvoke && seen.is_some_and(|seen| seen < changes) {
            changes += usize::from(invoke(webhook, cluster, attributes, object).await? == Some(true));
        }
    }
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
    let request = versioned.attributes.request;
    let before = &*versioned.object;
    if before.is_null() {
        return Err(Status::internal("a deletion has no object to modify"));
    }
    let mut object = before.clone();
    coracle_merge::json_patch(&mut object, patch.into()).map_err(Status::internal)?;
    if versioned.attributes.old.is_some() && object.is_object() && object.name() != before.name() {
        return Err(request.invalid(object.name(), vec![Cause::immutable("metadata.name", object.name())]));
    }
    let mut object = decode::mutated(request, &versioned.served, object)?;
    if !coracle_merge::has_valid_managed_fields(&object) {
        request.warn(
            "a mutating webhook left .metadata.managedFields in an invalid state, so its change to them was undone",
        );
        object.set_meta("managedFields", before.meta("managedFields").clone());
    }
    if versioned.served.kind.resource == *request.resource() || !request.carries_object() {
        return Ok(object);
    }
    versioned.cluster.converter.convert(&object, &request.served).await
}
